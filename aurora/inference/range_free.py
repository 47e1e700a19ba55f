"""Passing a page to an equivariant network, which needs no value range, and applying its result."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from aurora.images.extent import NO_DATA
from aurora.images.pixels import as_type, working_type
from aurora.images.planes import sampled
from aurora.images.ranges import ValueRange
from aurora.images.rounding import round_preserving_means
from aurora.inference.levels import Piece, widen_area
from aurora.inference.tiles import Area
from aurora.networks.normalization import CONSTANT_SIDE

#: The typical difference between pixels in the network's input, as in a noisy image from 0 to 1.
TYPICAL_DIFFERENCE = 2.0**-4
#: Inputs beyond this count as missing, since their squares would overflow float32.
MAX_INPUT = 1e15
#: Averaging equal outputs, as the ensemble does, may be off by this fraction of their value.
ROUNDING_ERROR = 4 * torch.finfo(torch.float32).eps


class RangeFreeLevels:
    """The counterpart of `Levels` for the H×W×C `pixels` of one page.

    Each channel is shifted and scaled only to make the best use of float32, so the choice affects
    nothing but rounding errors. The network's correction is added to the original values, and
    pixels without one keep every bit. NaN, infinities and no-data marks are among those.
    `value_range` is only the scale of `write_unit`.
    """

    def __init__(self, pixels: np.ndarray, value_range: ValueRange, device: torch.device) -> None:
        self.pixels, self._range, self._device = pixels, value_range, device
        self._working_type = working_type(pixels.dtype)
        statistics = map(_estimate_center_and_unit, sampled(pixels).transpose(2, 0, 1))
        self._center, self._unit = np.array(list(statistics), self._working_type).T
        extremes = self._normalize(np.array([pixels.min(), pixels.max()]).reshape(2, 1, 1))
        self._has_missing = bool(extremes.isnan().any())

    def shown(self, area: Area) -> Tensor:
        """The network's input for `area`."""
        if not self._has_missing:
            return self._normalize(self.pixels[area])
        outer, inner = widen_area(area, self.pixels.shape, CONSTANT_SIDE - 1)
        return _fill_missing(self._normalize(self.pixels[outer]))[inner]

    def write(self, piece: Piece, strength: float, page: np.ndarray) -> None:
        """Write `piece` to `page`, which has the shape of `pixels` and any dtype."""
        (rows, columns), correction = piece[0], strength * self._extract_correction(piece)
        original = self.pixels[rows, columns]
        if page.dtype.kind != "f" and original.dtype.kind != "f":
            correction = round_preserving_means(correction, (rows.start, columns.start))
        dtype = np.promote_types(self._working_type, working_type(page.dtype))
        with np.errstate(invalid="ignore"):  # Signaling NaNs.
            values = np.add(original, correction, dtype=dtype)
        if page.dtype.kind != "f" and original.dtype.kind == "f":
            values = round_preserving_means(values, (rows.start, columns.start))
        page[rows, columns] = as_type(values, page.dtype)
        if page.dtype == original.dtype:
            np.copyto(page[rows, columns], original, where=correction == 0)

    def write_unit(self, piece: Piece, page: np.ndarray) -> None:
        """Write `piece` to a `page` of floats, with `value_range` as 0 to 1."""
        original = self._range.to_unit(self.pixels[piece[0]])
        page[piece[0]] = original + self._extract_correction(piece) / self._range.span

    def _extract_correction(self, piece: Piece) -> np.ndarray:
        area, restored = piece
        noisy = self._normalize(self.pixels[area])
        correction = restored - noisy
        # The comparison is also false where `noisy` is missing.
        correction = correction.where(correction.abs() > ROUNDING_ERROR * noisy.abs(), 0)
        return correction.cpu().numpy() * self._unit

    def _normalize(self, pixels: np.ndarray) -> Tensor:
        """Float32, with NaN for missing values."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.subtract(pixels, self._center, dtype=self._working_type, order="C")
            values /= self._unit
            values[~(np.abs(values) <= MAX_INPUT)] = np.nan
        return torch.from_numpy(values.astype(np.float32, copy=False)).to(self._device)


def _estimate_center_and_unit(plane: np.ndarray) -> tuple[float, float]:
    """One of the plane's values and a power of two, so that scaling adds no rounding error.

    Constant areas are left out, since a border's value may be far from the data's.
    """
    with np.errstate(invalid="ignore"):
        values = plane.astype(np.float64).ravel()
    values = values[np.abs(values) < NO_DATA]
    differences = np.abs(np.diff(values))
    if not (varies := differences > 0).any():
        return float(values[0]) if values.size else 0, 1
    center = np.quantile(values[1:][varies], 0.5, method="lower")
    exponent = np.frexp(np.median(differences[varies]) / TYPICAL_DIFFERENCE)[1]
    return float(center), 2.0 ** max(int(exponent), np.finfo(working_type(plane.dtype)).minexp)


def _fill_missing(values: Tensor) -> Tensor:
    """Large gaps become constant areas, which the network ignores. Small ones get a local mean."""
    planes, radius = values.permute(2, 0, 1), CONSTANT_SIDE // 2
    is_known = ~planes.isnan()
    if is_known.all():
        return values
    sums = torch.stack([planes.nan_to_num(0), is_known.float()])
    total, weight = functional.avg_pool2d(functional.pad(sums, [radius] * 4), CONSTANT_SIDE, 1)
    is_large_gap = functional.max_pool2d((weight == 0).float(), CONSTANT_SIDE, 1, radius) > 0
    return planes.where(is_known, (total / weight).masked_fill(is_large_gap, 0)).permute(1, 2, 0)
