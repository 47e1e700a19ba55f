"""What a format's reader learns from the headers of a file, and what its writer is given."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from aurora.base.errors import AuroraError
from aurora.images.metadata import Metadata
from aurora.images.pixels import as_type, white, working_type
from aurora.images.ranges import UNSTATED, Stated

#: For each page. A page of many channels may hold as many values as one of RGBA.
MAX_PIXELS = 200_000_000
#: EXIF orientation: the quarter turns that set an image upright, and whether a mirror follows.
ORIENTATIONS = {
    2: (0, True),
    3: (2, False),
    4: (2, True),
    5: (3, True),
    6: (3, False),
    7: (1, True),
    8: (1, False),
}

#: What the first channels are. Any others, and all of "grey", are pictures in their own right.
Space = Literal["grey", "rgb", "cmyk"]


@dataclass(frozen=True)
class Page:
    """All channels at one place in a stack, as the file stores them."""

    width: int
    height: int
    channels: int
    dtype: np.dtype
    space: Space
    #: Returns H×W×B: the channels, any alpha, and then any bands that are only carried along.
    decode: Callable[[], np.ndarray]
    alpha: bool = False
    premultiplied: bool = False
    orientation: int = 1
    #: Whether greater integers are darker.
    negative: bool = False
    #: How many bits of an integer the file has room for, if not all.
    bits: int | None = None
    #: Whether it is a small copy of another page.
    is_preview: bool = False
    #: For camera RAW: like `decode`, but first transforms the linear float32 image, whose noise
    #: is not clipped at black.
    develop: Callable[[Callable[[np.ndarray], np.ndarray]], np.ndarray] | None = None

    @property
    def size(self) -> tuple[int, int]:
        """Its height and width when it is upright."""
        return (
            (self.width, self.height) if 5 <= self.orientation <= 8 else (self.height, self.width)
        )

    @property
    def white(self) -> int:
        return 2 ** (self.bits - (self.dtype.kind == "i")) - 1 if self.bits else white(self.dtype)

    def upright(self, stored: np.ndarray) -> np.ndarray:
        """Writing to this view changes `stored`."""
        turns, mirrored = ORIENTATIONS.get(self.orientation, (0, False))
        turned = np.rot90(stored, turns)
        return turned[:, ::-1] if mirrored else turned

    def shown(self, stored: np.ndarray) -> np.ndarray:
        """The channels as a viewer shows them: upright, brighter if greater, and unmultiplied."""
        colours = self._flipped(self.upright(stored)[..., : self.channels])
        if not self.premultiplied:
            return np.ascontiguousarray(colours)
        alpha = self._alpha(stored)
        straight = colours * np.divide(self.white, alpha, np.ones_like(alpha), where=alpha > 0)
        if self.dtype.kind != "f":
            straight = np.trunc(straight * (alpha > 0)).clip(None, self.white)
        return np.ascontiguousarray(as_type(straight, self.dtype))

    def put(self, colours: np.ndarray, stored: np.ndarray) -> None:
        """Change `stored` so that it shows `colours`."""
        changed: np.ndarray | bool = True
        if self.premultiplied:
            # The way there and back is not exact, so it is taken only where it must be.
            changed = colours != self.shown(stored)
            colours = as_type(colours * (self._alpha(stored) / self.white), self.dtype)
        if self.bits:
            colours = colours.clip(-self.white - 1 if self.dtype.kind == "i" else 0, self.white)
        view = self.upright(stored)[..., : self.channels]
        np.copyto(view, self._flipped(colours), where=changed)

    def _flipped(self, colours: np.ndarray) -> np.ndarray:
        if not self.negative:
            return colours
        return ~colours if self.dtype.kind == "i" else self.white - colours

    def _alpha(self, stored: np.ndarray) -> np.ndarray:
        return self.upright(stored)[..., self.channels, None].astype(working_type(self.dtype))


@dataclass(frozen=True)
class Change:
    scale: int = 1
    #: For a lossy format, from 1 to 100. None keeps all that the eye or a further edit could use.
    quality: int | None = None
    #: Pages of these dtypes arrive converted to the mapped ones.
    dtypes: Mapping[np.dtype, np.dtype] = field(default_factory=dict)


#: Writes a file like the old one, from new pages that are made as it asks for them.
Rewrite = Callable[[Iterator[np.ndarray], Path, Change], None]


@dataclass(frozen=True)
class Contents:
    pages: Sequence[Page]
    metadata: Metadata = field(default_factory=Metadata)
    #: None if Aurora cannot write the format, or if the format's `write` keeps everything.
    rewrite: Rewrite | None = None
    stated: Stated = UNSTATED
    #: What the pages run along, outermost first, if the file says.
    axes: dict[str, int] = field(default_factory=dict)
    #: Parts of the file that no result has, as they are named to the user.
    lost: Sequence[str] = ()
    #: Parts that only `rewrite` keeps.
    attached: Sequence[str] = ()
    #: Whether viewers show the first page alone, as they do one eye's view of a spatial photo.
    has_main_page: bool = False
    #: Messages for the user on how an ambiguous file was interpreted.
    notes: Sequence[str] = ()
    #: Whether vendor metadata, which `rewrite` does not update, states the dtype.
    depends_on_dtype: bool = False


@dataclass(frozen=True)
class Plain:
    """A page for a file of another format: upright, with any alpha straight and last."""

    pixels: np.ndarray
    space: Space
    alpha: bool


def check_size(width: int, height: int, bands: int = 1, scale: int = 1) -> None:
    if min(width, height, bands) < 1:
        raise AuroraError("it has no pixels")
    pixels, limit = width * height * scale**2, MAX_PIXELS * 4 / max(bands, 4)
    if pixels > limit:
        raise AuroraError(
            f"{'it has' if scale == 1 else 'enlarged, it would have'} {pixels / 1e6:,.1f} "
            f"megapixels on a page, past the limit of {limit / 1e6:.3g}"
            f"{f' for {bands} channels' * (bands > 4)}; cut it into parts"
        )


@contextmanager
def parsing() -> Iterator[None]:
    try:
        yield
    except AuroraError:
        raise
    except MemoryError as error:
        raise AuroraError("there is too little memory for the size that it states") from error
    except Exception as error:  # On a damaged file, the libraries raise errors of every class.
        # Nor do they tell damage from a rare variant that they lack.
        raise AuroraError(
            "it is truncated or damaged; if another program opens it, save it as PNG or TIFF"
        ) from error


def colour_space_error(space: str) -> AuroraError:
    return AuroraError(f"its colours are {space.upper()}; convert it to RGB or grey")


def animation_error() -> AuroraError:
    return AuroraError("it is an animation; save its frames as separate images")
