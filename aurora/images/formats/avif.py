"""AVIF. Pillow reads the header, imagecodecs decodes every depth, and libvips writes with metadata.

libvips could do all three, but it enlarges halved colour in steps, unlike any browser.
"""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import imagecodecs
import numpy as np
import pyvips
from PIL.AvifImagePlugin import AvifImageFile
from PIL.ExifTags import Base

from aurora.images.formats import Format
from aurora.images.formats.boxes import boxes_of, check_heif
from aurora.images.formats.vips import as_vips
from aurora.images.metadata import EXIF_PREFIX, HLG, PQ, Metadata
from aurora.images.page import Change, Contents, Page, Plain, animation_error
from aurora.images.ranges import Stated

QUALITY, LOSSLESS = 99, 100
#: libvips' flags for what to keep.
KEEP_EXIF, KEEP_XMP, KEEP_ICC = 1, 2, 8


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    data = path.read_bytes()
    lost, header = check_heif(data), AvifImageFile(io.BytesIO(data))
    if header.is_animated:
        raise animation_error()
    meta = dict(boxes_of(data))[b"meta"]
    # The matrix is 0 in a lossless file.
    primaries, transfer, matrix = _property(meta, b"colrnclx", ">3H") or (2, 2, 2)
    [flags] = _property(meta, b"av1C", "2xB")
    bits, is_grey = {0x40: 10, 0x60: 12}.get(flags & 0x60), header.mode == "L"
    rows, columns = _crop(meta, *header.size)
    page = Page(
        columns.stop - columns.start,
        rows.stop - rows.start,
        1 if is_grey else 3,
        np.dtype(np.uint16 if bits else np.uint8),
        "grey" if is_grey else "rgb",
        lambda: _decode(data, len(header.mode))[rows, columns],
        alpha=header.mode == "RGBA",
        orientation=header.getexif().get(Base.Orientation, 1),
        bits=bits,
    )
    icc, exif, xmp = map(header.info.get, ("icc_profile", "exif", "xmp"))
    metadata = Metadata.of(icc, exif, xmp, (primaries, transfer))

    def rewrite(pages: Iterator[np.ndarray], target: Path, change: Change) -> None:
        [stored] = pages
        pixels = page.upright(stored << 16 - bits if bits else stored)
        quality = change.quality or (QUALITY if matrix else LOSSLESS)
        target.write_bytes(_encode(pixels, metadata.alone_and_upright(), bits or 8, quality))

    return Contents([page], metadata, rewrite, Stated(bits), lost=lost)


def write(pages: Iterator[Plain], target: Path, metadata: Metadata, quality: int | None) -> None:
    [page] = pages
    bits = 8 if page.pixels.dtype == np.uint8 else 12
    target.write_bytes(_encode(page.pixels, metadata, bits, quality or QUALITY))


def _property(meta: bytes, name: bytes, layout: str) -> tuple[int, ...]:
    """The main picture's come first."""
    found = re.search(rb"\0\0\0." + name, meta, re.DOTALL)
    return struct.unpack_from(layout, meta, found.end()) if found else ()


def _crop(meta: bytes, width: int, height: int) -> tuple[slice, slice]:
    """A file may show only a part, whose size and distance from the middle are fractions."""
    parts = _property(meta, b"clap", ">8l") or (width, 1, height, 1, 0, 1, 0, 1)
    wide, tall, across, down = np.divide(parts[::2], parts[1::2])
    top, left = round((height - tall) / 2 + down), round((width - wide) / 2 + across)
    return slice(top, top + round(tall)), slice(left, left + round(wide))


def _decode(data: bytes, bands: int) -> np.ndarray:
    stored = np.atleast_3d(imagecodecs.avif_decode(data))
    # Pillow has no mode for grey with alpha.
    return stored[..., [0, 0, 0, 1]] if (stored.shape[2], bands) == (2, 4) else stored


def _encode(stored: np.ndarray, metadata: Metadata, bits: int, quality: int) -> bytes:
    # No profile describes HDR, and libvips leaves room for its codes only in a lossless file.
    is_hdr = metadata.transfer in (PQ, HLG)
    quality = LOSSLESS if is_hdr else quality
    image, keep = as_vips(stored), 0
    for name, content, flag in [
        ("icc-profile", b"" if is_hdr else metadata.profile(), KEEP_ICC),
        ("exif", metadata.exif and EXIF_PREFIX + metadata.exif, KEEP_EXIF),
        ("xmp", metadata.xmp, KEEP_XMP),
    ]:
        if content:
            image.set_type(pyvips.GValue.blob_type, f"{name}-data", content)
            keep |= flag
    data = image.heifsave_buffer(
        compression="av1",
        bitdepth=bits,
        Q=quality,
        lossless=quality == LOSSLESS,
        subsample_mode="off",
        effort=1,
        keep=keep,
    )
    if is_hdr and metadata.cicp:
        start = data.index(b"colrnclx") + 8
        data = data[:start] + struct.pack(">2H", *metadata.cicp) + data[start + 4 :]
    return data
