"""Photoshop's files, of which OpenImageIO reads the merged picture."""

import re
import struct
from contextlib import ExitStack
from pathlib import Path

from aurora.images.formats import Format, oiio
from aurora.images.metadata import Metadata
from aurora.images.page import Contents, check_size, colour_space_error

OTHER_SPACES = {4: "CMYK", 7: "multichannel", 8: "duotone", 9: "Lab"}
EXIF, XMP = b"\x04\x22", b"\x04\x24"


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    with path.open("rb") as file:
        bands, height, width, mode, palette_length = struct.unpack(">12xHLL2xHL", file.read(30))
        check_size(width, height)
        if mode in OTHER_SPACES:
            raise colour_space_error(OTHER_SPACES[mode])
        file.seek(palette_length, 1)
        blocks = file.read(min(int.from_bytes(file.read(4)), path.stat().st_size))
    reader = oiio.opened(path, kind, resources)
    spec, page = reader.spec(), oiio.page_of(reader)
    left_out = {
        "its layers, as such": reader.seek_subimage(2, 0),
        "its further channels, such as masks or transparency": bands > page.channels + page.alpha,
    }
    metadata = Metadata.of(oiio.icc_of(spec), _block(EXIF, blocks), _block(XMP, blocks))
    return Contents([page], metadata, lost=[part for part in left_out if left_out[part]])


def _block(number: bytes, blocks: bytes) -> bytes:
    """The library would give these only in pieces."""
    found = re.search(re.escape(b"8BIM" + number + b"\0\0") + b"(.{4})", blocks, re.DOTALL)
    return blocks[found.end() : found.end() + int.from_bytes(found[1])] if found else b""
