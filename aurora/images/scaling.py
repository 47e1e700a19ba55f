"""How a model's training pictures were brought to the scale 0 to 1, and so how others must be."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from aurora.images.ranges import UNSTATED, Stated, ValueRange, find_range


@dataclass(frozen=True)
class Scaling:
    #: The one range of all training pictures, or None if each file had its own.
    fixed: ValueRange | None = None
    #: The name of the type in which `fixed` counts, or None for any.
    dtype: str | None = None
    #: Whether three channels were the colours of a photograph, and not such things as dyes.
    rgb: bool = True
    #: Whether every picture had the whole range of its type, however little of it was used.
    by_type: bool = False

    def range_of(
        self,
        pages: Iterable[np.ndarray],
        dtype: DTypeLike,
        stated: Stated = UNSTATED,
        rgb: bool = True,
    ) -> ValueRange:
        """`find_range`, as this model needs it."""
        if self.fixed and self.dtype in (None, np.dtype(dtype).name):
            return self.fixed
        if self.by_type:
            return ValueRange.of_type(dtype)
        return find_range(pages, dtype, stated, rgb and self.rgb)

    def to_json(self) -> dict[str, Any]:
        if not self.fixed:
            return {"range": "type" if self.by_type else "file", "rgb": self.rgb}
        return {"range": [self.fixed.low, self.fixed.high], "dtype": self.dtype, "rgb": self.rgb}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fixed = None if isinstance(stored["range"], str) else ValueRange.of(stored["range"])
        return cls(fixed, stored.get("dtype"), stored["rgb"], stored["range"] == "type")

    def __str__(self) -> str:
        if not self.fixed:
            return "each file on " + ("its type's whole range" if self.by_type else "its own range")
        return f"{self.dtype or 'all'} pictures on the range {self.fixed}"
