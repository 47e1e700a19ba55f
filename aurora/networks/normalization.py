"""Local normalization: features that depend on neither an image's gain nor its offset.

All filters are normalized convolutions that exclude constant areas and whatever lies outside the
image. They use no convolution, which autocast or TF32 would run at reduced precision.
"""

from functools import reduce
from itertools import chain
from operator import add

import torch
from torch import Tensor
from torch.nn import functional

from aurora.networks.layers import pad_to_grid
from aurora.networks.local import LocalOperator

#: A pixel is in a constant area if a square of this side with a single value covers it. Smaller
#: squares of zeros are frequent at 0.1 photons per pixel.
CONSTANT_SIDE = 9
#: Wide filters run on cells of this side.
CELL_SIDE = 4
#: For each channel: three high-pass bands and the relative scale.
FEATURE_COUNT = 4
#: A difference of one local scale becomes a feature of this size. Features saturate at 1.
FEATURE_UNIT = 0.04
#: The relative scale lies within ± this. Its minimum marks constant areas.
SCALE_FEATURE_RANGE = 0.2
#: Makes the local scale of white Gaussian noise equal to its standard deviation.
SCALE_FACTOR = 2.05
MIN_DIVISOR = 1e-30


class Normalize(LocalOperator):
    """Maps C channels to `FEATURE_COUNT`·C features, grouped by channel, and then C local scales.

    H and W must be multiples of `grid`.
    """

    grid = CELL_SIDE
    # The constant mask, the 5×5 detail filter, six cells of blur, and the interpolation.
    margin = (CONSTANT_SIDE - 1) + 2 + 6 * CELL_SIDE + 6

    def forward(self, image: Tensor) -> Tensor:
        image = image.contiguous()  # Elementwise kernels do not vectorize over 3 last channels.
        weight = (~find_constant_areas(image)).to(image.dtype)
        masked = image * weight
        detail = _extract_detail(masked, weight)
        sums = torch.cat([_pool_cells(x) for x in (weight, masked, detail.abs().sqrt())], dim=1)
        near = _blur_cells(sums, 1)
        near_mean, _ = _divide_by_weight(near)
        _, root = _divide_by_weight(_blur_cells(near, 1))
        wide_mean, wide_root = _divide_by_weight(_blur_cells(_blur_cells(near, 2), 2))
        relative_scale = (root - wide_root) / (root + wide_root).clamp(min=MIN_DIVISOR)

        scale = SCALE_FACTOR * _upsample_cells(root).square() * weight
        gain = FEATURE_UNIT * weight / scale.clamp(min=MIN_DIVISOR)
        bands = [image - _upsample_cells(wide_mean), image - _upsample_cells(near_mean), detail]
        features = [(band * gain).tanh() for band in bands]
        features.append(
            _upsample_cells(SCALE_FEATURE_RANGE * (relative_scale + 1)) * weight
            - SCALE_FEATURE_RANGE
        )
        by_channel = zip(*(feature.split(1, dim=1) for feature in features), strict=True)
        return torch.cat([*chain.from_iterable(by_channel), scale], dim=1)


def estimate_local_scale(image: Tensor, weight: Tensor) -> Tensor:
    """The power mean (p = 1/2) of the finest detail within about 10 pixels; 0 where `weight` is."""
    root = estimate_local_mean(_extract_detail(image * weight, weight).abs().sqrt(), weight)
    return SCALE_FACTOR * root.square() * weight


def estimate_local_mean(values: Tensor, weight: Tensor) -> Tensor:
    """The weighted mean over the window of the local scale."""
    height, width = values.shape[2:]
    sums = _pool_cells(pad_to_grid(torch.cat([weight, values * weight], dim=1), CELL_SIDE))
    [mean] = _divide_by_weight(_blur_cells(_blur_cells(sums, 1), 1), count=1)
    return _upsample_cells(mean)[..., :height, :width]


