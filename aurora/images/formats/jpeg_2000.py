"""JPEG 2000. imagecodecs codes the pixels, without loss; the boxes around them are kept."""

import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import imagecodecs
import numpy as np

from aurora.images.formats import Format
from aurora.images.formats.boxes import Box, boxes_of, joined
from aurora.images.metadata import Metadata, signature_in
from aurora.images.page import Change, Contents, Page, colour_space_error
from aurora.images.ranges import Stated

BARE = b"\xffO\xffQ"
EXIF, XMP = b"JpgTiffExif->JP2", bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
#: The start of a `colr` box that names its colour space.
SRGB, GREY, YCC, CMYK, LAB = (b"\1\0\0" + code.to_bytes(4) for code in (16, 17, 18, 12, 14))


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    data = path.read_bytes()
    boxes = [] if data.startswith(BARE) else boxes_of(data)
    stream = dict(boxes)[b"jp2c"] if boxes else data
    header = dict(reversed(boxes_of(dict(boxes).get(b"jp2h", b""))))
    right, bottom, left, top, count, depth = struct.unpack_from(">8x4L16xHB", stream)
    colour = header.get(b"colr", b"")
    named = colour[:1] + b"\0\0" + colour[3:7]
    if named in (CMYK, LAB):
        raise colour_space_error("CMYK" if named == CMYK else "Lab")
    if b"pclr" in header:
        raise colour_space_error("indexed")
    bits, icc = (depth & 127) + 1, colour[3:] if colour[:1] in (b"\2", b"\3") else b""
    dtype = np.dtype(f"{'i' if depth & 128 else 'u'}{1 if bits <= 8 else 2 if bits <= 16 else 4}")
    # The last entry of `cdef` is a channel's number, its role and its colour.
    role = int.from_bytes(header.get(b"cdef", b"")[-4:-2])
    channels = count - (role in (1, 2))
    is_grey = channels < 3 or named == GREY or icc[16:20] == b"GRAY"
    page = Page(
        right - left,
        bottom - top,
        channels,
        dtype,
        "grey" if is_grey else "rgb",
        # Only with its boxes does the library know to turn YCC into RGB.
        lambda: np.atleast_3d(
            imagecodecs.jpeg2k_decode(data if named == YCC else stream, planar=False)
        ),
        alpha=channels < count,
        premultiplied=role == 2,
        bits=bits if bits % 8 or bits == 24 else None,
    )

    def rewrite(pages: Iterator[np.ndarray], target: Path, change: Change) -> None:
        [stored] = pages
        new = imagecodecs.jpeg2k_encode(
            np.ascontiguousarray(stored),
            codecformat="j2k",
            reversible=True,
            planar=False,
            bitspersample=bits,
            mct=not is_grey,
        )
        kept = [_renewed(box, stored, bytes(new)) for box in boxes if not signature_in(box[1][:64])]
        target.write_bytes(joined(kept) if boxes else new)

    marked = {content[:16]: content[16:] for name, content in boxes if name == b"uuid"}
    metadata = Metadata.of(icc, marked.get(EXIF), marked.get(XMP))
    return Contents([page], metadata, rewrite, Stated(page.bits), lost=signature_in(data))


def _renewed(box: Box, stored: np.ndarray, stream: bytes) -> Box:
    name, content = box
    if name == b"jp2h":
        return name, joined([_renewed(inner, stored, stream) for inner in boxes_of(content)])
    if name == b"ihdr":
        return name, struct.pack(">LL", *stored.shape[:2]) + content[8:]
    if name == b"colr" and content[:1] + content[3:] == YCC[:1] + YCC[3:]:
        return name, SRGB
    return name, stream if name == b"jp2c" else content
