"""Which format a result has, and whether that format can hold it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from aurora.base.errors import AuroraError, suggest
from aurora.images.formats import NAMED, Format
from aurora.images.metadata import HLG, LINEAR, PQ, REC709, SRGB, Metadata
from aurora.images.page import Contents, Page, Plain
from aurora.images.pixels import as_type, from_unit, white, working_type
from aurora.images.ranges import ValueRange
from aurora.images.tone import srgb_of_linear


@dataclass(frozen=True)
class Writer:
    """What a format can hold."""

    format: str
    #: The last integer type takes whatever the format cannot hold. Empty for all types.
    types: str
    longest_side: int
    has_quality: bool = True
    alpha: bool = True
    cmyk: bool = False
    hdr: bool = False
    #: Any number of pages and of channels.
    stacks: bool = False


#: By the word that follows `--format`.
WRITERS = {
    "png": Writer("PNG", "uint8 uint16", 1_000_000, has_quality=False, hdr=True),
    "jpeg": Writer("JPEG", "uint8", 65_500, alpha=False, cmyk=True),
    "tiff": Writer("TIFF", "", 2**32 - 1, has_quality=False, cmyk=True, stacks=True),
    "webp": Writer("WebP", "uint8", 16_383),
    "avif": Writer("AVIF", "uint8 uint16", 16_384, hdr=True),
    "jxl": Writer("JPEG XL", "float16 float32 uint8 uint16", 2**30),
}
#: The longest sides of formats that are written only for themselves.
LIMITS = {"TGA": 65_535, "SGI": 65_535}
#: Formats whose files can be rewritten in any of `DTYPES`.
NUMERIC_FORMATS = ("TIFF", "FITS", "OME-Zarr")
DTYPES = ("auto", "same", "uint8", "uint16", "int16", "int32", "float32", "float64")
SPELLINGS = {"jpg": "jpeg", "tif": "tiff"}
_BY_FORMAT = {writer.format: writer for writer in WRITERS.values()}


@dataclass(frozen=True)
class Output:
    """The user's wishes."""

    #: A key of `WRITERS`. By default a result has the format of its input, if that can be written.
    format: str | None = None
    #: From 1 to 100, for the formats that can be lossy.
    quality: int | None = None
    #: One of `DTYPES`. With "auto", a result has its input's dtype, unless it has few counts.
    dtype: str = "auto"

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise AuroraError(f"dtype cannot be '{self.dtype:.40}'; {suggest(self.dtype, DTYPES)}")
        if self.format is not None:
            word = SPELLINGS.get(word := self.format.lower().lstrip("."), word)
            if word not in WRITERS:
                raise AuroraError(f"results cannot be '{self.format}'; {suggest(word, WRITERS)}")
            object.__setattr__(self, "format", word)
        if self.quality is not None and not 1 <= self.quality <= 100:
            raise AuroraError(f"quality must be from 1 to 100, not {self.quality}")
        if self.quality and self.format and not WRITERS[self.format].has_quality:
            raise AuroraError(f"{WRITERS[self.format].format} is lossless, so it has no quality")

    def format_for(self, kind: Format) -> Format:
        return NAMED[WRITERS[self.format].format if self.format else kind.becomes or kind.name]

    def quality_for(self, kind: Format) -> int | None:
        """`kind` is the result's."""
        writer = _BY_FORMAT.get(kind.name)
        return self.quality if writer and writer.has_quality else None

    def name_for(self, source: Path, kind: Format) -> str:
        """A file that keeps its format keeps its name."""
        new = self.format_for(kind)
        is_kept = (new is kind and not self.format) or source.suffix.lower() in new.suffixes.split()
        return source.name if is_kept else source.stem + new.suffix


def pages_for(kind: Format, contents: Contents, pages: list[Page]) -> list[Page]:
    """Those of `pages` that a result in the format `kind` has."""
    return pages[:1] if contents.has_main_page and not _BY_FORMAT[kind.name].stacks else pages


def can_store(kind: Format, dtype: np.dtype) -> bool:
    """Whether a result in the format `kind` can be converted to `dtype`."""
    writer = _BY_FORMAT.get(kind.name)
    return kind.name in NUMERIC_FORMATS or bool(writer and dtype.name in writer.types.split())


def check_sides(kind: Format, pages: list[Page], scale: int) -> None:
    longest = scale * max(max(page.size) for page in pages)
    limit = _BY_FORMAT[kind.name].longest_side if kind.name in _BY_FORMAT else LIMITS.get(kind.name)
    if limit and longest > limit:
        raise AuroraError(
            f"its result would be {longest:,} pixels long, and {kind.name} holds {limit:,}; "
            "choose --format png or tiff"
        )


class Conversion:
    """Of a file's `pages` to the format `kind`. It refuses, before any work, to lose a picture."""

    def __init__(self, kind: Format, contents: Contents, pages: list[Page]) -> None:
        self._writer = writer = _BY_FORMAT[kind.name]
        first, self.metadata = pages[0], contents.metadata.alone_and_upright()
        usual = {"grey": 1, "rgb": 3, "cmyk": 4}[first.space]
        for is_lost, what, advice in [
            (contents.axes, "the axes of a stack", "leave out --format"),
            (pages[1:] and not writer.stacks, f"{len(pages)} pages", "choose --format tiff"),
            (
                first.channels > usual and not writer.stacks,
                f"{first.channels} channels",
                "choose --format tiff",
            ),
            (first.space == "cmyk" and not writer.cmyk, "CMYK", "choose --format jpeg or tiff"),
            (first.alpha and not writer.alpha, "transparency", "choose another --format"),
            (
                self.metadata.transfer in (PQ, HLG) and not writer.hdr,
                "HDR colours",
                "choose --format png or avif",
            ),
        ]:
            if is_lost:
                raise AuroraError(f"as {kind.name} it would lose {what}; {advice}")
        # Linear light in few bits has steps in its shadows.
        self._tones = self.metadata.transfer == LINEAR and self.dtype_for(first) != first.dtype
        if self._tones:
            primaries = self.metadata.cicp[0] if self.metadata.cicp else REC709
            self.metadata = replace(self.metadata, cicp=Metadata.of(cicp=(primaries, SRGB)).cicp)

    def dtype_for(self, page: Page) -> np.dtype:
        types = self._writer.types.split()
        return page.dtype if not types or page.dtype.name in types else np.dtype(types[-1])

    def plain(self, page: Page, stored: np.ndarray, levels: ValueRange | None) -> Plain:
        """`levels` become the ends of the new type, if the format lacks the old one."""
        colours, dtype = page.shown(stored), self.dtype_for(page)
        if levels:
            values = np.nan_to_num(levels.to_unit(colours))
            colours = from_unit(srgb_of_linear(values) if self._tones else values, dtype)
        elif page.bits:
            colours = _stretched(colours, page, dtype)
        if page.space == "cmyk":
            colours = white(dtype) - colours
        if page.alpha:
            alpha = _stretched(page.upright(stored)[..., page.channels], page, dtype)
            colours = np.dstack([colours, alpha])
        return Plain(colours, page.space, page.alpha)


def _stretched(values: np.ndarray, page: Page, dtype: np.dtype) -> np.ndarray:
    if dtype == page.dtype and not page.bits:
        return values
    return as_type(values * working_type(page.dtype).type(white(dtype) / page.white), dtype)
