"""What a noisy picture can be compared with."""

from collections.abc import Container
from enum import IntEnum
from typing import Self


class Reference(IntEnum):
    #: The picture without its noise, which was real or is added.
    CLEAN = 0
    #: The mean of other frames of the same still scene. It has noise of its own.
    FRAME = 1
    NONE = 2

    @classmethod
    def among(cls, columns: Container[str]) -> Self:
        """That of a picture or a shard with these columns."""
        if "clean" in columns:
            return cls["CLEAN"]
        return cls["NONE" if "noisy" in columns and "mean" not in columns else "FRAME"]
