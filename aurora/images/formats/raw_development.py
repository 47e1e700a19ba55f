"""Developing a RAW file to linear sRGB in floats, with white at 1.

LibRaw computes in unsigned integers. So the levels, the white balance and DNG's corrections are
applied here, and LibRaw demosaics the result and converts its colors on top of a gray offset,
which both steps preserve.
"""

import io
import re
from math import lcm
from typing import Any

import numpy as np
import rawpy

from aurora.base.errors import AuroraError
from aurora.images.formats.bad_pixels import interpolate_bad_pixels
from aurora.images.formats.dng_opcodes import UINT16_MAX, apply_opcodes
from aurora.images.formats.dng_tags import Dng, SensorLevels

LINEAR_OUTPUT: dict[str, Any] = {
    "use_camera_wb": True,
    "output_bps": 16,
    "gamma": (1, 1),
    "user_flip": 0,
    # Brightness must not follow the content, or the two sides of a pair would differ.
    "no_auto_bright": True,
}
PRESCALED_INPUT: dict[str, Any] = {"no_auto_scale": True, "user_black": 0, "user_cblack": [0] * 4}
#: LibRaw's 16 bits hold the values from −0.5 to 1.1.
ENCODING_OFFSET, ENCODING_SCALE = 20480, 40960
#: A sensor may saturate between these fractions of its stated white level.
SATURATION_RANGE = (0.7, 0.99)
#: Fewer pixels than this may be hot pixels.
MIN_SATURATED_COUNT = 32
MOSAIC_PERIODS = (2, 4, 6, 8, 16)
PHASE_ONE_SIGNATURE, PANASONIC_SIGNATURE = re.compile(rb"(?s).{0,28}(IIII|MMMM)"), b"IIU\0"


def open_raw(data: bytes) -> rawpy.RawPy:
    try:
        return rawpy.imread(io.BytesIO(data))
    except rawpy.LibRawError as error:
        raise AuroraError(
            "it is a camera RAW file that is damaged, or of a kind that LibRaw does not know; "
            "convert it with Adobe's DNG Converter, or develop it to a 16-bit TIFF"
        ) from error


def is_diagonal(sizes: rawpy.ImageSizes) -> bool:
    """Whether the sensor is a Fujifilm Super CCD, whose image LibRaw rotates by 45°."""
    return sizes.width > sizes.raw_width or sizes.height > sizes.raw_height


def develop_linear(data: bytes, dng: Dng | None, clip_black: bool) -> np.ndarray:
    """Return H×W×C float32, uncropped and in the sensor's orientation.

    `clip_black` clips the sensor's values at black before demosaicing, as cameras do.
    """
    with open_raw(data) as raw:
        is_mosaic = raw.raw_type == rawpy.RawType.Flat and not PHASE_ONE_SIGNATURE.match(data)
        if is_diagonal(raw.sizes) or not (dng or is_mosaic):
            # LibRaw does not expose these sensors' layout or calibration. It clips them at black.
            return np.divide(raw.postprocess(**LINEAR_OUTPUT), UINT16_MAX, dtype=np.float32)
        sizes, color_matrix = raw.sizes, raw.color_matrix[:, :3]
        is_zero_bad = data.startswith(PANASONIC_SIGNATURE)
        gains, is_black_clipped = _prescale_sensor(raw, dng, clip_black, is_zero_bad)
        # OpcodeList3 is defined on the camera's own colors.
        opcodes = dng.opcodes[3] if dng else []
        space = rawpy.ColorSpace.raw if opcodes else rawpy.ColorSpace.sRGB
        encoded = raw.postprocess(output_color=space, **LINEAR_OUTPUT, **PRESCALED_INPUT)
    if dng and sizes.pixel_aspect == 1:
        encoded = _fit_to_area(encoded, (sizes.top_margin, sizes.left_margin), dng.active_area)
    image = np.subtract(encoded, ENCODING_OFFSET, dtype=np.float32)
    image /= ENCODING_SCALE
    if is_black_clipped:  # What is negative then is the overshoot of demosaicing, not noise.
        np.maximum(image, 0, out=image)
    if not opcodes:
        return image
    gains = gains[: image.shape[2]]
    image /= gains
    image = apply_opcodes(opcodes, image)
    np.minimum(np.multiply(image, gains, out=image), 1, out=image)
    return image @ color_matrix.T if image.shape[2] == 3 else image


def _get_white_balance(raw: rawpy.RawPy, dng: Dng | None) -> np.ndarray:
    """Return the gains of LibRaw's four colors, the least being 1. The fourth may be green."""
    if raw.num_colors == 1:
        return np.ones(4, np.float32)
    if dng and len(neutral := dng.as_shot_neutral) == raw.num_colors and neutral.min() > 0:
        return (neutral.max() / np.append(neutral, neutral[1])[:4]).astype(np.float32)
    # LibRaw chooses among the makers' many sources of a white balance only when it develops.
    raw.dcraw_process(half_size=True, output_color=rawpy.ColorSpace.raw, **LINEAR_OUTPUT)
    return np.array(raw.auto_whitebalance, np.float32)


