"""The container that HEIC, AVIF, JPEG XL and JPEG 2000 share: a row of named boxes."""

import re
import struct

from aurora.images.metadata import signature_in
from aurora.images.page import animation_error, check_size

#: A file that ends within one of these is truncated. Other leftovers at its end do no harm.
VITAL = {b"meta", b"mdat", b"jp2h", b"jp2c", b"jxlc", b"jxlp"}

Box = tuple[bytes, bytes]


def boxes_of(data: bytes) -> list[Box]:
    """Each box's name and content."""
    boxes, start = [], 0
    while start + 8 <= len(data):
        length, name = struct.unpack_from(">L4s", data, start)
        head = 16 if length == 1 else 8
        if length < 2:
            length = int.from_bytes(data[start + 8 : start + 16]) if length else len(data) - start
        if not head <= length <= len(data) - start:
            if name in VITAL:
                raise EOFError(name)
            break
        boxes.append((name, data[start + head : start + length]))
        start += length
    return boxes


def joined(boxes: list[Box]) -> bytes:
    return b"".join(part for n, body in boxes for part in ((len(body) + 8).to_bytes(4), n, body))


def check_heif(data: bytes) -> list[str]:
    """Refuse a HEIC or AVIF file that is too large or a film. Name what no result of it keeps."""
    boxes = dict(boxes_of(data))
    if data[8:12] in (b"avis", b"msf1", b"hevc", b"hevx"):
        raise animation_error()
    for size in re.findall(rb"\0\0\0\x14ispe\0{4}(.{8})", boxes[b"meta"], re.DOTALL):
        check_size(*struct.unpack(">LL", size))
    parts = {
        "its HDR gain map": re.search(rb"hdrgainmap|infe.{8}tmap", boxes[b"meta"], re.DOTALL),
        "its depth map": re.search(rb"auxid:2|auxiliary:depth", boxes[b"meta"]),
        "its video": boxes.keys() & {b"mpvd", b"moov"},
    }
    return [name for name, is_there in parts.items() if is_there] + signature_in(data)
