"""Checking that each strip or tile of a TIFF directory holds all of its pixels.

From release 2026.11.12 on, tifffile pads a short segment and only logs it, as libjpeg always has.
"""

from math import ceil, prod
from typing import Any

import imagecodecs
from tifffile import COMPRESSION, TIFF

#: Codecs that decode to plain bytes. The others decode to an array, whose shape tifffile checks.
BYTE_STREAM_CODECS = {
    *(COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.LZMA),
    *(COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PIXTIFF),
    *(COMPRESSION.ZSTD, COMPRESSION.ZSTD_DEPRECATED),
}
JPEG_END_MARKER = b"\xff\xd9"


def check_segments(page: Any) -> None:
    """Raise `EOFError` if a segment is truncated. An empty one is valid: the file is sparse."""
    header, file = page.keyframe, page.parent.filehandle
    is_jpeg = header.compression == COMPRESSION.JPEG
    # Contiguous pixels are read in one call, which raises at the end of the file.
    if header.is_contiguous or not (is_jpeg or header.compression in BYTE_STREAM_CODECS):
        return
    for index in range(prod(header.chunked)):
        if not (page.dataoffsets[index] and page.databytecounts[index]):
            continue
        file.seek(page.dataoffsets[index])
        data = file.read(page.databytecounts[index])
        if not (JPEG_END_MARKER in data if is_jpeg else _has_all_pixels(header, index, data)):
            raise EOFError(f"strip or tile {index} is truncated")


def _has_all_pixels(header: Any, index: int, data: bytes) -> bool:
    if header.fillorder == 2:
        data = bytes(imagecodecs.bitorder_decode(data))
    decompress: Any = TIFF.DECOMPRESSORS[header.compression]
    byte_count = len(decompress(data, out=prod(header.chunks) * header.dtype.itemsize))
    _, (_, front, top, left, _), (depth, height, width, sample_count) = header.decode(None, index)
    bits = header.bitspersample
    pixel_bytes = (bits * sample_count if isinstance(bits, int) else sum(bits)) / 8
    # Some writers omit the part of a tile that lies outside the image.
    used_depth = min(depth, header.imagedepth - front)
    used_height = min(height, header.imagelength - top)
    used_width = min(width, header.imagewidth - left)
    padded_bytes = ((used_depth - 1) * height + used_height) * ceil(width * pixel_bytes)
    cropped_bytes = used_depth * used_height * ceil(used_width * pixel_bytes)
    return byte_count >= padded_bytes or byte_count == cropped_bytes
