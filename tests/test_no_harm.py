"""Property tests: the built-in model harms no image, whatever its units, type and surroundings."""

from functools import cache
from io import BytesIO

import numpy as np
import pytest
import tifffile
from picture_files import by_tifffile
from scientific_images import (
    draw_sample,
    measure_block_harm,
    measure_distant_loss,
    measure_mean_drift,
)

import aurora
from aurora.images.rewriting import rewrite_encoded
from aurora.inference.treatment import treatment_of

SEEDS = range(40)


@cache
def load_builtin():
    return aurora.load("builtin", "cpu")


def denoise_as_tiff(pixels):
    """What `aurora denoise` writes by default: the input's type, or floats for few counts."""
    encoded = rewrite_encoded(by_tifffile(pixels), treatment_of(load_builtin()))
    return tifffile.imread(BytesIO(encoded))


@cache
def denoise_sample(seed):
    sample = draw_sample(seed)
    return sample, denoise_as_tiff(sample.noisy)


def find_violations(measure, bound, seeds=SEEDS):
    values = {seed: measure(*denoise_sample(seed)) for seed in seeds}
    return [
        f"{value:.2f} for {denoise_sample(seed)[0].description}"
        for seed, value in values.items()
        if not value <= bound
    ]


def measure_loss_beyond_32_pixels(sample, result):
    if np.isinf(sample.distance).all():
        return 0
    # In the same dtype, so that both results are rounded or neither is.
    undisturbed_result = load_builtin().denoise(sample.undisturbed, dtype=result.dtype)
    return abs(measure_distant_loss(sample, result, undisturbed_result))


def test_no_block_has_more_error_than_the_input():
    assert find_violations(measure_block_harm, 0.3) == []


def test_block_means_stay_within_two_standard_errors_or_two_percent():
    assert find_violations(measure_mean_drift, 1) == []


def test_block_means_also_survive_rounding_to_the_input_type():
    def measure_rounded_drift(sample, result):
        is_rounded = result.dtype == sample.noisy.dtype
        return 0 if is_rounded else measure_mean_drift(sample, load_builtin().denoise(sample.noisy))

    assert find_violations(measure_rounded_drift, 1) == []


def test_spots_and_borders_change_the_distant_gain_by_at_most_one_decibel():
    assert find_violations(measure_loss_beyond_32_pixels, 1) == []


def count_changed_border_pixels(sample, result):
    return np.count_nonzero((result != sample.noisy)[sample.border])


def test_borders_are_unchanged():
    assert find_violations(count_changed_border_pixels, 0) == []


@pytest.mark.xfail(strict=True, reason="8-bit gray of full contrast goes to the photograph model")
@pytest.mark.parametrize(
    ("seed", "measure", "bound"),
    [(59, measure_loss_beyond_32_pixels, 1), (75, count_changed_border_pixels, 0)],
)
def test_bounds_hold_for_8_bit_gray_of_full_contrast(seed, measure, bound):
    """These are the seeds below 200 that miss a bound."""
    assert find_violations(measure, bound, [seed]) == []


def test_samples_are_denoised():
    """Returning the input would satisfy every bound above."""

    def measure_gain(sample, result):
        is_distant = sample.distance > 32
        errors = [np.square(x - sample.clean)[is_distant].mean() for x in (sample.noisy, result)]
        return 10 * np.log10(errors[0] / errors[1])

    assert np.median([measure_gain(*denoise_sample(seed)) for seed in SEEDS]) > 10
