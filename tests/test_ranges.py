"""Finding a picture's black and white, converting by them, and showing the picture."""

import tracemalloc

import numpy as np
import pytest

from aurora.base.errors import AuroraError
from aurora.images.pixels import as_type, from_unit, to_unit, with_channels
from aurora.images.preview import Preview
from aurora.images.ranges import UNIT, Stated, ValueRange, find_range, matching_range
from aurora.images.scaling import Scaling

INTEGERS = ["u1", "i1", "u2", ">u2", "i2", "u4", "i4", "u8", "i8"]


def ramp(low, high, dtype="f4", shape=(60, 50, 1)):
    """Values that rise evenly down the picture."""
    return as_type(np.linspace(low, high, np.prod(shape)).reshape(shape), dtype)


def real_range(pixels, stated=Stated(), rgb=True):  # noqa: B008
    return find_range([pixels], pixels.dtype, stated, rgb, headroom=False)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_come_back_from_the_unit_scale_and_saturate(dtype):
    random, limits = np.random.default_rng(0), np.iinfo(np.dtype(dtype).name)
    for _ in range(20):
        low = int(random.integers(max(limits.min, -(2**40)), min(limits.max, 2**40) - 1))
        high = min(low + int(random.integers(1, 60000)), limits.max)
        pixels = random.integers(low, high, (5, 4, 2), endpoint=True).astype(dtype)
        levels = ValueRange(low, high)
        np.testing.assert_array_equal(levels.from_unit(levels.to_unit(pixels), dtype), pixels)
    least, most = ValueRange.of_type(dtype).from_unit(np.float32([-9, 9]), dtype).tolist()
    assert (least, most) == (limits.min, pytest.approx(limits.max, rel=1e-15))


def test_values_beyond_a_range_are_not_clipped():
    levels = ValueRange((10, -1), (20, 1))
    np.testing.assert_allclose(levels.to_unit(np.float32([[[40, -3]]])), [[[3, -1]]])
    np.testing.assert_allclose(levels.from_unit(np.float32([[[3, -1]]]), "f2"), [[[40, -3]]])


@pytest.mark.parametrize(
    "given", [(1, 1), (2, 1), (0, np.inf), (np.nan, 1), ("a", 1), (1,), 5, ([0, 0], [1, 1, 1])]
)
def test_an_unsound_range_is_refused(given):
    with pytest.raises(AuroraError, match="a range is two"):
        ValueRange.of(given)


def test_eight_bits_are_never_stretched_or_read():
    unread = (pytest.fail("a page was read") for _ in range(1))
    assert find_range(unread, np.uint8) == ValueRange(0, 255)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (ramp(0, 65535, "u2"), (0, 65535)),
        (ramp(0, 20000, "u2"), (0, 65535)),  # A dark photograph.
        (ramp(100, 300, "u2"), (100, 300)),
        (ramp(30000, 30300, "u2"), (30000, 30300)),
        (ramp(-1000, 3000, "i2"), (-1000, 3000)),
        (ramp(0, 70000, "u4"), (0, 70000)),
        (ramp(0.2, 0.7), (0, 1)),
        (ramp(0, 2), (0, 2)),
        (ramp(-1, 1), (-1, 1)),
        (ramp(0, 1e-3), (0, 1e-3)),
        (ramp(400, 700, "f8"), (400, 700)),
        (ramp(0.5, 0.5), (0, 1)),
        (ramp(100, 100, "u2"), (0, 100)),
        (ramp(-5, -5), (-5, 0)),
        (ramp(0, 0, "u2"), (0, 1)),
        (ramp(np.nan, np.nan), (0, 1)),
    ],
    ids=range(16),
)
def test_the_range_is_the_types_own_unless_the_data_is_on_another_scale(pixels, expected):
    found = real_range(pixels)
    assert (found.low, found.high) == pytest.approx(expected)


@pytest.mark.parametrize("shade", [0, 0.5, 1])
@pytest.mark.parametrize("side", [16, 700])
def test_floats_with_strong_unclipped_noise_stay_on_the_unit_scale(shade, side):
    noisy = np.random.default_rng(0).normal(shade, 100 / 255, (side, side, 3)).astype("f4")
    assert find_range([noisy], noisy.dtype) == UNIT


def test_a_network_gets_headroom_unless_the_detector_saturated():
    assert find_range([ramp(100, 300, "u2")], "u2") == ValueRange(100, 500)
    assert find_range([ramp(0, 4200, "u2").clip(max=4095)], "u2") == ValueRange(0, 4095)


def test_hot_dead_and_missing_pixels_do_not_count():
    pixels = ramp(1000, 1100)
    pixels[30, :5, 0] = 65535, 0, np.nan, np.inf, 3e38
    assert real_range(pixels) == ValueRange(1000, 1100)


