"""Reading and checking `params.yaml`."""

from aurora.settings.loading import load_settings, parse_settings
from aurora.settings.schema import Settings

__all__ = ["Settings", "load_settings", "parse_settings"]
