"""What every layer uses: errors, files, stores, the terminal, hardware and a project's paths."""
