"""The simple 8-bit formats, which Pillow reads."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageFile,
    PcxImagePlugin,
    QoiImagePlugin,
    TgaImagePlugin,
)

from aurora.images.formats import Format
from aurora.images.metadata import Metadata
from aurora.images.page import Change, Contents, Page, animation_error, check_size

#: A BMP's own header follows the file's. That of version 5 can point at a profile.
BMP_START, BMP_V5, EMBEDDED = 14, 124, b"DEBM"


def _bmp(stored: np.ndarray, image: Image.Image, icc: bytes) -> bytes:
    """Pillow would write alpha so that no program sees it, and no library writes the profile."""
    density = round(image.info["dpi"][0] / 0.0254) if "dpi" in image.info else None
    data = imagecodecs.bmp_encode(stored[..., 0] if stored.shape[2] == 1 else stored, ppm=density)
    if not icc:
        return bytes(data)
    first_pixel, length = struct.unpack_from("<LL", data, 10)
    header = bytearray(data[BMP_START : BMP_START + length]).ljust(BMP_V5, b"\0")
    rest = data[BMP_START + length :]
    struct.pack_into("<L", header, 0, BMP_V5)
    struct.pack_into("<4s48x3L", header, 56, EMBEDDED, 4, BMP_V5 + len(rest), len(icc))
    body = header + rest + icc
    return b"BM" + struct.pack("<L4xL", BMP_START + len(body), first_pixel + BMP_V5 - length) + body


def _qoi(stored: np.ndarray, image: Image.Image, icc: bytes) -> bytes:
    return bytes(imagecodecs.qoi_encode(stored))


def _tga(stored: np.ndarray, image: Image.Image, icc: bytes) -> bytes:
    new = Image.fromarray(stored[..., 0] if stored.shape[2] == 1 else stored)
    new.save(file := io.BytesIO(), "TGA", compression=image.info.get("compression"))
    return file.getvalue()


#: By their classes, since `Image.open` has a size limit of its own.
READERS: dict[str, type[ImageFile.ImageFile]] = {
    "BMP": BmpImagePlugin.BmpImageFile,
    "GIF": GifImagePlugin.GifImageFile,
    "PCX": PcxImagePlugin.PcxImageFile,
    "QOI": QoiImagePlugin.QoiImageFile,
    "TGA": TgaImagePlugin.TgaImageFile,
}
ENCODERS: dict[str, Callable[[np.ndarray, Image.Image, bytes], bytes]] = {
    "BMP": _bmp,
    "QOI": _qoi,
    "TGA": _tga,
}


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    data = path.read_bytes()
    image = READERS[kind.name](io.BytesIO(data))
    check_size(*image.size)
    if getattr(image, "is_animated", False):
        raise animation_error()
    # A PCX file ends with its palette, without which Pillow shows the indices as greys.
    if kind.name == "PCX" and image.mode == "L" and data[-769:-768] != b"\x0c":
        raise EOFError
    is_grey, alpha = _is_grey(image), image.has_transparency_data
    icc = _profile_of_bmp(data) if kind.name == "BMP" else b""

    def decode() -> np.ndarray:
        if kind.name == "QOI":  # Pillow's decoder for it is in Python.
            if not data.endswith((1).to_bytes(8)):
                raise EOFError
            return imagecodecs.qoi_decode(data)
        mode = ("L" if is_grey else "RGB") + "A" * alpha
        return np.atleast_3d(np.array(READERS[kind.name](io.BytesIO(data)).convert(mode)))

    def rewrite(pages: Iterator[np.ndarray], target: Path, change: Change) -> None:
        [stored] = pages
        target.write_bytes(ENCODERS[kind.name](np.ascontiguousarray(stored), image, icc))

    channels, dtype = 1 if is_grey else 3, np.dtype(np.uint8)
    page = Page(*image.size, channels, dtype, "grey" if is_grey else "rgb", decode, alpha)
    return Contents([page], Metadata(icc), rewrite if kind.name in ENCODERS else None)


def _is_grey(image: Image.Image) -> bool:
    if image.mode != "P":
        return image.mode in ("1", "L", "LA")
    palette = image.getpalette() or []
    return palette[::3] == palette[1::3] == palette[2::3]


def _profile_of_bmp(data: bytes) -> bytes:
    if data[BMP_START] != BMP_V5:
        return b""
    space, start, length = struct.unpack_from("<4s52xLL", data, BMP_START + 56)
    return data[BMP_START + start : BMP_START + start + length] if space == EMBEDDED else b""
