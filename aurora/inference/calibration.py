"""Measuring a network's features on a synthetic scene, to fit them into 8 bits."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, fx

from aurora.inference.graph import filters
from aurora.inference.probe import grey_levels
from aurora.inference.rows import on_grid
from aurora.noise import Correlated, Gaussian

#: In cells of the network's first features.
SIDE, DISCS = 48, 60
#: About so many places under each kernel are sampled.
SAMPLES = 3072
#: Moments take time with the square of the taps. Beyond so many, they are measured only for filters
#: that round badly without them: whose largest tap is so many times their root mean square.
FEW_TAPS, LARGE_TAP = 600, 7

#: In grey levels: what rounding the input of one convolution, or the terms of one sum, may cost.
#: Features that carry the picture's own detail to the result cost several times as much.
MAX_COST = 0.125
#: Steps are scaled towards this cost, by a factor within these limits.
USUAL_COST, HEADROOM = 0.033, (0.85, 8.0)
#: From here up, fp32 has only whole numbers, so adding this rounds a code into the lowest byte.
WHOLE = 2.0**23

#: The least and the greatest value of each channel.
Range = tuple[Tensor, Tensor]
Inputs = Sequence[Tensor]


@dataclass(frozen=True)
class Coding:
    """A feature is step · (code − zero). Both are C×1×1, and `zero` is a whole number."""

    step: Tensor
    zero: Tensor

    @classmethod
    def spanning(cls, ranges: list[Range]) -> Self:
        lows, highs = (torch.stack(ends)[..., None, None] for ends in zip(*ranges, strict=True))
        low, high = lows.amin(0).clamp(max=0), highs.amax(0).clamp(min=0)
        # A channel that the scene hardly woke may answer to a photograph a hundred times as much.
        low, high = low.clamp(max=low.mean()), high.clamp(min=high.mean() + 1e-12)
        step = (high - low) / 255
        return cls(step, (-low / step).round())

    def of(self, features: Tensor) -> Tensor:
        values = features.float()
        room = None if values is features else values
        return low_bytes(torch.addcmul(self.zero + WHOLE, values, 1 / self.step, out=room))


def low_bytes(values: Tensor) -> Tensor:
    """Codes as uint8, from fp32 `values` that are `WHOLE` too large. It writes to them."""
    return values.clamp_(WHOLE, WHOLE + 255).view(torch.int32).to(torch.uint8)


class Calibration:
    """What the convolutions `readers` read when `graph` is given `scene`."""

    def __init__(
        self, graph: fx.GraphModule, scene: Tensor, grid: int, readers: list[fx.Node]
    ) -> None:
        self._graph = graph
        self._ranges: dict[fx.Node, Range] = {}
        #: The mean products of the features under each kernel that needs them.
        self.moments: dict[fx.Node, Tensor] = {}
        _run(graph, on_grid(scene, grid), dict.fromkeys(readers, self._record))
        # The faint scenes are like the flat parts of a photograph, where rounding shows most.
        side = scene.shape[2] // 3
        self._patch = on_grid(scene[-3:-1, :, :side, :side], grid)
        self._answer = _run(graph, self._patch, {})

    def coding(self, readers: Iterable[fx.Node], sources: list[fx.Node]) -> Coding | None:
        """One for the results of all `sources`, or None if `readers` would not bear it.

        Where rounding costs little, it reaches beyond the scene: photographs excite the deeper
        layers more, and to cut a feature off costs far more than to round it. Elsewhere it gives
        up the scene's extremes.
        """
        coding = Coding.spanning([self._ranges[node] for node in sources])
        cost = self._cost(readers, sources, coding.step)
        headroom = float(np.clip(USUAL_COST / (cost + 1e-12), *HEADROOM))
        return Coding(coding.step * headroom, coding.zero) if cost <= MAX_COST else None

    def _cost(self, readers: Iterable[fx.Node], sources: list[fx.Node], step: Tensor) -> float:
        """How far the answer moves if `readers` get `sources` rounded to `step`."""

        def rounded(reader: fx.Node, inputs: Inputs) -> Inputs:
            pairs = zip(reader.args, inputs, strict=True)
            return [(x / step).round_().mul_(step) if node in sources else x for node, x in pairs]

        answer = _run(self._graph, self._patch, dict.fromkeys(readers, rounded))
        return grey_levels(answer - self._answer)

    def _record(self, reader: fx.Node, inputs: Inputs) -> Inputs:
        for source, features in zip(reader.all_input_nodes, inputs, strict=False):
            if source not in self._ranges:
                values = features.float().movedim(1, -1).flatten(0, 2)
                self._ranges[source] = values.amin(0), values.amax(0)
        f, features = filters(self._graph)[reader], inputs[0].float()
        if _needs_moments(f.weight.flatten(1)):
            apart = max(round((features[:, 0].numel() / SAMPLES) ** 0.5), 1)
            patches = F.unfold(features, f.weight.shape[2:], f.dilation, f.padding, apart)
            samples = patches.transpose(0, 1).flatten(1)
            self.moments[reader] = samples @ samples.T / samples.shape[1]
        return inputs


def _needs_moments(weight: Tensor) -> bool:
    peaks = weight.abs().amax(1) / weight.square().mean(1).sqrt()
    return weight.shape[1] <= FEW_TAPS or bool(peaks.nanmedian() > LARGE_TAP)


def _run(
    graph: fx.GraphModule, batch: Tensor, hooks: dict[fx.Node, Callable[[fx.Node, Inputs], Inputs]]
) -> Tensor:
    """`graph(batch)`, where each hook may replace the inputs of its node."""

    class Hooked(fx.Interpreter):
        def fetch_args_kwargs_from_env(self, n: fx.Node) -> Any:
            args, kwargs = super().fetch_args_kwargs_from_env(n)
            return tuple(hooks[n](n, args)) if n in hooks else args, kwargs

    return Hooked(graph).run(batch.clone())


def calibration_scene(channels: int, cell: int) -> Tensor:
    """Textures, and noisy discs whose edges are like a photograph's, from harsh to faint.

    It is seeded, and no user's image is involved, so one image never affects the next. `cell` is
    the side, in pixels, of a cell of the network's first features.
    """
    random, side = np.random.default_rng(0), SIDE * cell
    scenes = [_discs(random, channels, side, contrast) for contrast in np.geomspace(1.2, 0.1, 12)]
    sharp = torch.from_numpy(np.stack(scenes)).float()
    soft = F.avg_pool2d(sharp, 3, stride=1, padding=1, count_include_pad=False)
    clean = sharp.lerp(soft, torch.from_numpy(random.random((len(sharp), 1, 1, 1), np.float32)))
    generator = torch.Generator().manual_seed(0)
    noisy = Correlated(strength=(1.5, 20.0))(clean, generator)
    noisy[3::4] = Gaussian(sigma=(15.0, 50.0))(clean[3::4], generator)
    textures = [_texture(generator, channels, side, grain) for grain in (1, 2, 4, 8)]
    return torch.cat([*textures, noisy])


def _texture(generator: torch.Generator, channels: int, side: int, grain: int) -> Tensor:
    """Detail everywhere, as in foliage. It grows harsher to the right, and more coloured below."""
    shape = 1, 1 + channels, side // grain + 1, side // grain + 1
    field = F.interpolate(torch.randn(shape, generator=generator), (side, side), mode="bicubic")
    ramp = torch.linspace(0, 1, side)
    return (0.5 + 0.3 * ramp * (field[:, :1] + 0.5 * ramp[:, None] * field[:, 1:])).clamp(0, 1)


def _discs(random: np.random.Generator, channels: int, side: int, contrast: float) -> np.ndarray:
    down, across = np.ogrid[:side, :side]
    ground = random.uniform(0.4, 0.6) + (1 - min(contrast, 1)) * random.uniform(-0.4, 0.4, channels)
    scene = np.zeros((side, side, channels)) + ground
    for radius in np.geomspace(side / 2, 1, DISCS * side // SIDE):
        y, x = random.uniform(0, side, 2)
        shade = random.uniform(-0.5, 0.5) + random.normal(0, 0.15, channels)
        scene[(down - y) ** 2 + (across - x) ** 2 < radius**2] = ground + contrast * shade
    return scene.clip(0, 1).transpose(2, 0, 1)
