"""DNG's tags and opcodes. Each file holds a known scene with the defect that it says to correct."""

import struct

import numpy as np
import pytest
import tifffile
from commands import run_denoise
from picture_files import XMP, dng, exposed, saved, tags_of

from aurora.base.errors import AuroraError
from aurora.images.codec import read_pixels
from aurora.images.tone import linear_of_srgb, srgb_of_linear

HEIGHT, WIDTH, BLACK, WHITE = 96, 128, 512, 16383
ROWS, COLUMNS = np.mgrid[:HEIGHT, :WIDTH]
OPCODE_LISTS = {1: 51008, 2: 51009, 3: 51022}
CENTER = 0.45, 0.6


def draw_scene(rows=ROWS, columns=COLUMNS):
    """Return smooth linear sRGB at any coordinates."""
    waves = [np.sin(columns / 9 + phase) * np.cos(rows / 7 - phase) for phase in (0, 0.5, 1)]
    return 0.25 + 0.12 * np.dstack(waves)


SCENE = draw_scene()


def make_opcode_list(number, *opcodes, is_optional=False):
    data = struct.pack(">I", len(opcodes))
    for identifier, parameters in opcodes:
        data += (
            struct.pack(">4I", identifier, 0x01030000, is_optional, len(parameters)) + parameters
        )
    return OPCODE_LISTS[number], 7, len(data), data


def make_rationals(code, values, dtype="2I"):
    terms = [term for value in np.ravel(values) for term in (round(value * 1000), 1000)]
    return code, dtype, len(terms) // 2, terms


def pack_area(top=0, left=0, plane=0, plane_count=1, pitch=1):
    return struct.pack(">8I", top, left, HEIGHT, WIDTH, plane, plane_count, pitch, pitch)


def pack_array(values, dtype=">f4"):
    return struct.pack(">I", len(values)) + np.asarray(values).astype(dtype).tobytes()


def develop_file(tmp_path, mosaic, *tags, **options):
    """Return the command's result in 8-bit steps, and its messages."""
    source = saved(tmp_path / "a.dng", dng(mosaic, extra_tags=tags, **options))
    output, messages = run_denoise(source, "--strength", 0)
    return tifffile.imread(output) / 257, messages


def assert_shows(result, linear, tolerance=1.5):
    """Demosaicing is less exact at the border."""
    assert result.shape == linear.shape
    assert np.abs(result - 255 * srgb_of_linear(linear))[6:-6, 6:-6].max() < tolerance


def get_normalized_coordinates():
    center_x, center_y = CENTER[0] * (WIDTH - 1), CENTER[1] * (HEIGHT - 1)
    radius = np.hypot(COLUMNS - center_x, ROWS - center_y).max()
    return (COLUMNS - center_x) / radius, (ROWS - center_y) / radius, radius


def make_gain_maps():
    """One for each site of the mosaic, as phones write them, each with its own slope."""
    mosaic, opcodes = exposed(SCENE) - BLACK, []
    for index, (top, left) in enumerate(np.ndindex(2, 2)):
        slope = 0.3 + 0.2 * index
        gains = 1 + slope * (ROWS + 0.5) / HEIGHT + 0.5 * (COLUMNS + 0.5) / WIDTH
        mosaic[top::2, left::2] /= gains[top::2, left::2]
        grid = 1 + slope * np.linspace(0, 1, 3)[:, None] + 0.5 * np.linspace(0, 1, 5)
        header = struct.pack(">2I4dI", 3, 5, 1 / 2, 1 / 4, 0, 0, 1)
        opcodes.append((9, pack_area(top, left, pitch=2) + header + grid.astype(">f4").tobytes()))
    return mosaic + BLACK, make_opcode_list(2, *opcodes)


