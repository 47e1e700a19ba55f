"""The opcodes of DNG 1.7: corrections that a file requires of its reader, and LibRaw ignores.

Each takes an H×W×P float32 image, which it may modify. Unlike in the specification, values below
0 are kept, since clipping the noise there would bias the shadows.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.polynomial.polynomial import polyval

from aurora.base.errors import AuroraError
from aurora.images.formats.bad_pixels import interpolate_bad_pixels
from aurora.images.formats.lens_corrections import fix_vignette, warp_fisheye, warp_rectilinear

NAMES = {
    1: "WarpRectilinear",
    2: "WarpFisheye",
    3: "FixVignetteRadial",
    4: "FixBadPixelsConstant",
    5: "FixBadPixelsList",
    6: "TrimBounds",
    7: "MapTable",
    8: "MapPolynomial",
    9: "GainMap",
    10: "DeltaPerRow",
    11: "DeltaPerColumn",
    12: "ScalePerRow",
    13: "ScalePerColumn",
    14: "WarpRectilinear2",
}
#: Each opcode may process the whole image. Cameras write about four.
MAX_OPCODE_COUNT = 256
MAX_POLYNOMIAL_DEGREE = 8
UINT16_MAX = 65535
#: Top, left, bottom, right, first plane, plane count, row pitch and column pitch.
AREA = struct.Struct(">4i4I")


@dataclass(frozen=True)
class Opcode:
    name: str
    is_optional: bool
    parameters: bytes


@dataclass(frozen=True)
class _Area:
    """The pixels that an opcode changes."""

    pixels: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    planes: np.ndarray
    image_size: tuple[int, ...]
    #: The greatest value: 65,535 in OpcodeList1, and otherwise 1.
    full_scale: float


def parse_opcodes(data: bytes) -> Iterator[Opcode]:
    """Opcode lists are big-endian in any file."""
    [count], offset = struct.unpack_from(">I", data), 4
    if count > MAX_OPCODE_COUNT:
        raise AuroraError(f"it lists {count:,} DNG opcodes, past the limit of {MAX_OPCODE_COUNT}")
    for _ in range(count):
        identifier, _version, flags, size = struct.unpack_from(">4I", data, offset)
        [parameters] = struct.unpack_from(f"{size}s", data, offset + 16)
        offset += 16 + size
        yield Opcode(NAMES.get(identifier, f"number {identifier}"), bool(flags & 1), parameters)


def apply_opcodes(
    opcodes: Iterable[Opcode], image: np.ndarray, full_scale: float = 1
) -> np.ndarray:
    for opcode in opcodes:
        if opcode.name in _AREA_OPERATIONS:
            area = _select_area(image, opcode.parameters, full_scale)
            _AREA_OPERATIONS[opcode.name](area, opcode.parameters[AREA.size :])
        else:
            image = _IMAGE_OPERATIONS[opcode.name](image, opcode.parameters)
        if np.isnan(np.minimum(image, full_scale, out=image).min()):
            raise ValueError(f"the parameters of {opcode.name} are not finite")
    return image


def get_trimmed_size(opcodes: Iterable[Opcode], height: int, width: int) -> tuple[int, int]:
    image = np.empty((height, width, 0))
    for opcode in opcodes:
        if opcode.name == "TrimBounds":
            image = _trim_bounds(image, opcode.parameters)
    return image.shape[0], image.shape[1]


def _select_area(image: np.ndarray, parameters: bytes, full_scale: float) -> _Area:
    top, left, bottom, right, plane, plane_count, row_pitch, column_pitch = AREA.unpack_from(
        parameters
    )
    if bottom <= top or right <= left:  # An empty rectangle means the whole image.
        top, left, (bottom, right) = 0, 0, image.shape[:2]
    if min(top, left) < 0:
        raise ValueError(f"the area starts at row {top} and column {left}")
    slices = np.s_[top:bottom:row_pitch, left:right:column_pitch, plane : plane + plane_count]
    rows, columns, planes = (np.arange(n)[s] for n, s in zip(image.shape, slices, strict=True))
    return _Area(image[slices], rows, columns, planes, image.shape[:2], full_scale)


def _read_array(data: bytes, dtype: str) -> np.ndarray:
    """Return the values that follow a 32-bit count."""
    return np.frombuffer(data, dtype, int.from_bytes(data[:4]), 4).astype(np.float32)


def _map_values(area: _Area, function: Callable[[np.ndarray], np.ndarray]) -> None:
    """Below 0, `function` continues by point reflection, which keeps noise symmetric."""
    at_zero = function(np.zeros(1, np.float32))
    area.pixels[:] = at_zero + np.sign(area.pixels) * (function(np.abs(area.pixels)) - at_zero)


def _map_table(area: _Area, data: bytes) -> None:
    step = area.full_scale / UINT16_MAX
    table = _read_array(data, ">u2") * step
    _map_values(area, lambda values: table.take(np.rint(values / step).astype(int), mode="clip"))


def _map_polynomial(area: _Area, data: bytes) -> None:
    if (degree := int.from_bytes(data[:4])) > MAX_POLYNOMIAL_DEGREE:
        raise ValueError(f"the degree of MapPolynomial is {degree}")
    coefficients = np.frombuffer(data, ">f8", degree + 1, 4).astype(np.float32)
    _map_values(area, lambda values: polyval(values, coefficients))


def _apply_gain_map(area: _Area, data: bytes) -> None:
    header = struct.Struct(">2I4dI")
    row_count, column_count, *grid, plane_count = header.unpack_from(data)
    gains = np.frombuffer(data, ">f4", row_count * column_count * plane_count, header.size)
    gains = gains.astype(np.float32).reshape(row_count, column_count, plane_count)
    gains = gains.take(area.planes, axis=2, mode="clip")
    for axis, indices in [(1, area.columns), (0, area.rows)]:
        spacing, origin, point_count = grid[axis], grid[2 + axis], gains.shape[axis]
        # The grid is in fractions of the whole image, and is sampled at the pixels' centers.
        points = origin + spacing * np.arange(point_count)
        position = np.interp((indices + 0.5) / area.image_size[axis], points, range(point_count))
        lower = position.astype(int)
        weight = np.expand_dims(position - lower, (1 - axis, 2)).astype(np.float32)
        upper_gains = gains.take(lower + 1, axis, mode="clip")
        gains = (1 - weight) * gains.take(lower, axis) + weight * upper_gains
    area.pixels[:] *= gains


def _read_line_values(axis: int, area: _Area, data: bytes) -> np.ndarray:
    return np.expand_dims(_read_array(data, ">f4")[: area.pixels.shape[axis]], (1 - axis, 2))


def _offset_lines(axis: int, area: _Area, data: bytes) -> None:
    """The specification gives no unit. Adobe's SDK takes 16-bit steps in every list."""
    area.pixels[:] += _read_line_values(axis, area, data) * (area.full_scale / UINT16_MAX)


