"""Reading pixels from image files. `rewriting` puts new pixels into them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from aurora.base.errors import AuroraError, DiskFullError
from aurora.images.formats import Format, format_of, png
from aurora.images.page import Contents, Page, check_size, parsing
from aurora.images.photographs import is_display_referred, is_photograph_array
from aurora.images.pixels import as_type, from_unit, working_type
from aurora.images.ranges import Stated
from aurora.images.tone import ToneCurve, looks_linear


@dataclass(frozen=True)
class Layout:
    """Of what `ImageFile.read` returns."""

    height: int
    width: int
    channels: int
    dtype: np.dtype
    #: Whether the channels are the three colours of a photograph.
    rgb: bool


class ImageFile:
    """An open file, of which only the headers have been read.

    A page is all channels at one place in a stack: planes along a channel axis are joined.
    Thumbnails and the levels of a pyramid do not count.
    """

    def __init__(self, kind: Format, contents: Contents, linear: bool | None = None) -> None:
        self.kind, self.contents = kind, contents
        self.format, self.axes, self.capture = kind.name, contents.axes, contents.metadata.capture
        self.is_linear = contents.metadata.is_linear if linear is None else linear
        self.pages = [page for page in contents.pages if not page.is_preview] or [*contents.pages]
        self._last: tuple[Page, np.ndarray] | None = None
        self._photograph_kinds: dict[tuple[object, ...], bool] = {}

    @cached_property
    def layouts(self) -> list[Layout]:
        def layout(page: Page) -> Layout:
            channels = 3 if page.space == "cmyk" else page.channels
            dtype = np.dtype(np.float32) if self.is_linear else page.dtype
            return Layout(*page.size, channels, dtype, page.space != "grey" and channels == 3)

        return [layout(page) for page in self.pages]

    @cached_property
    def curve(self) -> ToneCurve | None:
        """The curve through which a linear picture is read."""
        return ToneCurve.of(map(self.shown, self.pages)) if self.is_linear else None

    @property
    def stated(self) -> Stated:
        """Of the values that `read` returns."""
        return Stated(black=0, white=1) if self.is_linear else self.own_levels

    @cached_property
    def own_levels(self) -> Stated:
        """What the file states, less any black and white that its first page belies."""
        stated = self.contents.stated
        if stated.white is None:
            return stated
        first, black = self.shown(self.pages[0]), stated.black or 0
        slack = (stated.white - black) / 4
        beyond = (first > np.float64(stated.white + slack)) | (first < np.float64(black - slack))
        return replace(stated, black=None, white=None) if beyond.mean() > 0.01 else stated

    def is_photograph(self, page: Page) -> bool:
        """The same for all pages of a kind: true if it is for the first, middle or last of them."""
        if self._is_display_referred(page) or page.develop:
            return True
        if (kind := (page.dtype, page.channels, page.space)) not in self._photograph_kinds:
            is_color = page.space != "grey"
            alike = [p for p in self.contents.pages if (p.dtype, p.channels, p.space) == kind]
            # Backwards, so that the first page is still decoded when it is denoised.
            samples = (
                self.shown(alike[i]) for i in sorted({0, len(alike) // 2, len(alike) - 1})[::-1]
            )
            self._photograph_kinds[kind] = (is_color or page.dtype == np.uint8) and any(
                is_photograph_array(pixels[..., :3] if is_color else pixels, is_color)
                for pixels in samples
            )
        return self._photograph_kinds[kind]

    def is_measurement(self, page: Page) -> bool:
        """Whether its values are quantities in their own units, and not fractions of a white."""
        return not (self._is_display_referred(page) or self.is_linear or page.develop)

    def _is_display_referred(self, page: Page) -> bool:
        return is_display_referred(page, self.format, self.contents.metadata)

    def looks_linear(self) -> bool:
        """Whether the file is a deep photograph that names no curve, and its pixels say linear."""
        page, metadata = self.pages[0], self.contents.metadata
        is_deep_rgb = page.dtype.itemsize > 1 and (page.space, page.channels) == ("rgb", 3)
        is_unsaid = not (metadata.icc or metadata.cicp or page.bits)
        return is_deep_rgb and is_unsaid and looks_linear(self.shown(page))

    def read(self, index: int = 0, curve: ToneCurve | None = None) -> np.ndarray:
        """H×W×C, upright and without alpha. CMYK comes as RGB.

        A linear picture comes through its tone curve, as float32. The clean side of a pair must
        be given the noisy side's `curve`.
        """
        page = self.pages[index]
        curve = curve or self.curve
        pixels = self.shown(page)
        if page.space == "cmyk":
            paper = np.divide(pixels[..., 3:4], page.white, dtype=working_type(page.dtype))
            pixels = as_type(pixels[..., :3] * paper, page.dtype)
        return curve.apply(pixels) if curve else pixels

    def read_all(self) -> Iterator[np.ndarray]:
        return map(self.read, range(len(self.pages)))

    def shown(self, page: Page) -> np.ndarray:
        # Finding the range of a file and then reading its one page would decode it twice.
        self._last = page, self.stored(page)
        return page.shown(self._last[1])

    def stored(self, page: Page) -> np.ndarray:
        """All its bands, for the caller to change."""
        last, self._last = self._last, None
        if last and last[0] is page:
            return last[1]
        del last
        with parsing():
            stored = page.decode()
            if stored.shape[:2] != (page.height, page.width) or stored.dtype != page.dtype:
                raise ValueError("the pixels are not those that the header describes")
            if stored.shape[2] < page.channels + page.alpha:
                raise ValueError("a channel is missing")
        return stored if stored.flags.writeable else stored.copy()


@contextmanager
def open_image(path: Path, linear: bool | None = None) -> Iterator[ImageFile]:
    """Errors, those of the block too, name the file. `linear` overrules what the file says."""
    try:
        with open_unnamed(path, linear) as file:
            yield file
    except DiskFullError:
        raise
    except AuroraError as error:
        raise AuroraError(f"{path}: {error}") from error


@contextmanager
def open_unnamed(path: Path, linear: bool | None = None) -> Iterator[ImageFile]:
    kind = format_of(path)
    read = kind.code.read
    with ExitStack() as resources:
        with parsing():
            contents = read(path, kind, resources)
        if not contents.pages:
            raise AuroraError("it has no pixels")
        for page in contents.pages:
            check_size(page.width, page.height, page.channels + page.alpha)
        yield ImageFile(kind, contents, linear)


def read_pixels(path: Path) -> np.ndarray:
    """The first page, as `ImageFile.read` gives it, but with all floats as float32."""
    with open_image(path) as file:
        pixels = file.read()
    return as_type(pixels, np.float32) if pixels.dtype.kind == "f" else pixels


def encode_png(pixels: np.ndarray) -> bytes:
    """H×W or H×W×C pixels as a PNG file. Floats are clipped and take 16 bits."""
    if pixels.dtype.kind == "f":
        pixels = from_unit(pixels.astype(np.float32, copy=False), np.uint16)
    return png.encode(np.atleast_3d(pixels))
