"""PNG. libvips codes the pixels; metadata chunks pass from the old file to the new unchanged."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from aurora.images.formats import Format
from aurora.images.formats.vips import as_vips, bands, load, metadata_of, page_of
from aurora.images.metadata import HLG, LINEAR, PQ, REC709, SIGNATURE, Metadata
from aurora.images.page import Change, Contents, Plain, animation_error

START = b"\x89PNG\r\n\x1a\n"
#: These say what colours the numbers stand for, and so hold for the new pixels too. The last two
#: are a gain map.
COLOUR_CHUNKS = {b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"mDCV", b"cLLI", b"gmAP", b"gdAT"}
GAMMA_ONE = (100_000).to_bytes(4)


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    data = path.read_bytes()
    found = {name: bytes(chunk[8:-4]) for name, chunk in _chunks(data) if name != b"IDAT"}
    if b"acTL" in found:
        raise animation_error()
    cicp = (REC709, LINEAR) if found.get(b"gAMA") == GAMMA_ONE and b"sRGB" not in found else None
    if code := found.get(b"cICP"):
        cicp = code[0], code[1]
    header = load("png", data)
    return Contents(
        [page_of(header, lambda: bands(load("png", data)))],
        metadata_of(header, cicp),
        partial(_rewrite, data),
        lost=[SIGNATURE] if b"caBX" in found else [],
        attached=["its gain map"] if b"gdAT" in found else [],
    )


def encode(stored: np.ndarray) -> bytes:
    return as_vips(stored).pngsave_buffer(compression=4, filter="paeth", keep="none")


def write(pages: Iterator[Plain], target: Path, metadata: Metadata, quality: None) -> None:
    [page] = pages
    is_hdr = metadata.transfer in (PQ, HLG)  # which no profile describes
    icc = b"" if is_hdr else metadata.profile(grey=page.space == "grey")
    chunks = {
        b"iCCP": icc and b"icc\0\0" + zlib.compress(icc),
        b"cICP": bytes([*metadata.cicp, 0, 1]) if metadata.cicp else b"",
        b"eXIf": metadata.exif,
        b"iTXt": metadata.xmp and b"XML:com.adobe.xmp\0\0\0\0\0" + metadata.xmp,
    }
    header, *rest = (chunk for name, chunk in _chunks(encode(page.pixels)) if name.isupper())
    added = [_chunk(name, content) for name, content in chunks.items() if content]
    target.write_bytes(b"".join([START, header, *added, *rest]))


def _rewrite(data: bytes, pages: Iterator[np.ndarray], target: Path, change: Change) -> None:
    [stored] = pages
    replacements: dict[bytes, list[memoryview]] = {b"IHDR": [], b"IDAT": [], b"IEND": []}
    for name, chunk in _chunks(encode(stored)):
        replacements.get(name, []).append(chunk)
    end = replacements.pop(b"IEND")
    chunks = []
    for name, chunk in _chunks(data):
        # By the standard, a small last letter marks a chunk that an editor may copy blindly.
        copied = name in COLOUR_CHUNKS or name[3:].islower()
        chunks += [chunk] if copied else replacements.pop(name, [])
    target.write_bytes(b"".join([START, *chunks, *end]))


def _chunk(name: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    start, name = len(START), b""
    while name != b"IEND":
        # A length, a name, the content and a checksum.
        end = start + 12 + int.from_bytes(data[start : start + 4])
        if end > len(data):
            return
        name = data[start + 4 : start + 8]
        yield name, memoryview(data)[start:end]
        start = end