def find_constant_areas(image: Tensor) -> Tensor:
    """An N×C×H×W mask of borders, masks and saturated areas.

    A square may extend beyond one edge of the image, so a border of any thickness is found.
    """
    reach = CONSTANT_SIDE - 1
    padded = functional.pad(image, [reach] * 4, "replicate")
    # A corner's padding repeats one pixel, which must not count as an area.
    in_rows = functional.pad(torch.ones_like(image[:1, :1, :, :1]), [0, 0, reach, reach]) > 0
    in_columns = functional.pad(torch.ones_like(image[:1, :1, :1]), [reach, reach]) > 0
    is_corner = ~(in_rows[..., 1:, :] & in_rows[..., :-1, :]) & ~(
        in_columns[..., 1:] & in_columns[..., :-1]
    )
    first = padded[..., :-1, :-1]
    varies = (first != padded[..., 1:, :-1]) | (first != padded[..., :-1, 1:])
    varies = varies | (first != padded[..., 1:, 1:]) | is_corner
    return _dilate(~_dilate(varies, reach), CONSTANT_SIDE)


def _dilate(mask: Tensor, side: int) -> Tensor:
    """Whether each `side`×`side` window has a true value. H and W shrink by `side` - 1."""
    covered = 1
    while covered < side:
        shift = min(covered, side - covered)
        mask = mask[..., shift:, :] | mask[..., :-shift, :]
        mask = mask[..., shift:] | mask[..., :-shift]
        covered += shift
    return mask


def _extract_detail(masked: Tensor, weight: Tensor) -> Tensor:
    """A fourth-order high-pass filter, to which ramps and smooth bright spots barely respond."""
    inverse = weight / _sum_binomial(weight).clamp(min=1)
    for _ in range(2):
        masked = masked - _sum_binomial(masked) * inverse
    return masked


def _sum_binomial(values: Tensor) -> Tensor:
    """The 3×3 binomial filter with zero padding, without its factor of 1/16."""
    values = functional.pad(values, [1, 1, 1, 1])
    for _ in range(2):
        values = values[..., 1:, :] + values[..., :-1, :]
        values = values[..., 1:] + values[..., :-1]
    return values


def _pool_cells(values: Tensor) -> Tensor:
    """Each cell's sum. On a CPU, sums of slices are several times faster than `avg_pool2d`."""
    values = reduce(add, (values[..., row::CELL_SIDE, :] for row in range(CELL_SIDE)))
    return reduce(add, (values[..., column::CELL_SIDE] for column in range(CELL_SIDE)))


def _blur_cells(cells: Tensor, radius: int) -> Tensor:
    """The sum over a square of cells, with zero padding."""
    cells = functional.pad(cells, [radius] * 4)
    shifts = [slice(start, start - 2 * radius or None) for start in range(2 * radius + 1)]
    cells = reduce(add, (cells[..., shift, :] for shift in shifts))
    return reduce(add, (cells[..., shift] for shift in shifts))


def _divide_by_weight(sums: Tensor, count: int = 2) -> list[Tensor]:
    """`sums` has the channels of the weight, and then those of `count` weighted quantities."""
    weight, *quantities = sums.chunk(count + 1, dim=1)
    return [quantity / weight.clamp(min=MIN_DIVISOR) for quantity in quantities]


def _upsample_cells(cells: Tensor) -> Tensor:
    """Bilinear. The vertical pass, which writes most values, is a vectorized broadcast."""
    rows = functional.pad(cells, [0, 0, 1, 1], "replicate")
    rows = functional.interpolate(rows, scale_factor=(1, CELL_SIDE), mode="bilinear").unsqueeze(3)
    phases = (torch.arange(CELL_SIDE, device=cells.device).to(cells.dtype) + 0.5) / CELL_SIDE
    upper, lower = rows[:, :, :-1], rows[:, :, 1:]
    result = ((lower - upper) * phases.unsqueeze(1) + upper).flatten(2, 3)
    return result[:, :, CELL_SIDE // 2 : -CELL_SIDE // 2]
