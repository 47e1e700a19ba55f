"""What people read: self-contained HTML pages, tables and model cards."""
