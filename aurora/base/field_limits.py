"""Bounds for dataclass fields. Pydantic enforces them, without the core having to import it."""

from dataclasses import field
from typing import Any


def bounded(**limits: Any) -> Any:
    """A required field with limits such as `gt=0` or `min_length=1`."""
    return field(metadata=limits)
