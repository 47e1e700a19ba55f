"""What the formats that libvips codes have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyvips

from aurora.images.metadata import Metadata
from aurora.images.page import Page, Space, colour_space_error

SPACES: dict[str, tuple[Space, int]] = {
    **dict.fromkeys(["b-w", "grey16"], ("grey", 1)),
    **dict.fromkeys(["srgb", "rgb", "rgb16"], ("rgb", 3)),
    "cmyk": ("cmyk", 4),
}

# libvips would otherwise hold on to recent images, and none is read twice.
pyvips.cache_set_max(0)


def load(loader: str, data: bytes, fail_on: str = "error") -> pyvips.Image:
    """Read a header. Left to itself, libvips would fill the rest of a truncated image with grey."""
    return getattr(pyvips.Image, f"{loader}load_buffer")(data, access="sequential", fail_on=fail_on)


def bands(image: pyvips.Image) -> np.ndarray:
    return image.numpy().reshape(image.height, image.width, image.bands)


def field(header: pyvips.Image, name: str) -> Any:
    return header.get(name) if header.get_typeof(name) else None


def page_of(header: pyvips.Image, decode: Callable[[], np.ndarray]) -> Page:
    if header.interpretation not in SPACES:
        raise colour_space_error(header.interpretation)
    space, channels = SPACES[header.interpretation]
    return Page(
        header.width,
        header.height,
        channels,
        np.dtype(np.uint16 if header.format == "ushort" else np.uint8),
        space,
        decode,
        alpha=header.bands > channels,
        orientation=field(header, "orientation") or 1,
        negative=space == "cmyk",
    )


def metadata_of(header: pyvips.Image, cicp: tuple[int, int] | None = None) -> Metadata:
    icc, exif, xmp = (field(header, f"{name}-data") for name in ("icc-profile", "exif", "xmp"))
    return Metadata.of(icc, exif, xmp, cicp)


def as_vips(stored: np.ndarray) -> pyvips.Image:
    """Wrap H×W×B integers without copying them."""
    height, width, count = stored.shape
    deep, grey = stored.dtype == np.uint16, count < 3
    space = ("grey16" if grey else "rgb16") if deep else ("b-w" if grey else "srgb")
    return pyvips.Image.new_from_memory(
        np.ascontiguousarray(stored).data, width, height, count, "ushort" if deep else "uchar"
    ).copy(interpretation=space)
