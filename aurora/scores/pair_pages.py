"""Reading every page of a noisy file and its reference, with the ranges to score them on."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from aurora.base.errors import AuroraError
from aurora.data.channels import GREY_OR_COLOUR
from aurora.images.codec import Layout, open_image
from aurora.images.enlarging import enlarge_pixels
from aurora.images.pairs import Pair
from aurora.images.pixels import to_unit
from aurora.images.ranges import Stated, ValueRange, find_range, matching_range
from aurora.images.scaling import Scaling
from aurora.images.tone import ToneCurve
from aurora.scores.scoring import Example, LinearSource, PairRanges


@dataclass(frozen=True)
class Reading:
    """How the model that is scored takes a file."""

    #: An input that is this many times smaller than its reference is enlarged.
    scale: int = 1
    scaling: Scaling = field(default_factory=Scaling)
    #: Black and white of every noisy file, if the user gave them.
    value_range: ValueRange | None = None
    #: Whether both sides are linear light. By default each file says.
    linear: bool | None = None


AS_STORED = Reading()


def pair_pages(pair: Pair, reading: Reading) -> Iterator[Example]:
    """An example for each page. One at a time is in memory."""
    noisy = _Side.of(pair.noisy, reading.linear, given=reading.value_range)
    clean = _Side.of(pair.clean, reading.linear, curve=noisy.curve)
    count = len(noisy.layouts)
    if count != len(clean.layouts):
        raise AuroraError(
            f"{pair.noisy} has {count} page(s), but {pair.clean} has {len(clean.layouts)}"
        )
    pages = range(count)
    ranges: dict[tuple[object, ...], PairRanges] = {}
    sources = noisy.read_linear_sources() if reading.scale == 1 else [None] * count
    for page, source, *sides in zip(
        pages, sources, noisy.read(pages), clean.read(pages), strict=True
    ):
        before, after = _fitted(pair, sides, reading.scale)
        if (kind := (noisy.kind_of(page), clean.kind_of(page))) not in ranges:
            ranges[kind] = _ranges((noisy, clean), page, (before, after), reading)
        name = page_name(pair.name, page, count)
        rgb = noisy.layouts[page].rgb or before.shape[2] == 1
        yield Example(
            name,
            before,
            after,
            ranges=ranges[kind],
            rgb=rgb,
            is_photograph=noisy.is_photograph[page],
            linear_source=source,
        )


def page_name(name: str, page: int, count: int) -> str:
    return name if count == 1 else f"{name}[{page}]"


def pairs_among(pairs: list[Pair], names: Collection[str]) -> list[Pair]:
    """Those that gave examples of these `names`."""
    return [pair for pair in pairs if any(page_name(pair.name, 0, n) in names for n in (1, 2))]


@dataclass(frozen=True)
class _Side:
    """A file, which is opened afresh for each pass over it."""

    path: Path
    layouts: list[Layout]
    stated: Stated
    linear: bool
    curve: ToneCurve | None
    #: For each page.
    is_photograph: list[bool]

    @classmethod
    def of(
        cls,
        path: Path,
        linear: bool | None,
        given: ValueRange | None = None,
        curve: ToneCurve | None = None,
    ) -> Self:
        with open_image(path, linear) as file:
            if file.is_linear and not curve:
                curve = ToneCurve.between(given, file.pages[0].dtype) if given else file.curve
            is_photograph = list(map(file.is_photograph, file.pages))
            return cls(path, file.layouts, file.stated, file.is_linear, curve, is_photograph)

    def read(self, pages: Iterable[int]) -> Iterator[np.ndarray]:
        with open_image(self.path, self.linear) as file:
            yield from map(partial(file.read, curve=self.curve), pages)

    def read_linear_sources(self) -> Iterator[LinearSource | None]:
        with open_image(self.path, self.linear) as file:
            for page in file.pages:
                if file.is_linear and self.curve:
                    yield partial(_encode_transformed, self.curve, file.shown(page))
                else:
                    yield page.develop

    def kind_of(self, page: int) -> tuple[object, ...]:
        return self.layouts[page].dtype, self.layouts[page].channels

    def like(self, page: int) -> tuple[Iterator[np.ndarray], np.dtype, Stated, bool]:
        """What `find_range` needs to know of all pages of the same kind."""
        pages = (n for n in range(len(self.layouts)) if self.kind_of(n) == self.kind_of(page))
        return self.read(pages), self.layouts[page].dtype, self.stated, self.layouts[page].rgb


def _encode_transformed(
    curve: ToneCurve, light: np.ndarray, transform: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    return curve.apply(transform(to_unit(light)))


def _ranges(
    files: tuple[_Side, _Side], page: int, pixels: tuple[np.ndarray, np.ndarray], reading: Reading
) -> PairRanges:
    noisy, clean = files
    if reading.value_range and not noisy.curve:
        theirs = matching_range(reading.value_range, *pixels)
        return PairRanges(reading.value_range, theirs, theirs)
    own = find_range(*noisy.like(page))
    seen = own if reading.scaling == Scaling() else reading.scaling.range_of(*noisy.like(page))
    if own == ValueRange.of_type(pixels[0].dtype):
        peak = matching_range(own, *pixels)
    else:
        peak = find_range(*clean.like(page), headroom=False)
    return PairRanges(seen, matching_range(seen, *pixels), peak)


def _fitted(pair: Pair, sides: list[np.ndarray], scale: int) -> tuple[np.ndarray, np.ndarray]:
    """Two pages that can be compared pixel by pixel."""
    noisy, clean = sides
    for path, pixels in ((pair.noisy, noisy), (pair.clean, clean)):
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise AuroraError(f"{path}: it has NaN or infinite pixels, which cannot be scored")
    if noisy.shape[2] != clean.shape[2] and {noisy.shape[2], clean.shape[2]} != GREY_OR_COLOUR:
        raise AuroraError(
            f"{pair.noisy} has {noisy.shape[2]} channel(s), but {pair.clean} has {clean.shape[2]}"
        )
    lengths = list(zip(noisy.shape[:2], clean.shape[:2], strict=True))
    # Tools round the size either way when the reference is no multiple of the scale.
    if all(abs(small * scale - large) < scale for small, large in lengths):
        shared = tuple(slice(min(small * scale, large)) for small, large in lengths)
        noisy, clean = enlarge_pixels(noisy, scale)[shared], clean[shared]
    if noisy.shape[:2] != clean.shape[:2]:
        raise AuroraError(
            f"{pair.noisy} is {noisy.shape[1]}×{noisy.shape[0]}, "
            f"but {pair.clean} is {clean.shape[1]}×{clean.shape[0]}"
        )
    return noisy, clean