def _scale_lines(axis: int, area: _Area, data: bytes) -> None:
    area.pixels[:] *= _read_line_values(axis, area, data)


def _trim_bounds(image: np.ndarray, parameters: bytes) -> np.ndarray:
    top, left, bottom, right = struct.unpack(">4I", parameters)
    return image[top:bottom, left:right]


def _fix_constant_pixels(image: np.ndarray, parameters: bytes) -> np.ndarray:
    constant, _bayer_phase = struct.unpack(">2I", parameters)
    return interpolate_bad_pixels(image, image[..., 0] == constant)


def _fix_listed_pixels(image: np.ndarray, parameters: bytes) -> np.ndarray:
    _bayer_phase, point_count, rectangle_count = struct.unpack_from(">3I", parameters)
    values = np.frombuffer(parameters, ">u4", 2 * point_count + 4 * rectangle_count, 12)
    points, rectangles = np.split(values, [2 * point_count])
    is_bad, points = np.zeros(image.shape[:2], bool), points.reshape(-1, 2)
    is_bad[*points[(points < is_bad.shape).all(1)].T] = True
    for top, left, bottom, right in rectangles.reshape(-1, 4):
        is_bad[top:bottom, left:right] = True
    return interpolate_bad_pixels(image, is_bad)


_AREA_OPERATIONS: dict[str, Callable[[_Area, bytes], None]] = {
    "MapTable": _map_table,
    "MapPolynomial": _map_polynomial,
    "GainMap": _apply_gain_map,
    "DeltaPerRow": partial(_offset_lines, 0),
    "DeltaPerColumn": partial(_offset_lines, 1),
    "ScalePerRow": partial(_scale_lines, 0),
    "ScalePerColumn": partial(_scale_lines, 1),
}
_IMAGE_OPERATIONS: dict[str, Callable[[np.ndarray, bytes], np.ndarray]] = {
    "FixVignetteRadial": fix_vignette,
    "FixBadPixelsConstant": _fix_constant_pixels,
    "FixBadPixelsList": _fix_listed_pixels,
    "TrimBounds": _trim_bounds,
    "WarpRectilinear": warp_rectilinear,
    "WarpFisheye": warp_fisheye,
}
_POINTWISE = {*_AREA_OPERATIONS, "FixVignetteRadial"}
#: By the list's number: 1 runs on the stored values, 2 after scaling and 3 after demosaicing.
SUPPORTED = {
    1: _POINTWISE | {"FixBadPixelsConstant", "FixBadPixelsList"},
    2: _POINTWISE,
    3: _POINTWISE | {"TrimBounds", "WarpRectilinear", "WarpFisheye"},
}
