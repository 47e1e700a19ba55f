"""Camera RAW and DNG, developed as shot to 16-bit sRGB, with no noise reduction."""

import io
import re
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyvips
from PIL import Image
from PIL.ExifTags import IFD, Base

from aurora.images.formats import Format
from aurora.images.formats.dng_opcodes import SUPPORTED
from aurora.images.formats.dng_tags import Dng, parse_dng
from aurora.images.formats.raw_development import develop_linear, is_diagonal, open_raw
from aurora.images.metadata import EXIF_PREFIX, Metadata, exif_bytes, exif_of_tiff, tiff_fields
from aurora.images.page import Contents, Page, Space, check_size
from aurora.images.pixels import from_unit
from aurora.images.tone import srgb_of_linear

#: EXIF's orientation for each of LibRaw's `flip` codes.
ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)
BAND_HEIGHT = 16
#: Formats that are not laid out as a TIFF have their XMP within this many bytes of the start.
XMP_SEARCH_BYTES = 2**22


@dataclass(frozen=True)
class _Developer:
    data: bytes
    dng: Dng | None

    def decode(self) -> np.ndarray:
        """Clip at black before demosaicing, as cameras do. Training and scoring read this."""
        return self._render(self._develop_crop(clip_black=True))

    def develop(self, transform: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return self._render(transform(self._develop_crop(clip_black=False)))

    def _develop_crop(self, clip_black: bool) -> np.ndarray:
        linear = develop_linear(self.data, self.dng, clip_black)
        return linear[_get_crop(self.dng, linear.shape[:2])]

    def _render(self, linear: np.ndarray) -> np.ndarray:
        result, gain = np.empty(linear.shape, np.uint16), self.dng.exposure_gain if self.dng else 1
        for top in range(0, len(linear), BAND_HEIGHT):
            band = _apply_exposure(linear[top : top + BAND_HEIGHT].clip(0, 1), gain)
            result[top : top + BAND_HEIGHT] = from_unit(srgb_of_linear(band), np.uint16)
        return result


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    data = path.read_bytes()
    dng = parse_dng(data)
    with open_raw(data) as raw:
        sizes, color_count = raw.sizes, raw.num_colors
    check_size(sizes.width, sizes.height)
    is_resampled = sizes.pixel_aspect != 1 or is_diagonal(sizes)
    if dng:
        # OpcodeList3 needs the sensor's own grid and colors, and LibRaw returns at most three.
        last_list = 0 if is_diagonal(sizes) else 2 if is_resampled or color_count > 3 else 3
        dng.select_opcodes({number: SUPPORTED[number] for number in range(1, last_list + 1)})
    developer = _Developer(data, dng)
    if is_resampled:  # to a size that the header does not give
        height, width = developer.decode().shape[:2]
    elif dng:
        height, width = (axis.stop - axis.start for axis in _get_crop(dng))
    else:
        height, width = sizes.height, sizes.width
    channels = 1 if color_count == 1 else 3
    space: Space = "rgb" if channels == 3 else "grey"
    page = Page(
        width,
        height,
        channels,
        np.dtype(np.uint16),
        space,
        developer.decode,
        orientation=ORIENTATIONS[sizes.flip & 7],
        develop=developer.develop,
    )
    metadata = Metadata.of(bytes(pyvips.Image.profile_load("srgb")), _exif(data), _read_xmp(data))
    return Contents([page], metadata, lost=dng.lost if dng else ())


def _get_crop(dng: Dng | None, size: tuple[int, ...] | None = None) -> tuple[slice, ...]:
    """Return the rows and columns to keep. `size` is the image's, if it may have been resampled."""
    if not dng:
        return slice(None), slice(None)
    start, end, full_size = dng.get_crop()
    scale = np.divide(size, full_size) if size else 1
    start = np.rint(start * scale)
    end = np.minimum(np.rint(end * scale), size or full_size)
    return tuple(map(slice, start.astype(int).tolist(), end.astype(int).tolist()))


def _apply_exposure(linear: np.ndarray, gain: float) -> np.ndarray:
    """Multiply by `gain` up to a knee, and then bend smoothly, so that white stays at 1.

    A plain product would clip recorded highlights, or turn saturated ones gray.
    """
    if gain == 1:
        return linear
    knee = min(gain, 1) / 2
    slope = (gain - knee) / (1 - knee)
    excess = ((gain * linear - knee) / (gain - knee)).clip(0, 1)
    return np.minimum(gain * linear, knee) + (1 - knee) * slope * excess / (
        1 + (slope - 1) * excess
    )


def _read_xmp(data: bytes) -> bytes:
    """Return tag 700 of a file that is laid out as a TIFF, or else its first XMP packet."""
    with suppress(struct.error):
        for order, field in tiff_fields(data, Base.XMLPacket):
            size, offset = struct.unpack_from(order + "2L", data, field + 4)
            if re.search(rb"<\w*:?RDF", packet := data[offset : offset + size]):
                return packet
    start = data.find(b"<x:xmpmeta", 0, XMP_SEARCH_BYTES)
    packet, closing_tag, _ = data[start : start + XMP_SEARCH_BYTES].partition(b"</x:xmpmeta>")
    return packet + closing_tag if start >= 0 and closing_tag else b""


def _exif(data: bytes) -> bytes:
    """Most RAW files are laid out as TIFFs. Of the others, some have EXIF in their preview."""
    exif = exif_of_tiff(io.BytesIO(data))
    if IFD.Exif not in exif and (start := data.find(EXIF_PREFIX, 0, 2**20)) >= 0:
        start += len(EXIF_PREFIX)
        exif = exif_of_tiff(io.BytesIO(data[start : start + 2**16])) or exif
    if not exif:
        exif = _exif_of_cr3(data)
    return exif_bytes(exif)


def _exif_of_cr3(data: bytes) -> Image.Exif:
    """Canon has each directory in a box, as a small TIFF."""
    exif = Image.Exif()
    for name, directory in {b"CMT1": None, b"CMT2": IFD.Exif, b"CMT4": IFD.GPSInfo}.items():
        if (start := data.find(name + b"II*\0", 0, 2**20)) < 0:
            continue
        tiff = data[start + 4 : start - 4 + int.from_bytes(data[start - 4 : start])]
        if directory is None:
            exif = exif_of_tiff(io.BytesIO(tiff))
            continue
        with suppress(Exception):
            part = Image.Exif()
            part.load(tiff)
            exif[directory] = {tag: value for tag, value in part.items() if tag != Base.MakerNote}
    return exif
