"""Taking a page from its own type and range to a network's scale, piece by piece, and back."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from aurora.images.pixels import FLOAT_LIMITS, as_type, limits_of, working_type
from aurora.images.ranges import ValueRange
from aurora.images.rounding import round_preserving_means
from aurora.inference.tiles import Area

#: A missing value is filled from a square of this side.
FILL_SIDE = 7
#: Clipping moves the mean again, by less each time.
MEAN_ROUNDS = 3

#: An area of a page, and the network's answer for it: H×W×C float32 on the scale 0 to 1.
Piece = tuple[Area, Tensor]


class Levels:
    """For the H×W×C `pixels` of one page.

    `is_denoising` says that the model should neither move the mean nor go beyond the page's own
    values. That is enforced on any range but the type's own, where networks have learnt how a
    camera clips.

    NaN, infinities and values far beyond the range are withheld: the network is shown stand-ins,
    and they come back as they were.
    """

    def __init__(
        self, pixels: np.ndarray, value_range: ValueRange, device: torch.device, is_denoising: bool
    ) -> None:
        self.pixels, self._range, self._device = pixels, value_range, device
        self._wide = getattr(torch, working_type(pixels.dtype).name)
        # The host would take longer over converting than a GPU over the network, but not every
        # GPU has float64.
        self._home = device if self._wide == torch.float32 else torch.device("cpu")
        self._low, self._span = map(self._tensor, (value_range.low, value_range.span))
        self._has_offset = bool(np.any(value_range.low))
        is_native = value_range == ValueRange.of_type(pixels.dtype)
        self.keeps_mean = is_denoising and not is_native
        #: The values between which a result must lie: 2×C, or 2×1 for all channels.
        self._limits = np.array([value_range.low, value_range.high]).reshape(2, -1)
        self._withholds = False
        if not (is_native and pixels.dtype.kind == "u"):
            self._fit_limits()
        self._limits = self._limits.clip(*limits_of(pixels.dtype))

    def shown(self, area: Area) -> Tensor:
        """What the network is given for `area`."""
        if not self._withholds:
            return self._unit(area)
        # With its surroundings, so that a stand-in does not depend on where a piece ends.
        wider, inner = widen_area(area, self.pixels.shape, FILL_SIDE // 2)
        return _filled(self._unit(wider))[inner]

    def with_mean_kept(self, pieces: Iterable[Piece]) -> Iterable[Piece]:
        """`pieces`, shifted so that each channel has the mean that it had over the whole page."""
        pieces = list(pieces)
        low, high = torch.from_numpy(self._range.to_unit(self._limits)).to(self._device)
        for _ in range(MEAN_ROUNDS):
            drift, count = torch.zeros(2, self.pixels.shape[2], device=self._device)
            for area, restored in pieces:
                noisy = self._unit(area)
                change = restored.clamp(low, high).sub_(noisy)
                count += change.shape[0] * change.shape[1]
                if self._withholds:
                    change.masked_fill_(withheld := _is_withheld(noisy), 0)
                    count -= withheld.sum((0, 1))
                drift += change.sum(0).sum(0)
            drift /= count.clamp(min=1)
            for _, restored in pieces:
                restored.sub_(drift)
            if drift.abs().max() < 1e-5:
                break
        return pieces

    def write(self, piece: Piece, strength: float, page: np.ndarray) -> None:
        """Consume `piece` into `page`, which has the shape of `pixels` and any dtype."""
        area, values = piece
        if strength != 1:
            values = self._unit(area).lerp(values, strength)
        values = values.to(self._home).to(self._wide).mul_(self._span)
        if self._has_offset:
            values.add_(self._low)
        if self._limits.shape[1] == 1:  # Numbers are several times quicker than tensors.
            values.clamp_(*self._limits[:, 0].tolist())
        else:
            values.clamp_(*self._tensor(self._limits))
        if page.dtype.kind != "f" and self.keeps_mean:
            origin = area[0].start, area[1].start
            page[area] = as_type(round_preserving_means(values.cpu().numpy(), origin), page.dtype)
        elif page.dtype != self.pixels.dtype:
            page[area] = as_type(values.cpu().numpy(), page.dtype)
        else:
            if page.dtype.kind != "f":
                values.round_()
            page[area] = values.to(getattr(torch, page.dtype.name)).cpu().numpy()
        if self._withholds:
            withheld = _is_withheld(self._unit(area)).cpu().numpy()
            np.copyto(page[area], self.pixels[area], "unsafe", where=withheld)

    def write_unit(self, piece: Piece, page: np.ndarray) -> None:
        """Put `piece` into a `page` of floats, unclipped and on the scale 0 to 1."""
        area, values = piece
        if self._withholds:
            noisy = self._unit(area)
            values = noisy.where(_is_withheld(noisy), values)
        page[area] = values.cpu().numpy()

    def _unit(self, area: tuple[slice, ...]) -> Tensor:
        native = torch.from_numpy(np.array(self.pixels[area], self.pixels.dtype.name, order="C"))
        values = native.to(self._home).to(self._wide)
        if self._has_offset:
            values.sub_(self._low)
        return values.div_(self._span).float().to(self._device)

    def _tensor(self, levels: object) -> Tensor:
        return torch.tensor(levels, dtype=self._wide, device=self._home)

    def _fit_limits(self) -> None:
        planes = self.pixels.transpose(2, 0, 1) if self.keeps_mean else self.pixels[None]
        own = np.array([(plane.min(), plane.max()) for plane in planes], np.float64).T
        low, high = (np.add(self._range.low, share * self._range.span) for share in FLOAT_LIMITS)
        if not ((low <= own[0]) & (own[1] <= high)).all():
            self._withholds = True
            finite = (plane[np.isfinite(plane)] for plane in planes)
            own = np.array([(f.min(), f.max()) if f.size else (0, 0) for f in finite], np.float64).T
        widened = np.minimum(own[0], self._limits[0]), np.maximum(own[1], self._limits[1])
        self._limits = own if self.keeps_mean else np.array(widened)


def _is_withheld(values: Tensor) -> Tensor:
    return values.clamp(*FLOAT_LIMITS) != values


def widen_area(area: Area, shape: tuple[int, ...], margin: int) -> tuple[Area, Area]:
    """`area` with a margin, and the index of `area` within that."""

    def widen_span(span: slice, length: int) -> tuple[slice, slice]:
        start, stop, step = span.indices(length)
        first = max(start - margin, 0)
        return slice(first, stop + margin), slice(start - first, stop - first, step)

    (rows, inner_rows), (columns, inner_columns) = map(widen_span, area, shape)
    return (rows, columns), (inner_rows, inner_columns)


def _filled(values: Tensor) -> Tensor:
    """With the mean of the values nearby, or else mid grey, in place of those withheld."""
    known = ~_is_withheld(values)
    if known.all():
        return values
    maps = torch.stack([values.where(known, 0), known.float()]).permute(0, 3, 1, 2)
    padded = functional.pad(maps, [FILL_SIDE // 2] * 4)
    near, weight = functional.avg_pool2d(padded, FILL_SIDE, 1).permute(0, 2, 3, 1)
    return values.where(known, (near / weight).where(weight > 0, 0.5))