def _prescale_sensor(
    raw: rawpy.RawPy, dng: Dng | None, clip_black: bool, is_zero_bad: bool
) -> tuple[np.ndarray, bool]:
    """Correct, white-balance and encode the sensor's values in `raw`.

    Return the colors' gains, and whether the values are clipped at black, here or by the camera.
    """
    sizes, stored = raw.sizes, np.atleast_3d(raw.raw_image)[..., : raw.num_colors]
    rows, columns = (dng and dng.active_area) or (
        slice(sizes.top_margin, sizes.top_margin + sizes.height),
        slice(sizes.left_margin, sizes.left_margin + sizes.width),
    )
    if stored.shape[2] == raw.num_colors:
        colors = np.arange(raw.num_colors)[None, None]
    else:
        colors = _get_color_pattern(raw, rows.start, columns.start)
    levels = (dng and dng.levels) or SensorLevels(
        [np.array(raw.black_level_per_channel)[colors]], np.array([raw.white_level])
    )
    gains = _get_white_balance(raw, dng)  # Last, since it changes the properties of `raw`.

    sensor = stored.astype(np.float32)
    if is_zero_bad:
        interpolate_bad_pixels(sensor, stored[..., 0] == 0)
    if dng and dng.opcodes[1]:
        sensor = _apply_first_opcodes(dng, sensor)
    sensor = sensor[rows, columns]
    for pattern in filter(np.any, levels.black_patterns):
        _apply_pattern(np.subtract, sensor, pattern)
    value_range = levels.white - sum(pattern.max((0, 1)) for pattern in levels.black_patterns)
    if value_range.min() <= 0:
        raise ValueError(f"the white level {levels.white} is not above the black level")
    sensor /= value_range.astype(np.float32)
    opcodes = dng.opcodes[2] if dng else []
    is_linear = not any(opcode.name in ("MapTable", "MapPolynomial") for opcode in opcodes)
    if is_linear:
        sensor /= _find_saturation(sensor, gains[colors])
    sensor = apply_opcodes(opcodes, sensor)
    _apply_pattern(np.multiply, sensor, gains[colors] * ENCODING_SCALE)
    # All colors are clipped where the first one saturates, so that highlights are neutral.
    sensor.clip(0 if clip_black else -ENCODING_OFFSET, ENCODING_SCALE, out=sensor)
    np.add(sensor, ENCODING_OFFSET + 0.5, out=stored[rows, columns], casting="unsafe")
    return gains, bool(sensor.min() == 0)


def _get_color_pattern(raw: rawpy.RawPy, top: int, left: int) -> np.ndarray:
    """Return one period of the mosaic's color indices, from row `top` and column `left`.

    rawpy's `raw_pattern` starts in the margin, where LibRaw's X-Trans lookup is out of bounds.
    """
    origin = raw.sizes.top_margin, raw.sizes.left_margin
    rows, columns = (range(start, start + lcm(*MOSAIC_PERIODS)) for start in origin)
    colors = np.array([[raw.raw_color(row, column) for column in columns] for row in rows])
    colors = np.roll(colors, np.subtract(origin, (top, left)), (0, 1))
    period = next(
        n for n in MOSAIC_PERIODS if all((colors == np.roll(colors, n, a)).all() for a in (0, 1))
    )
    return colors[:period, :period, None]


def _apply_first_opcodes(dng: Dng, sensor: np.ndarray) -> np.ndarray:
    """OpcodeList1 precedes the linearization, which LibRaw has done. So that is inverted first."""
    table = dng.linearization_table.astype(np.float32)
    if table.size:
        sensor = np.searchsorted(table, sensor).astype(np.float32)
    sensor = apply_opcodes(dng.opcodes[1], sensor, UINT16_MAX).clip(0)
    return table.take(np.rint(sensor).astype(np.int32), mode="clip") if table.size else sensor


def _apply_pattern(operation: np.ufunc, sensor: np.ndarray, pattern: np.ndarray) -> None:
    """Combine `sensor` in place with a rows×columns×planes `pattern` that repeats."""
    columns = np.arange(sensor.shape[1]) % pattern.shape[1]
    for index, row in enumerate(pattern[: len(sensor)].astype(np.float32)):
        rows = sensor[index :: len(pattern)]
        operation(rows, row[columns], out=rows)


def _find_saturation(sensor: np.ndarray, gains: np.ndarray) -> float:
    """Return the level at which `sensor` clips, as a fraction of its stated white level.

    `gains` is the pattern of its white balance. LibRaw would take the greatest value, which makes
    brightness depend on the content and on noise. Here a lower level needs evidence: the most
    sensitive color piles up at the top, in cells where all others exceed it once balanced.
    """
    low, high = SATURATION_RANGE
    height, width = np.floor_divide(sensor.shape[:2], gains.shape[:2]) * gains.shape[:2]
    sites = [
        (sensor[y : height : len(gains), x : width : gains.shape[1], plane], gain)
        for (y, x, plane), gain in np.ndenumerate(gains)
    ]
    sensitive, _ = min(sites, key=lambda site: site[1])
    others = [(values, gain) for values, gain in sites if gain > 1.05]
    bright = sensitive[(sensitive > low) & (sensitive < high)]
    if len(bright) < MIN_SATURATED_COUNT or not others:
        return 1
    top = np.partition(bright, -MIN_SATURATED_COUNT)[-MIN_SATURATED_COUNT]
    count_below, count_at_top = np.histogram(bright, top * np.array([0.98, 0.99, 1.01]))[0]
    if count_at_top < 2 * count_below:
        return 1
    is_saturated = (np.abs(sensitive - top) < 0.01 * top) & (sensitive < high)
    for values, gain in others:
        is_saturated &= values * gain > 1.05 * top
    if is_saturated.sum() < max(MIN_SATURATED_COUNT, np.count_nonzero(sensitive >= high)):
        return 1
    # The level varies a little between pixels, and all of them should become white.
    return float(np.quantile(sensitive[is_saturated], 0.05))


def _fit_to_area(
    image: np.ndarray, origin: tuple[int, int], area: tuple[slice, slice]
) -> np.ndarray:
    """LibRaw drops a row or column of an active area that starts at an odd index."""
    for axis, (start, span) in enumerate(zip(origin, area, strict=True)):
        if (start, start + image.shape[axis]) != (span.start, span.stop):
            image = image.take(np.arange(span.start, span.stop) - start, axis, mode="clip")
    return image