def make_color_gain_map():
    """After demosaicing, with one plane for each color, as drones write it."""
    header = struct.pack(">2I4dI3f", 1, 1, 1, 1, 0, 0, 3, 1.5, 1.2, 2)
    opcode = 9, pack_area(plane_count=3) + header
    return exposed(SCENE / (1.5, 1.2, 2)), make_opcode_list(3, opcode)


def make_vignette():
    x, y, _ = get_normalized_coordinates()
    gains = 1 + 0.6 * (x**2 + y**2) + 0.3 * (x**2 + y**2) ** 5
    opcode = 3, struct.pack(">7d", 0.6, 0, 0, 0, 0.3, *CENTER)
    return exposed(SCENE / gains[..., None]), make_opcode_list(3, opcode)


def make_polynomial():
    mosaic = BLACK + np.sqrt((exposed(SCENE) - BLACK) * (WHITE - BLACK))
    return mosaic, make_opcode_list(2, (8, pack_area() + struct.pack(">I3d", 2, 0, 0, 1)))


def make_table():
    opcode = 7, pack_area() + pack_array(2 * np.arange(8192), ">u2")
    return exposed(SCENE) / 2, make_opcode_list(1, opcode)


def make_line_corrections():
    rows, columns = (np.random.default_rng(0).uniform(1, 1.5, n) for n in (HEIGHT, WIDTH))
    mosaic = (exposed(SCENE) - BLACK) / (WHITE - BLACK)
    mosaic = mosaic / columns / rows[:, None] + 0.02 * columns + 0.03 * rows[:, None]
    parameters = {10: -0.03 * 65535 * rows, 11: -0.02 * 65535 * columns, 12: rows, 13: columns}
    opcodes = [(key, pack_area() + pack_array(values)) for key, values in parameters.items()]
    return BLACK + mosaic * (WHITE - BLACK), make_opcode_list(2, *opcodes)


def make_bad_pixels():
    mosaic = exposed(SCENE)
    mosaic[20, 31] = mosaic[:, 50] = WHITE
    mosaic[40, 70] = mosaic[61, 33] = 0
    listed = 5, struct.pack(">9I", 0, 1, 1, 20, 31, 0, 50, HEIGHT, 51)
    return mosaic, make_opcode_list(1, (4, struct.pack(">2I", 0, 0)), listed)


def make_linearized_offset():
    """OpcodeList1 applies to the stored values, before the table."""
    table = np.rint(WHITE * np.linspace(0, 1, 4096) ** 2).astype(int)
    stored = np.searchsorted(table, exposed(SCENE)) + 300
    opcode = 10, pack_area() + pack_array([-300] * HEIGHT)
    return stored, (50712, "H", len(table), table.tolist()), make_opcode_list(1, opcode)


def make_black_levels():
    pattern, random = np.array([[500, 560.5], [430, 620]]), np.random.default_rng(0)
    rows, columns = random.integers(-200, 200, HEIGHT), random.integers(-200, 200, WIDTH)
    black = pattern[ROWS % 2, COLUMNS % 2] + rows[:, None] + columns
    return (
        black + (exposed(SCENE) - BLACK) / (WHITE - BLACK) * (WHITE - black.max()),
        (50713, "H", 2, (2, 2)),
        make_rationals(50714, pattern),
        make_rationals(50715, columns, "2i"),
        make_rationals(50716, rows, "2i"),
    )


def make_white_levels():
    white = np.array([16000, 12000, 14000])
    tags = (50714, "H", 3, [BLACK] * 3), (50717, "H", 3, white.tolist())
    return BLACK + SCENE * (0.5, 1, 0.625) * (white - BLACK), *tags


def make_baseline_exposure():
    return exposed(SCENE / 2**1.5), make_rationals(50730, 1.5, "2i")


