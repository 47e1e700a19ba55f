"""The tags of a DNG that change its image, and that LibRaw ignores or only approximates."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC, TIFF, TiffFile, TiffPage

from aurora.base.errors import AuroraError
from aurora.images.formats.dng_opcodes import SUPPORTED, Opcode, get_trimmed_size, parse_opcodes

CODES = {
    "DNGBackwardVersion": 50707,
    "CFALayout": 50711,
    "LinearizationTable": 50712,
    "BlackLevelRepeatDim": 50713,
    "BlackLevel": 50714,
    "BlackLevelDeltaH": 50715,
    "BlackLevelDeltaV": 50716,
    "WhiteLevel": 50717,
    "DefaultCropOrigin": 50719,
    "DefaultCropSize": 50720,
    "AsShotNeutral": 50728,
    "BaselineExposure": 50730,
    "ActiveArea": 50829,
    "ProfileHueSatMapData1": 50938,
    "ProfileToneCurve": 50940,
    "SubTileBlockSize": 50974,
    "RowInterleaveFactor": 50975,
    "ProfileLookTableData": 50982,
    "OpcodeList1": 51008,
    "OpcodeList2": 51009,
    "OpcodeList3": 51022,
    "BaselineExposureOffset": 51109,
    "DefaultUserCrop": 51125,
    "ProfileGainTableMap": 52525,
    "RGBTables": 52543,
    "ProfileGainTableMap2": 52544,
    "ColumnInterleaveFactor": 52547,
}
#: The greatest values that LibRaw decodes correctly.
LAYOUT_LIMITS = {
    "CFALayout": 2,
    "SubTileBlockSize": 1,
    "RowInterleaveFactor": 1,
    "ColumnInterleaveFactor": 1,
}
#: A camera profile's rendering style. Readers are free to use a profile of their own.
LOOK_TAGS = [name for name in CODES if name.startswith(("Profile", "RGBTables"))]
NEWEST_VERSION = (1, 7, 1, 0)
LOSSY_JPEG, JPEG_XL, TRANSPARENCY_MASK = 34892, 52546, 4
MAX_EXPOSURE_STOPS = 16
CONVERSION_ADVICE = "develop it to a 16-bit TIFF in another program"


@dataclass(frozen=True)
class SensorLevels:
    #: Repeating rows×columns×planes patterns from the active area's corner, whose sum is black.
    black_patterns: list[np.ndarray]
    #: For each plane.
    white: np.ndarray


class Dng:
    """Raises `AuroraError` for a file that requires something that is not implemented."""

    def __init__(self, data: bytes, pages: list[TiffPage], header: TiffPage) -> None:
        self._data, self._pages, self._header = data, pages, header
        self._check_layout()
        self.size = header.imagelength, header.imagewidth
        top, left, bottom, right = map(int, self._read_values("ActiveArea", 0, 0, *self.size))
        self.active_area = slice(top, bottom), slice(left, right)
        #: What the result lacks, as it is named to the user.
        self.lost: list[str] = []
        if look_tags := [name for name in LOOK_TAGS if self._find_tag(name)]:
            self.lost.append(f"the look of its camera profile ({', '.join(look_tags)})")
        if any(page.subfiletype == TRANSPARENCY_MASK for page in pages):
            self.lost.append("its transparency mask")
        #: By the list's number. `select_opcodes` fills them.
        self.opcodes: dict[int, list[Opcode]] = {number: [] for number in SUPPORTED}

    @property
    def exposure_gain(self) -> float:
        names = "BaselineExposure", "BaselineExposureOffset"
        stops = sum(self._read_values(name, 0)[0] for name in names)
        return float(2 ** np.clip(stops, -MAX_EXPOSURE_STOPS, MAX_EXPOSURE_STOPS))

    @property
    def as_shot_neutral(self) -> np.ndarray:
        return self._read_values("AsShotNeutral")

    @property
    def linearization_table(self) -> np.ndarray:
        return self._read_values("LinearizationTable")

    @property
    def levels(self) -> SensorLevels | None:
        """None for floats and lossy JPEG, which LibRaw converts to levels of its own."""
        if not self._has_stored_values:
            return None
        shape = *map(int, self._read_values("BlackLevelRepeatDim", 1, 1)), -1
        black = self._read_values("BlackLevel", 0)
        patterns = [
            black.reshape(shape if black.size > 1 else (1, 1, 1)),
            self._read_values("BlackLevelDeltaV", 0)[:, None, None],
            self._read_values("BlackLevelDeltaH", 0)[None, :, None],
        ]
        bits = self._header.bitspersample
        return SensorLevels(patterns, self._read_values("WhiteLevel", 2**bits - 1))

    def select_opcodes(self, supported: dict[int, set[str]]) -> None:
        """Keep the `supported` opcodes, skip other optional ones, and raise for the rest."""
        is_lossy = self._header.compression == LOSSY_JPEG
        for number, selected in self.opcodes.items():
            tag = self._find_tag(f"OpcodeList{number}")
            data = self._data[tag.valueoffset : tag.valueoffset + tag.count] if tag else bytes(4)
            for opcode in parse_opcodes(data):
                if is_lossy and (number, opcode.name) == (2, "MapPolynomial"):
                    continue  # LibRaw's decoder applies it.
                # These depend on the stored units, which LibRaw replaces in floats and lossy JPEG.
                needs_units = number == 1 or opcode.name.startswith("Delta")
                has_input = self._has_stored_values or not needs_units
                if has_input and opcode.name in supported.get(number, ()):
                    selected.append(opcode)
                elif opcode.is_optional:
                    self.lost.append(f"its optional DNG opcode {opcode.name}")
                else:
                    raise AuroraError(
                        f"it requires the DNG opcode {opcode.name} in OpcodeList{number}, "
                        f"which Aurora does not apply; {CONVERSION_ADVICE}"
                    )

    def get_crop(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the crop's start, its end and the uncropped size, each as (row, column)."""
        active_size = (axis.stop - axis.start for axis in self.active_area)
        full_size = np.array(get_trimmed_size(self.opcodes[3], *active_size))
        origin = self._read_values("DefaultCropOrigin", 0, 0)[::-1]
        size = self._read_values("DefaultCropSize", *full_size[::-1])[::-1]
        fractions = self._read_values("DefaultUserCrop", 0, 0, 1, 1).reshape(2, 2)
        start, end = (origin + fractions * size).clip(0, full_size)
        return start, end, full_size

    @property
    def _has_stored_values(self) -> bool:
        return self._header.sampleformat == 1 and self._header.compression != LOSSY_JPEG

    def _check_layout(self) -> None:
        version = tuple(map(int, self._read_values("DNGBackwardVersion", 1)))
        if version > NEWEST_VERSION:
            raise AuroraError(
                f"its DNGBackwardVersion is {'.'.join(map(str, version))}, and Aurora reads up to "
                f"{'.'.join(map(str, NEWEST_VERSION))}; {CONVERSION_ADVICE}"
            )
        if self._header.compression == JPEG_XL:
            raise AuroraError(
                f"its Compression is JPEG XL, which LibRaw does not decode; {CONVERSION_ADVICE}"
            )
        for name, limit in LAYOUT_LIMITS.items():
            if (value := self._read_values(name, 1).max()) > limit:
                raise AuroraError(
                    f"its {name} is {value:g}, which LibRaw does not decode; {CONVERSION_ADVICE}"
                )

    def _find_tag(self, name: str) -> Any:
        """The sensor's directory has the tags of its pixels, and the first one has the others."""
        is_shared = name.startswith(("DNG", "AsShot", "Baseline")) or name in LOOK_TAGS
        shared = self._pages[0].tags.get(CODES[name]) if is_shared else None
        return self._header.tags.get(CODES[name], shared)

    def _read_values(self, name: str, *default: float) -> np.ndarray:
        """tifffile's own value has half of a long array of rationals."""
        if (tag := self._find_tag(name)) is None:
            return np.array(default, float)
        term_count, type_code = list(TIFF.DATA_FORMATS[tag.dtype])
        dtype = np.dtype(self._header.parent.byteorder + type_code)
        terms = np.frombuffer(self._data, dtype, tag.count * int(term_count), tag.valueoffset)
        if term_count == "1":
            return terms.astype(float)
        return np.divide(terms[::2], terms[1::2], np.zeros(tag.count), where=terms[1::2] != 0)


def parse_dng(data: bytes) -> Dng | None:
    """Return None for a RAW file of another format."""
    try:
        file = TiffFile(io.BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False)
        first = file.pages.first
    except Exception:  # It is no TIFF, or a maker's variant. LibRaw judges it.
        return None
    if not first.is_dng:
        return None
    pages = [page.aspage() for top in file.pages for page in (top, *(top.aspage().pages or []))]
    sensors = [p for p in pages if p.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)]
    # The main image has the type 0. Previews and enhanced copies have others.
    return Dng(data, pages, min(sensors, key=lambda page: page.subfiletype)) if sensors else None
