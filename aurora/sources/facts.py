"""What one pass over a file's pages tells of it."""

import hashlib
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aurora.base.errors import AuroraError
from aurora.data.channels import GREY_OR_COLOUR
from aurora.data.pages import frame_table, pages_of
from aurora.images.codec import open_image
from aurora.images.folders import content_digest
from aurora.images.planes import sampled
from aurora.images.ranges import ValueRange, find_range
from aurora.sources.landmarks import compute_signature
from aurora.sources.twins import sketch

#: Floats that stray no further than this from 0 to 1 lose nothing more in 16 bits than others do.
HALF_STEP = 0.5 / 65535


class Facts(NamedTuple):
    #: The image's name in the cache.
    file: str
    #: Equal for two files that show the same pixels, whatever their format and metadata. It is
    #: empty for a picture of one colour, which belongs to no scene in particular.
    pixel_hash: str
    height: int
    width: int
    channels: int
    dtype: str
    #: Whether three channels are red, green and blue.
    rgb: bool
    pages: int
    #: How many of the pages would be frames of each plane.
    frames: int
    #: How many more are unlike the first.
    other_pages: int
    #: Black and white, as inference would find them.
    levels: list[Any]
    #: Whether its values are 8 or 16 bits without a sign, or floats from 0 to 1.
    fits_16_bits: bool
    #: Of the mean of its pages, or empty.
    sketch: str
    #: From EXIF, or empty.
    taken: str
    camera: str
    #: The encoded `Signature` of its first page, or empty.
    signature: str

    @property
    def size(self) -> str:
        return f"{self.width}×{self.height}"

    @property
    def range(self) -> ValueRange:
        return ValueRange.of(self.levels)

    @property
    def fills_its_type(self) -> bool:
        return self.range == ValueRange.of_type(self.dtype)

    def is_comparable(self, other: "Facts") -> bool:
        """Whether they have the same pages, but for grey against colour."""
        counts = {self.channels, other.channels}
        same_shape = (self.size, self.pages) == (other.size, other.pages)
        return same_shape and (len(counts) == 1 or counts == GREY_OR_COLOUR)


def facts_of(path: Path, like: Path, sketched: bool) -> tuple[Facts, np.ndarray | None]:
    """With its pixels if it has only one page. `like` is as for `read_pages`."""
    tally = _Tally(sketched)
    with open_image(path) as file:
        layout, table = file.layouts[0], frame_table(file)
        other_pages, capture = len(file.layouts) - table.size, file.capture()
        pages = map(tally.add, pages_of(file, path, like=like))
        levels = find_range(pages, layout.dtype, file.stated, layout.rgb)
        deque(pages, 0)  # The range may have been plain without them.
    dtype = np.dtype(layout.dtype)
    # Clipped, or a camera's hot pixels would be the most striking thing in all of its pictures.
    outline = sketch(levels.to_unit(tally.total / table.size).clip(0, 1)) if sketched else ""
    facts = Facts(
        content_digest(path) + path.suffix.lower(),
        "" if tally.is_plain else tally.hash.hexdigest(),
        layout.height,
        layout.width,
        layout.channels,
        dtype.name,
        layout.rgb,
        table.size,
        table.shape[1],
        other_pages,
        [levels.low, levels.high],
        tally.is_within_unit if dtype.kind == "f" else dtype.name in ("uint8", "uint16"),
        outline,
        *capture,
        tally.signature,
    )
    return facts, tally.last if table.size == 1 else None


class _Tally:
    """Looks at each page on its way past."""

    def __init__(self, needs_signature: bool) -> None:
        self._needs_signature, self.signature = needs_signature, ""
        self.hash = hashlib.sha256()
        self.is_plain = self.is_within_unit = True
        #: The sum of a sample of each.
        self.total = np.zeros(())
        self.last = np.empty(0)

    def add(self, page: np.ndarray) -> np.ndarray:
        if page.dtype.kind == "f":
            low, high = float(page.min()), float(page.max())
            if not np.isfinite([low, high]).all():
                raise AuroraError("it has NaN or infinite pixels; replace them first")
            self.is_within_unit &= low >= -HALF_STEP and high <= 1 + HALF_STEP
        if self._needs_signature and not self.signature:
            self.signature = compute_signature(page).encode()
        self.hash.update(np.ascontiguousarray(page).data)
        self.is_plain = self.is_plain and all((row == page[0, 0]).all() for row in page)
        self.total, self.last = self.total + sampled(page), page
        return page
