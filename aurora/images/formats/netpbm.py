"""PBM, PGM and PPM. A camera's 10 or 12 bits keep their numbers, and the white that is stated."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from aurora.images.formats import Format, oiio
from aurora.images.page import Change, Contents
from aurora.images.pixels import as_type, white
from aurora.images.ranges import Stated


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    page = oiio.page_of(oiio.opened(path, kind, resources))
    with path.open("rb") as file:
        words = re.sub(rb"#[^\r\n]*", b"", file.read(65536)).split(maxsplit=4)
    full = white(page.dtype)
    top = full if words[0] in (b"P1", b"P4") else int(words[3])
    # Few levels are spread over a byte, as in other formats.
    top = max(top, 255)

    def decode() -> np.ndarray:
        """The library stretches the values to fill their type."""
        return page.decode() if top == full else as_type(page.decode() * (top / full), page.dtype)

    def rewrite(pages: Iterator[np.ndarray], target: Path, change: Change) -> None:
        [stored] = pages
        height, width, count = stored.shape
        header = f"P{5 if count == 1 else 6}\n{width} {height}\n{top}\n".encode()
        values = stored.clip(0, top).astype(stored.dtype.newbyteorder(">"))
        target.write_bytes(header + values.tobytes())

    bits = None if top == full else top.bit_length()
    return Contents([replace(page, decode=decode, bits=bits)], rewrite=rewrite, stated=Stated(bits))
