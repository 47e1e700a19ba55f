"""Images, services and cluster definitions. Not part of the installed package."""
