"""All that a JPEG file holds besides its picture: segments before it, and attachments after it."""

import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from aurora.base.errors import AuroraError
from aurora.images.metadata import EXIF_PREFIX, Metadata, signature_in, tiff_fields

APP0, APP1, APP2, APP11, APP14, END = 0xE0, 0xE1, 0xE2, 0xEB, 0xEE, 0xD9
FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
#: Skips the coded pixels, in which 0xFF is followed by 0 or by the number of a restart.
MARKER = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")
XMP_PREFIX, ICC_PREFIX = b"http://ns.adobe.com/xap/1.0/\0", b"ICC_PROFILE\0"
#: The index of the pictures in the file, a gain map among them.
INDEX_PREFIX, INDEX_TAG = b"MPF\0", 0xB002
LONGEST = 0xFFFF - 2

#: A marker and its content.
Segment = tuple[int, bytes]


@dataclass(frozen=True)
class Wrapping:
    segments: list[Segment]
    trailer: bytes = b""
    #: Where the old picture ended, and where its index began.
    end: int = 0
    index_start: int = 0
    bits: int = 8
    was_signed: bool = False

    @classmethod
    def of(cls, data: bytes) -> Self:
        segments, place, index_start, bits = [], 2, 0, 8
        while (found := MARKER.search(data, place)) and (marker := found[1][0]) != END:
            start = found.end() + 2
            place = found.end() + max(int.from_bytes(data[found.end() : start]), 2)
            if marker in FRAMES:
                bits = data[start]
            # Adobe's segment describes the old coding.
            elif marker >= APP0 and not (marker == APP14 and data.startswith(b"Adobe", start)):
                segments.append((marker, data[start:place]))
                if _is_index(segments[-1]):
                    index_start = start
        end = found.end() if found else len(data)
        kept = _unsigned(segments)
        return cls(kept, data[end:], end, index_start, bits, len(kept) < len(segments))

    @property
    def has_trailer(self) -> bool:
        return bool(self.trailer.strip(b"\0\xff"))

    def around(self, picture: bytes) -> bytes:
        """A file with another `picture`, which is a JPEG without metadata."""
        end = len(picture) + sum(4 + len(content) for _, content in self.segments)
        parts, place = [picture[:2]], 2
        for marker, content in self.segments:
            if _is_index((marker, content)):
                grown = end - self.end
                content = _moved(content, grown, grown - (place + 4 - self.index_start))
            parts.append(struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content)
            place += len(parts[-1])
        return b"".join([*parts, memoryview(picture)[2:], self.trailer])


def segments_for(metadata: Metadata, grey: bool) -> list[Segment]:
    segments = []
    for name, prefix, content in [
        ("EXIF", EXIF_PREFIX, metadata.exif),
        ("XMP", XMP_PREFIX, metadata.xmp),
    ]:
        if len(prefix + content) > LONGEST:
            raise AuroraError(f"its {name} is too long for JPEG; choose another --format")
        segments += [(APP1, prefix + content)] if content else []
    icc, room = metadata.profile(grey), LONGEST - len(ICC_PREFIX) - 2
    pieces = [icc[start : start + room] for start in range(0, len(icc), room)]
    return segments + [
        (APP2, ICC_PREFIX + bytes([number, len(pieces)]) + piece)
        for number, piece in enumerate(pieces, 1)
    ]


def _is_index(segment: Segment) -> bool:
    return segment[0] == APP2 and segment[1].startswith(INDEX_PREFIX)


def _moved(index: bytes, grown: int, shift: int) -> bytes:
    """With the first picture `grown` bytes longer, and the others `shift` further from it."""
    tiff = bytearray(index[len(INDEX_PREFIX) :])
    with suppress(struct.error):  # An index that was wrong already is no reason to refuse.
        for order, field in tiff_fields(tiff, INDEX_TAG):
            length, start = struct.unpack_from(order + "LL", tiff, field + 4)
            for entry in range(start, start + length, 16):
                size, offset = struct.unpack_from(order + "LL", tiff, entry + 4)
                if entry == start:
                    struct.pack_into(order + "L", tiff, entry + 4, max(size + grown, 0))
                elif offset:
                    struct.pack_into(order + "L", tiff, entry + 8, offset + shift)
    return INDEX_PREFIX + tiff


def _unsigned(segments: list[Segment]) -> list[Segment]:
    # A signature fills several segments, which share their first four bytes.
    signed = {part[:4] for marker, part in segments if marker == APP11 and signature_in(part)}
    return [
        (marker, Metadata(xmp=part).unsigned().xmp if part.startswith(XMP_PREFIX) else part)
        for marker, part in segments
        if marker != APP11 or part[:4] not in signed
    ]