@pytest.mark.parametrize(
    "make_file",
    [
        make_gain_maps,
        make_color_gain_map,
        make_vignette,
        make_polynomial,
        make_table,
        make_line_corrections,
        make_bad_pixels,
        make_linearized_offset,
        make_black_levels,
        make_white_levels,
        make_baseline_exposure,
    ],
)
def test_corrections_restore_the_scene(tmp_path, make_file):
    result, messages = develop_file(tmp_path, *make_file())
    assert_shows(result, SCENE, tolerance=2.5)
    assert "without" not in messages


@pytest.mark.parametrize("is_fisheye", [False, True], ids=["rectilinear", "fisheye"])
def test_warps_sample_each_color_at_its_distorted_position(tmp_path, is_fisheye):
    x, y, radius = get_normalized_coordinates()
    squared, expected, parameters = x**2 + y**2, [], struct.pack(">I", 3)
    for plane, scale in enumerate((0.94, 0.96, 0.98)):
        if is_fisheye:
            angle = np.arctan(np.sqrt(squared))
            ratio, shift_x, shift_y = (scale * angle + 0.1 * angle**3) / np.sqrt(squared), 0, 0
            parameters += struct.pack(">4d", scale, 0.1, 0, 0)
        else:
            ratio = scale - 0.08 * squared
            shift_x = 0.02 * x * y - 0.02 * (squared + 2 * x**2)
            shift_y = -0.04 * x * y + 0.01 * (squared + 2 * y**2)
            parameters += struct.pack(">6d", scale, -0.08, 0, 0, 0.01, -0.02)
        rows = ROWS + radius * ((ratio - 1) * y + shift_y)
        expected.append(
            draw_scene(rows, COLUMNS + radius * ((ratio - 1) * x + shift_x))[..., plane]
        )
    opcode = 1 + is_fisheye, parameters + struct.pack(">2d", *CENTER)
    result, _ = develop_file(tmp_path, exposed(SCENE), make_opcode_list(3, opcode))
    assert_shows(result, np.dstack(expected))


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("margins", [(0, 0), (3, 5)], ids=["whole", "odd active area"])
def test_crops_apply_in_order_before_the_rotation(tmp_path, orientation, margins):
    top, left = margins
    result, _ = develop_file(
        tmp_path,
        np.pad(exposed(SCENE), ((top, 2), (left, 4))),
        (50829, "H", 4, (top, left, top + HEIGHT, left + WIDTH)),
        make_opcode_list(3, (6, struct.pack(">4I", 2, 4, 94, 126))),
        (50719, "H", 2, (7, 5)),
        make_rationals(50720, (100, 80)),
        make_rationals(51125, (0.25, 0, 1, 0.9)),
        orientation=orientation,
    )
    assert_shows(result, np.rot90(SCENE[27:87, 11:101], -(orientation == 6)))


def test_an_x_trans_mosaic_with_margins_keeps_its_colors(tmp_path):
    half = np.array([[1, 1, 0, 1, 1, 2], [1, 1, 2, 1, 1, 0], [2, 0, 1, 0, 2, 1]])
    pattern, color = np.vstack([half, np.roll(half, 3, 1)]), np.array([0.3, 0.2, 0.1])
    mosaic = BLACK + (WHITE - BLACK) * (color * (0.5, 1, 0.625))[np.tile(pattern, (90, 90))]
    result, _ = develop_file(
        tmp_path,
        np.pad(mosaic, ((7, 0), (16, 0))),
        (33421, "H", 2, (6, 6)),
        (33422, "B", 36, pattern.ravel().tolist()),
        (50829, "H", 4, (7, 16, 547, 556)),
    )
    assert_shows(result, np.full((540, 540, 3), color))


def test_default_crop_follows_non_square_pixels(tmp_path):
    crop = (50719, "H", 2, (8, 8)), (50720, "H", 2, (100, 80))
    result, _ = develop_file(tmp_path, exposed(SCENE), *crop, make_rationals(50718, (1, 2)))
    assert result.shape == (160, 100, 3)