def test_a_few_bright_points_on_pure_black_do_count():
    pixels = np.zeros((100, 100), "u2")
    pixels[50, 50] = 900
    assert real_range(pixels) == ValueRange(0, 900)


@pytest.mark.parametrize(
    ("pixels", "stated", "expected"),
    [
        (ramp(500, 3000, "u2"), Stated(bits=12), (0, 4095)),
        (ramp(100, 300, "u2"), Stated(bits=12), (100, 300)),
        (ramp(0, 65520, "u2"), Stated(bits=12), (0, 65535)),  # In the high bits.
        (ramp(0, 15, "u1"), Stated(bits=4), (0, 15)),
        (ramp(500, 600, "u2"), Stated(black=256, white=4000), (256, 4000)),
        (ramp(500, 600, "u2"), Stated(black=0, white=4000), (0, 4000)),
        (ramp(500, 600, "u2"), Stated(black=256), (256, 600)),
        (ramp(500, 600, "u2"), Stated(16, 0, 65535), (500, 600)),
        (ramp(500, 600), Stated(black=9, white=9), (500, 600)),
    ],
    ids=range(9),
)
def test_what_a_file_states_counts(pixels, stated, expected):
    assert real_range(pixels, stated) == ValueRange(*expected)


def test_colours_share_a_range_and_dyes_do_not():
    pixels = np.dstack([ramp(0, high, "u2") for high in (100, 2000, 60000)])
    assert real_range(pixels[..., [0, 1, 1]]) == ValueRange(0, 2000)
    assert real_range(pixels, rgb=False) == ValueRange(0, (100, 2000, 65535))


def test_a_stack_has_one_range_and_is_not_held_in_memory():
    pages = (ramp(100 + number, 200 + number, "u2", (200, 200)) for number in range(200))
    tracemalloc.start()
    found = find_range(pages, "u2", headroom=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (found, peak < 4e6) == (ValueRange(100, 399), True)


def test_the_other_side_of_a_pair_may_hold_the_same_numbers_or_the_same_shares():
    counts, levels = ramp(100, 300, "u2"), ValueRange(100, 500)
    assert matching_range(levels, counts, counts.astype("f4")) == levels
    shares = matching_range(levels, counts, to_unit(counts))
    assert (shares.low, shares.high) == pytest.approx((100 / 65535, 500 / 65535))
    assert matching_range(UNIT, ramp(-0.1, 0.2), ramp(0, 0, "u1")) == ValueRange(0, 255)


def test_a_model_asks_for_the_range_of_its_training():
    dim, fixed = ramp(100, 300, "u2"), Scaling(ValueRange(90, 4095), "uint16")
    assert fixed.range_of([dim], dim.dtype) == ValueRange(90, 4095)
    assert fixed.range_of([], np.uint8) == ValueRange(0, 255)
    assert Scaling(by_type=True).range_of([dim], dim.dtype) == ValueRange(0, 65535)
    dyes = np.dstack([dim, dim, 2 * dim])
    assert Scaling(rgb=False).range_of([dyes], dim.dtype).low == (100, 100, 200)


def test_luma_keeps_any_scale():
    np.testing.assert_allclose(with_channels(np.full((1, 1, 3), -700, "f4"), 1), -700, rtol=1e-6)
    with pytest.raises(AuroraError, match="2 channels cannot be read as one with 3"):
        with_channels(np.zeros((1, 1, 2)), 3)


def test_an_ordinary_picture_is_shown_as_it_is():
    pixels = ramp(90, 110, "u1", (9, 9, 3))
    np.testing.assert_array_equal(Preview.of(pixels)(pixels), pixels)
    deep = from_unit(to_unit(pixels), "u2")
    np.testing.assert_array_equal(Preview.of(deep)(deep), pixels)


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(0, 15, "u1"), (100, 300, "u2"), (-900, -9, "i2"), (0, 1e-3, "f4")]
)
def test_any_picture_is_shown_from_black_to_white(low, high, dtype, channels):
    pixels = ramp(low, high, dtype).repeat(channels, axis=2)
    shown = Preview.of(pixels, real_range(pixels))(pixels)
    assert (shown.shape[2], shown.dtype) == (1 if channels == 1 else 3, np.uint8)
    assert (shown[0, 0].max(), shown[-1, -1].min()) == (0, 255)


def test_two_channels_are_green_and_magenta():
    pixels = np.uint8([[[255, 0], [0, 255]]])
    assert Preview.of(pixels)(pixels).tolist() == [[[0, 255, 0], [255, 0, 255]]]
