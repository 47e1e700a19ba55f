"""Expresses an equivariant network's errors in units of the local noise, before any loss sees them.

Otherwise the shot noise of one bright spot would outweigh the rest of its patch, and the loss would
depend on the value range.
"""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from aurora.data.references import Reference
from aurora.networks.normalization import (
    FEATURE_UNIT,
    estimate_local_mean,
    estimate_local_scale,
    find_constant_areas,
)
from aurora.training.config import Job

#: With clean targets, the noise counts as at least this fraction of the local scale.
MIN_RELATIVE_NOISE = 0.01
#: On the scale 0 to 1, float32 cannot resolve smaller errors.
MIN_NOISE = 1e-6

#: Maps the output, the target and the input to the output that the loss compares with the target.
ErrorWeighting = Callable[[Tensor, Tensor, Tensor], Tensor]


def select_error_weighting(job: Job) -> ErrorWeighting:
    if not job.is_equivariant:
        return lambda output, target, noisy: output
    is_clean = not job.teacher and set(job.dataset.references.values()) == {Reference.CLEAN}
    return partial(normalize_errors, has_clean_target=is_clean)


def normalize_errors(
    output: Tensor, target: Tensor, noisy: Tensor, *, has_clean_target: bool
) -> Tensor:
    """`target` plus the error, scaled so that the local noise is `FEATURE_UNIT` everywhere.

    Constant areas of `noisy` have no error. A noisy target must not influence its own weight, or
    its noise would not average out; the local scale of the input then stands in for the noise.
    """
    weight = (~find_constant_areas(noisy)).to(noisy.dtype)
    deviation = estimate_local_scale(noisy, weight)
    if has_clean_target:
        variance = estimate_local_mean((noisy - target).square(), weight)
        deviation = (variance + (MIN_RELATIVE_NOISE * deviation).square()).sqrt()
    return target + (output - target) * (FEATURE_UNIT * weight / deviation.clamp(min=MIN_NOISE))