@pytest.mark.parametrize("spread", [0, 15], ids=["exact level", "level varies by pixel"])
def test_highlights_are_white_if_the_sensor_saturates_below_white_level(tmp_path, spread):
    light = np.where(ROWS[..., None] < 40, 4, SCENE)
    levels = 13500 + spread * np.random.default_rng(0).normal(size=ROWS.shape)
    mosaic = np.minimum(exposed(light, photons=3000), levels)
    mosaic[71, 70] = WHITE  # a hot pixel
    output, _ = run_denoise(saved(tmp_path / "a.dng", dng(mosaic)))
    assert tifffile.imread(output)[:30].min() / 257 > 253


@pytest.mark.parametrize(
    ("color", "photons"),
    [((0.78, 0.78, 0.78), None), ((0.78, 0.78, 0.78), 200), ((0.95, 0.75, 0.9), 30_000)],
    ids=["flat", "noisy", "pink"],
)
def test_a_bright_scene_that_is_not_saturated_keeps_its_brightness(tmp_path, color, photons):
    result, _ = develop_file(tmp_path, exposed(np.full_like(SCENE, color), photons))
    np.testing.assert_allclose(linear_of_srgb(result / 255).mean((0, 1)), color, atol=0.01)


@pytest.mark.parametrize("stops", [-1, 2])
def test_baseline_exposure_keeps_highlights_apart_and_white_white(tmp_path, stops):
    ramp = np.repeat((COLUMNS / 100)[..., None], 3, 2)
    result, _ = develop_file(tmp_path, exposed(ramp), make_rationals(50730, stops, "2i"))
    row = result[HEIGHT // 2, :, 1]
    assert linear_of_srgb(row[10] / 255) == pytest.approx(0.1 * 2**stops, rel=0.01)
    assert (np.diff(row[6:98]) > 0).all()
    assert result[:, 106:].min() > 254.9


def test_xmp_is_kept(tmp_path):
    data = dng(exposed(SCENE), extra_tags=[(700, "B", len(XMP), XMP)])
    assert tags_of(run_denoise(saved(tmp_path / "a.dng", data))[0], "Rating") == ["4"]


@pytest.mark.parametrize(
    ("tag", "cause"),
    [
        (make_opcode_list(3, (14, bytes(180))), "opcode WarpRectilinear2 in OpcodeList3"),
        (make_opcode_list(1, (6, bytes(16))), "opcode TrimBounds in OpcodeList1"),
        (make_opcode_list(2, (99, b"")), "opcode number 99"),
        (make_opcode_list(2, (9, pack_area() + bytes(9))), "damaged"),
        (make_opcode_list(2, (12, pack_area() + pack_array([np.nan] * HEIGHT))), "damaged"),
        (make_opcode_list(2, *[(3, bytes(56))] * 300), "300 DNG opcodes"),
        ((50975, "H", 1, 2), "RowInterleaveFactor is 2"),
        ((50707, "B", 4, (1, 9, 0, 0)), r"DNGBackwardVersion is 1\.9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_applied_is_refused_by_name(tmp_path, tag, cause):
    with pytest.raises(AuroraError, match=cause):
        develop_file(tmp_path, exposed(SCENE), tag)


def test_an_optional_opcode_and_a_profiles_look_are_skipped_with_a_note(tmp_path):
    opcodes = make_opcode_list(3, (14, bytes(180)), is_optional=True)
    tone_curve = 50940, "f", 6, (0, 0, 0.5, 0.7, 1, 1)
    result, messages = develop_file(tmp_path, exposed(SCENE), opcodes, tone_curve)
    assert_shows(result, SCENE)
    assert "without its optional DNG opcode WarpRectilinear2" in messages
    assert "ProfileToneCurve" in messages


def test_training_reads_the_same_image_as_the_command(tmp_path):
    result, _ = develop_file(tmp_path, *make_gain_maps(), orientation=8)
    np.testing.assert_array_equal(result, read_pixels(tmp_path / "a.dng") / 257)
