"""FITS, which has no coding: headers of text say where plain arrays lie.

A result is a copy of the file with other values in those arrays, so that the coordinates, the
tables and all else stay as they are.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np

from aurora.base.errors import AuroraError
from aurora.images.formats import UNREAD, Format
from aurora.images.page import Change, Contents, Page, check_size

BLOCK, CARD = 2880, 80
TYPES = {8: ">u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
COPY_BYTES = 2**20
CHECKSUMS = ("CHECKSUM", "DATASUM")
#: The first row is the lowest.
BOTTOM_UP = 4


@dataclass(frozen=True)
class _Unit:
    values: dict[str, str]
    #: The offsets of the array and of the header.
    start: int
    header_start: int

    @property
    def shape(self) -> list[int]:
        return [int(self.values[f"NAXIS{n}"]) for n in range(int(self.values["NAXIS"]), 0, -1)]

    @property
    def stored_type(self) -> np.dtype:
        return np.dtype(TYPES[int(self.values["BITPIX"])])

    @property
    def sign_bit(self) -> int:
        """FITS has only signed integers, and stores others with this much taken off."""
        bit = 2 ** (8 * self.stored_type.itemsize - 1)
        return bit if self.stored_type.kind == "i" and self.zero == bit else 0

    @property
    def zero(self) -> float:
        return float(self.values.get("BZERO", "0").replace("D", "E"))

    @property
    def scale(self) -> float:
        return float(self.values.get("BSCALE", "1").replace("D", "E"))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"u{self.stored_type.itemsize}" if self.sign_bit else self.stored_type.name)

    @property
    def channels(self) -> int:
        """Three planes are a colour picture, as the programs of astrophotographers have it."""
        return 3 if self.shape[:-2] == [3] else 1

    @property
    def length(self) -> int:
        count = prod(self.shape) + int(self.values.get("PCOUNT", 0)) if self.shape else 0
        return count * self.stored_type.itemsize

    @property
    def stop(self) -> int:
        return self.start + self.length + -self.length % BLOCK


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    file = resources.enter_context(path.open("rb"))
    units = _pictures(list(_units(file, path.stat().st_size)))
    places = [
        (unit, unit.start + plane * prod(unit.shape[-2:]) * unit.stored_type.itemsize)
        for unit in units
        for plane in range(0, prod(unit.shape[:-2]), unit.channels)
    ]

    def rewrite(pages: Iterator[np.ndarray], target: Path, change: Change) -> None:
        if change.scale > 1:
            raise AuroraError("enlarged, its coordinates would be wrong; add --format tiff")
        with path.open("rb") as old, target.open("wb") as new:
            for unit in units:
                _copy_bytes(old, new, unit.header_start - old.tell())
                header = old.read(unit.start - unit.header_start)
                dtype = change.dtypes.get(unit.dtype, unit.dtype)
                _write_unit(new, unit, header, dtype, pages)
                old.seek(unit.stop)
            shutil.copyfileobj(old, new)

    has_checksums = any(key in unit.values for unit in units for key in CHECKSUMS)
    pages = [_page(file, unit, start) for unit, start in places]
    lost = ["its checksums, which the change makes false"] * has_checksums
    return Contents(pages, rewrite=rewrite, lost=lost, attached=["its headers and tables"])


def _copy_bytes(source: BinaryIO, target: BinaryIO, count: int) -> None:
    for start in range(0, count, COPY_BYTES):
        target.write(source.read(min(COPY_BYTES, count - start)))


def _write_unit(
    file: BinaryIO, unit: _Unit, header: bytes, dtype: np.dtype, pages: Iterator[np.ndarray]
) -> None:
    """Write `unit` with the next of `pages`, which have `dtype`."""
    stored_type, sign_bit = unit.stored_type, unit.sign_bit
    # An empty value blanks the card.
    changes = dict.fromkeys(CHECKSUMS, "")
    if dtype != unit.dtype:
        bitpix = 8 * dtype.itemsize * (-1 if dtype.kind == "f" else 1)
        stored_type, sign_bit = np.dtype(TYPES[bitpix]), 2**15 * (dtype == np.uint16)
        zero = unit.zero - unit.scale * (unit.sign_bit - sign_bit)
        changes |= {"BITPIX": str(bitpix), "BLANK": ""}
        if zero != unit.zero:
            changes["BZERO"] = f"{zero:.15G}"
    file.write(_edit_header(header, changes))
    for stored in islice(pages, prod(unit.shape[:-2]) // unit.channels):
        values = stored ^ sign_bit if sign_bit else stored
        file.write(values.transpose(2, 0, 1).astype(stored_type).tobytes())
    file.write(bytes(-file.tell() % BLOCK))


def _edit_header(header: bytes, changes: dict[str, str]) -> bytes:
    """Set the values of `changes`, adding any cards that are missing."""
    cards = [header[start : start + CARD] for start in range(0, len(header), CARD)]
    keys = [card[:8].decode("latin-1").rstrip() for card in cards]
    end = keys.index("END")
    for key, value in changes.items():
        card = (f"{key:8}= {value:>20}" if value else "").ljust(CARD).encode()
        if key in keys:
            cards[keys.index(key)] = card
        elif value:
            cards.insert(end, card)
            end += 1
    edited = b"".join(cards[: end + 1])
    return edited + b" " * (-len(edited) % BLOCK)


def _units(file: BinaryIO, size: int) -> Iterator[_Unit]:
    start = 0
    while file.seek(start) < size and file.read(8) in (b"SIMPLE  ", b"XTENSION"):
        values, place = {}, file.seek(start)
        while (card := file.read(CARD).decode("latin-1")).rstrip() != "END":
            if len(card) < CARD:
                raise EOFError
            if found := re.match(r"(\S+) *= *(?:'(.*?) *'|([^/ ]*))", card):
                values[found[1]] = found[2] or found[3] or ""
            place += CARD
        unit = _Unit(values, (place // BLOCK + 1) * BLOCK, start)
        if _is_picture(unit):
            check_size(unit.shape[-1], unit.shape[-2], unit.channels)
        if min([unit.length, *unit.shape]) < 0 or unit.start + unit.length > size:
            raise EOFError
        yield unit
        start = unit.stop


def _is_picture(unit: _Unit) -> bool:
    is_array = unit.values.get("XTENSION", "IMAGE") == "IMAGE"
    return is_array and len(unit.shape) > 1 and all(unit.shape)


def _pictures(units: list[_Unit]) -> list[_Unit]:
    """The first, and those of its name. Arrays of other names hold errors, weights and flags."""
    pictures = [unit for unit in units if _is_picture(unit)]
    if not pictures and any("ZIMAGE" in unit.values for unit in units):
        raise AuroraError(UNREAD[".fz"])
    if any("BAYERPAT" in unit.values and unit.channels == 1 for unit in pictures):
        raise AuroraError("it is a colour mosaic (BAYERPAT); debayer it first, with Siril for one")
    return [u for u in pictures if u.values.get("EXTNAME") == pictures[0].values.get("EXTNAME")]


def _page(file: BinaryIO, unit: _Unit, start: int) -> Page:
    height, width = unit.shape[-2:]
    return Page(
        width,
        height,
        unit.channels,
        unit.dtype,
        "rgb" if unit.channels == 3 else "grey",
        partial(_values, file, unit, start, unit.dtype),
        orientation=1 if unit.values.get("ROWORDER") == "TOP-DOWN" else BOTTOM_UP,
    )


def _values(file: BinaryIO, unit: _Unit, start: int, dtype: np.dtype) -> np.ndarray:
    shape = unit.channels, *unit.shape[-2:]
    file.seek(start)
    planes = np.fromfile(file, unit.stored_type, prod(shape)).reshape(shape)
    if planes.dtype.kind != "f" and (planes == int(unit.values.get("BLANK", 2**64))).any():
        raise AuroraError("it has BLANK pixels; save it as floats, in which they are NaN")
    values = planes.transpose(1, 2, 0).astype(dtype)
    return values ^ unit.sign_bit if unit.sign_bit else values
