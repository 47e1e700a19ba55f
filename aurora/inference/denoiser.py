"""A model made ready for images of any size and kind."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from aurora.base.errors import AuroraError
from aurora.base.hardware import resolve_device
from aurora.base.spinning import short_spins
from aurora.images.enlarging import enlarge_pixels
from aurora.images.photographs import is_photograph_array
from aurora.images.pixels import convert_values, parse_dtype
from aurora.images.ranges import UNSTATED, Stated, ValueRange
from aurora.images.rounding import CELL_SIDE
from aurora.inference.checks import as_image, channel_groups, colour_of
from aurora.inference.engine import Engine, OnProgress
from aurora.inference.levels import Levels, Piece
from aurora.inference.pieces import restored_pieces
from aurora.inference.precision import Engines
from aurora.inference.range_free import RangeFreeLevels
from aurora.networks.weights import Model

MAX_STRENGTH = 2.0
#: The tasks in which the right answer has the mean of the input.
DENOISING = ("denoise", "gaussian")


class Denoiser:
    """Runs `model` tile by tile, with the result that the whole image would have given.

    `precision="auto"` is bf16 for 8-bit images where the device has it and the network bears it,
    and fp32 otherwise, so that deeper images keep their depth. `"int8"` gives way on a picture
    that it would harm. `label` tells the user which model this is.

    A colour model sees a grey image as three equal channels. Channels that the model was not made
    for are each taken as a grey image. Several threads may share one denoiser.
    """

    def __init__(
        self, model: Model, device: str = "auto", precision: str = "auto", label: str = ""
    ) -> None:
        self.model = model
        self.label = label
        self.device = resolve_device(device)
        # int8's accuracy check counts in gray levels, which a range-free model's input lacks.
        self.precision = "auto" if precision == "int8" and self.is_range_free else precision
        self._engines = Engines(model, self.device, self.precision)

    @property
    def models(self) -> list[Model]:
        """Every model that `select` may choose."""
        return [self.model]

    @property
    def is_range_free(self) -> bool:
        return self.model.network.is_equivariant

    def select(self, is_photograph: bool) -> "Denoiser":
        """The denoiser for an image of that kind. Only `builtin` has more than one."""
        return self

    def select_for(
        self, array: np.ndarray, *, alpha: bool | None = None, rgb: bool = True
    ) -> "Denoiser":
        """The denoiser that `denoise` uses for `array`. Its `label` names the model."""
        if len(self.models) == 1:
            return self
        return self.select(is_photograph_array(colour_of(as_image(array), alpha), rgb))

    def denoise(
        self,
        array: np.ndarray,
        strength: float = 1.0,
        ensemble: bool = False,
        progress: OnProgress | None = None,
        *,
        value_range: ValueRange | Sequence[Any] | None = None,
        alpha: bool | None = None,
        rgb: bool = True,
        dtype: DTypeLike | None = None,
    ) -> np.ndarray:
        """H×W or H×W×C in, of any integer or float type; the same shape and dtype out.

        With another `dtype`, values keep their units. A float type avoids rounding.

        `strength` scales the correction. `ensemble` averages the eight flips and rotations, in
        eight times the time. `progress` is told the fraction that is done.

        `value_range` is black and white, by default as `find_range` has them for this array. A
        range-free model ignores it.
        `alpha` says whether the last channel is to be left alone: by default if it is the second
        or fourth, and the model has not that many. `rgb` says whether three channels are colours.
        """
        self.require_same_size()
        options: dict[str, Any] = {"value_range": value_range, "alpha": alpha, "rgb": rgb}
        return self.apply(array, strength, ensemble, progress, dtype=dtype, **options)

    @short_spins()
    def apply(
        self,
        array: np.ndarray,
        strength: float = 1.0,
        ensemble: bool = False,
        progress: OnProgress | None = None,
        *,
        value_range: ValueRange | Sequence[Any] | None = None,
        alpha: bool | None = None,
        rgb: bool = True,
        dtype: DTypeLike | None = None,
    ) -> np.ndarray:
        """Like `denoise`, for a model of any task. The result is `model.scale` times as large."""
        self.require_options(strength, ensemble)
        image = as_image(array)
        if alpha is None and image.shape[2] == self.model.network.channels:
            alpha = False
        colour = colour_of(image, alpha)
        selected = self.select_for(colour, alpha=False, rgb=rgb)
        if value_range is None:
            value_range = selected.find_range([colour], colour.dtype, rgb=rgb)
        image, count = enlarge_pixels(image, self.model.scale), colour.shape[2]
        parts = selected._parts(image[..., :count], ValueRange.of(value_range), rgb)
        result = convert_values(image, image.dtype if dtype is None else parse_dtype(dtype))
        for done, (channels, levels) in enumerate(parts if strength else []):
            pieces = selected._pieces(levels, ensemble, _share_of(progress, done, len(parts)))
            for piece in pieces:
                levels.write(piece, strength, result[..., channels])
        if progress:
            progress(1.0)
        return result.reshape(result.shape[: array.ndim])

    def find_range(
        self,
        pages: Iterable[np.ndarray],
        dtype: np.dtype,
        stated: Stated = UNSTATED,
        rgb: bool = True,
    ) -> ValueRange:
        """One `value_range` for all `pages` of a file, found as it was in the model's training."""
        if self.is_range_free:
            return ValueRange.of_type(dtype)
        return self.model.scaling.range_of(pages, dtype, stated, rgb)

    def require_same_size(self) -> None:
        if self.model.scale != 1:
            raise AuroraError(
                f"this model is for {self.model.task}, and enlarges images; use `aurora restore`, "
                "or `apply` in Python"
            )

    def require_options(self, strength: float, ensemble: bool) -> None:
        if not 0 <= strength <= MAX_STRENGTH:
            raise AuroraError(f"strength must be from 0 to {MAX_STRENGTH:g}, not {strength}")
        if ensemble and not self.model.symmetric:
            raise AuroraError(
                f"this model is for {self.model.task}, which a flip would change; "
                "leave out the ensemble"
            )

    @short_spins()
    def restore(
        self, array: np.ndarray, value_range: ValueRange | None = None, rgb: bool = True
    ) -> np.ndarray:
        """The answer for scoring: unclipped float32 of the same size, with `value_range` as 0 to 1.

        That is by default the range of the array's type. No channel is alpha.
        """
        image = as_image(array)
        result = np.empty(image.shape, np.float32)
        value_range = value_range or ValueRange.of_type(image.dtype)
        selected = self.select_for(image, alpha=False, rgb=rgb)
        for channels, levels in selected._parts(image, value_range, rgb):
            for piece in selected._pieces(levels, False, None):
                levels.write_unit(piece, result[..., channels])
        return result.reshape(array.shape)

    def engine(self, dtype: np.dtype, channels: int = 3) -> Engine:
        """What computes images of `dtype` with so many `channels`. It is prepared on first use."""
        return self._get_engines(channels).for_depth(dtype)

    def _get_engines(self, channels: int) -> Engines:
        return self._gray_engines if channels == 1 else self._engines

    @cached_property
    def _gray_engines(self) -> Engines:
        """A range-free network's filters cost a third as much on one channel as on three copies."""
        network = self.model.network
        if self.is_range_free and network.channels == 3 and (gray := network.with_channels(1)):
            return Engines(replace(self.model, network=gray), self.device, self.precision)
        return self._engines

    def _parts(
        self, colour: np.ndarray, value_range: ValueRange, rgb: bool
    ) -> list[tuple[slice, Levels | RangeFreeLevels]]:
        """The channels of each pass through the network, and how they are scaled."""
        groups = channel_groups(self.model, colour.shape[2], rgb)
        value_range.require_channels(colour.shape[2])
        ranges = [value_range.of_channel(g.start) for g in groups] if groups[1:] else [value_range]
        # A model that was trained on one range may have been taught to change the exposure.
        is_denoising = self.model.task.startswith(DENOISING) and not self.model.scaling.fixed

        def create_levels(pixels: np.ndarray, own: ValueRange) -> Levels | RangeFreeLevels:
            if self.is_range_free:
                return RangeFreeLevels(pixels, own, self.device)
            return Levels(pixels, own, self.device, is_denoising)

        return [
            (group, create_levels(colour[..., group], own))
            for group, own in zip(groups, ranges, strict=True)
        ]

    def _pieces(
        self, levels: Levels | RangeFreeLevels, ensemble: bool, progress: OnProgress | None
    ) -> Iterable[Piece]:
        pieces = self._run_network(levels, ensemble, progress)
        if isinstance(levels, Levels):
            return levels.with_mean_kept(_align_rows(pieces)) if levels.keeps_mean else pieces
        return _align_rows(pieces)

    def _run_network(
        self, levels: Levels | RangeFreeLevels, ensemble: bool, progress: OnProgress | None
    ) -> Iterator[Piece]:
        (height, width, count), dtype = levels.pixels.shape, levels.pixels.dtype
        engines = self._get_engines(count)

        def read(rows: slice, columns: slice) -> Tensor:
            pixels = levels.shown((rows, columns)).expand(-1, -1, engines.probe.channels)
            return pixels[None].permute(0, 3, 1, 2)

        pieces = restored_pieces(engines, read, (height, width), dtype, ensemble, progress)
        for area, [planes] in pieces:
            if len(planes) != count:  # Grey, as three colours. `mean` is slow across channels.
                planes = (planes[:1] + planes[1:2]).add_(planes[2:]).div_(3)
            if not planes.sum().isfinite():
                raise AuroraError("the model's output is not finite; its training has diverged")
            yield area, planes.permute(1, 2, 0)


def _align_rows(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Cut each tile's bands between rounding cells, so that their heights do not affect results."""
    pending: Piece | None = None
    for (rows, columns), values in pieces:
        top = rows.start
        if pending and (pending[0][0].stop, pending[0][1]) == (top, columns):
            top, values = pending[0][0].start, torch.cat([pending[1], values])
        elif pending:
            yield pending
        cut = max(rows.stop - rows.stop % CELL_SIDE, top)
        if cut > top:
            yield (slice(top, cut), columns), values[: cut - top]
        pending = (
            ((slice(cut, rows.stop), columns), values[cut - top :]) if cut < rows.stop else None
        )
    if pending:
        yield pending


def _share_of(progress: OnProgress | None, done: int, parts: int) -> OnProgress | None:
    """What the next of so many equal parts reports its own progress to."""
    return (lambda fraction: progress((done + fraction) / parts)) if progress else None
