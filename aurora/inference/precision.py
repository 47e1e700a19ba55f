"""Choosing the quickest arithmetic that is close enough to fp32."""

import logging
from functools import cached_property
from math import prod

import numpy as np
import torch
from torch import Tensor

from aurora.base.errors import AuroraError, suggest
from aurora.base.hardware import has_fast_bf16, has_int8
from aurora.inference.engine import Engine
from aurora.inference.probe import Probe, grey_levels
from aurora.inference.tiles import Area, Read
from aurora.networks.weights import Model

PRECISIONS = ("auto", "fp32", "bf16", "int8")
#: In grey levels: half of what rounding to 8 bits adds. A network that carries the picture itself
#: through its layers, and not only a correction, strays further.
BF16_LIMIT = 0.15
#: In these tasks the correction is itself a pixel value, which the probe does not show.
FILLING_IN = ("inpaint", "impulse")
MAX_LOSS_DB = 0.1
#: In grey levels: the error of a result of 42 dB, which few restored photographs exceed.
SMALL_ERROR = 2.0
#: Denoising leaves at least this share of strong Gaussian noise, which is a gain of 18 dB.
NOISE_LEFT = 1 / 8
#: The check reads one square of this side in so many, and so many squares at least and at most.
SQUARE, SQUARES_PER_SAMPLE, FEWEST_SAMPLES, MOST_SAMPLES = 32, 96, 6, 96
#: On fewer pixels than this, the check would take longer than int8 saves.
FEWEST_PIXELS = 4 * FEWEST_SAMPLES * SQUARE**2

#: Squares of a picture, and weights with a mean near 1 that make them stand for all of it.
Samples = tuple[Tensor, Tensor]

log = logging.getLogger(__name__)


class Engines:
    """A model's engines for one device. Each is prepared on first use."""

    def __init__(self, model: Model, device: torch.device, precision: str) -> None:
        if precision not in PRECISIONS:
            advice = suggest(str(precision), PRECISIONS)
            raise AuroraError(f"there is no precision '{precision}'; {advice}")
        if precision == "int8" and not has_int8(device):
            raise AuroraError("int8 needs the device to be a CPU with VNNI; use precision auto")
        self._model, self._device, self._precision = model, device, precision
        self._prepared: dict[str, Engine] = {}
        self._gave_way = False

    @cached_property
    def probe(self) -> Probe:
        return Probe(self._model.network)

    def for_depth(self, dtype: np.dtype) -> Engine:
        asked = self._precision
        return self._automatic(dtype) if asked == "auto" else self._engine(asked)

    def for_area(self, read: Read, area: Area, dtype: np.dtype) -> Engine:
        """The same, except that int8 gives way where it would harm the area, or gain no time."""
        if self._precision != "int8":
            return self.for_depth(dtype)
        chosen = self._automatic(dtype)
        if prod(axis.stop - axis.start for axis in area) < FEWEST_PIXELS:
            return chosen
        quick, gaussian = self._engine("int8"), self._model.task.startswith("gaussian")
        if quick.precision == "int8" and _is_close(quick, chosen, _samples(read, area), gaussian):
            return quick
        if not self._gave_way:
            self._gave_way = True
            log.warning(
                f"int8 could cost this picture more than {MAX_LOSS_DB} dB, so it and any like it "
                f"are computed in {chosen.precision}"
            )
        return chosen

    def tile(self, dtype: np.dtype) -> int:
        """The side of a tile. For int8 it is that of the engine which it may give way to."""
        return (self._automatic if self._precision == "int8" else self.for_depth)(dtype).tile

    def _automatic(self, dtype: np.dtype) -> Engine:
        possible = dtype == np.uint8 and has_fast_bf16(self._device)
        possible &= not self._model.task.startswith(FILLING_IN)
        harmless = possible and self._engine("bf16").error <= BF16_LIMIT
        return self._engine("bf16" if harmless else "fp32")

    def _engine(self, precision: str) -> Engine:
        if precision not in self._prepared:
            self._prepared[precision] = Engine(self.probe, self._device, precision)
        return self._prepared[precision]


def _is_close(quick: Engine, exact: Engine, squares: Samples, gaussian: bool) -> bool:
    """Whether `quick` would lose at most `MAX_LOSS_DB` on a picture, going by samples of it.

    A deviation d from a result whose error is e costs 10·log(1 + d²/e²) dB. Without the clean
    picture e is unknown, so it is taken to be small: that of an excellent result, or less still
    if the model finds less than that to correct.
    """
    batch, weights = squares
    expected = exact(batch)

    def size(difference: Tensor) -> float:
        return grey_levels(difference * weights.sqrt().view(-1, 1, 1, 1))

    correction = size(expected - batch)
    error = max(min(correction, SMALL_ERROR), gaussian * NOISE_LEFT * correction)
    allowed = error * (10 ** (MAX_LOSS_DB / 10) - 1) ** 0.5
    return size(quick(batch) - expected) <= allowed


def _samples(read: Read, area: Area) -> Samples:
    """Features overflow int8 where the contrast is high, so such squares are the likelier."""
    rows, columns = area
    high, wide = (min(SQUARE, axis.stop - axis.start) for axis in area)
    tops = range(rows.start, rows.stop - high + 1, high)
    contrasts = torch.stack(
        [_contrasts(read(slice(top, top + high), columns), wide) for top in tops], dim=1
    )
    count = min(max(contrasts.numel() // SQUARES_PER_SAMPLE, FEWEST_SAMPLES), MOST_SAMPLES)
    contrast, order = contrasts.flatten().sort(stable=True)
    chances = contrast + contrast.mean() + 1e-12
    chances /= chances.sum()
    ranks = torch.searchsorted(chances.cumsum(0), (torch.arange(count) + 0.5) / count)
    ranks = ranks.clamp(max=len(order) - 1)
    squares = []
    for index, row, column in np.transpose(np.unravel_index(order[ranks].numpy(), contrasts.shape)):
        top, left = tops[row], columns.start + int(column) * wide
        squares.append(read(slice(top, top + high), slice(left, left + wide))[index])
    return torch.stack(squares), 1 / (len(chances) * chances[ranks])


def _contrasts(band: Tensor, wide: int) -> Tensor:
    """The variance of each square in a row of them, as N × column."""
    pixels = band.movedim(1, -1)
    mean, square = (x.mean(1).unfold(1, wide, wide).mean(3) for x in (pixels, pixels.square()))
    return (square - mean.square()).mean(2).clamp(min=0)
