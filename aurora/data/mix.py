"""The training data as a recipe: which sources, in what shares, with which noise."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from aurora.base.errors import AuroraError
from aurora.base.stores import Store
from aurora.data.references import Reference
from aurora.data.shards import Manifest
from aurora.data.variation import Variation
from aurora.images.pixels import FLOAT_LIMITS
from aurora.images.scaling import Scaling
from aurora.noise import Noise


@dataclass(frozen=True, kw_only=True)
class Ingredient:
    source: str
    #: Relative share of each batch. With 0 the ingredient is only validated on.
    weight: float = field(default=1.0, metadata={"ge": 0})
    #: Added to the source's clean patches. Without it, the source's real noise is used.
    noise: Noise | None = None
    #: What happens to the clean patches before the noise is added.
    vary: Variation | None = None

    def __post_init__(self) -> None:
        if self.vary and not self.noise:
            raise ValueError("vary would change the noise of real pairs; remove it, or add a noise")

    def settings(self) -> dict[str, Any]:
        noise = self.noise and self.noise.settings()
        # Left out unless it is used, so that the runs of earlier releases keep their keys.
        vary = {"vary": asdict(self.vary)} if self.vary else {}
        return {"source": self.source, "weight": self.weight, "noise": noise, **vary}

    def pair(self, patches: dict[str, Tensor], generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The noisy side and its reference; for want of any, the noisy side again."""
        if not self.noise:
            column = next(c for c in ("clean", "mean", "noisy") if c in patches)
            return patches["noisy"], patches[column]
        clean = patches["clean"].clamp(0, 1)  # Noise models know no values beyond black and white.
        varied = self.vary(clean, generator) if self.vary else clean
        noisy, target = self.noise.make_pair(varied, generator)
        return noisy.expand_as(clean), target.expand_as(clean)


@dataclass(frozen=True)
class Dataset:
    """All that a worker needs in order to find and mix its patches."""

    store: Store
    manifest: Manifest
    mix: dict[str, Ingredient]

    @property
    def trained_on(self) -> dict[str, Ingredient]:
        return {name: part for name, part in sorted(self.mix.items()) if part.weight > 0}

    @property
    def references(self) -> dict[str, Reference]:
        """What each ingredient that is trained on has for targets."""
        sources = self.manifest.sources
        return {name: sources[part.source].reference for name, part in self.trained_on.items()}

    @property
    def scaling(self) -> Scaling:
        """How inference must scale a picture. If sources disagree, each file has its own range."""
        special = {self.manifest.sources[name].scaling for name in self.sources} - {Scaling()}
        return special.pop() if len(special) == 1 else Scaling(rgb=all(s.rgb for s in special))

    @property
    def sources(self) -> list[str]:
        return sorted({part.source for part in self.trained_on.values()})

    @property
    def digest(self) -> str:
        return self.manifest.digest([part.source for part in self.mix.values()])

    @property
    def patches(self) -> int:
        """The length of an epoch."""
        return sum(s.rows for name in self.sources for s in self.manifest.sources[name].train)

    @property
    def task(self) -> str:
        return task_of(self.mix)

    @property
    def scale(self) -> int:
        return scale_of(part.noise for part in self.trained_on.values())

    @property
    def symmetric(self) -> bool:
        return all(part.noise.symmetric for part in self.trained_on.values() if part.noise)


def task_of(mix: dict[str, Ingredient]) -> str:
    """What a model trained on `mix` is for."""
    tasks = {part.noise.task if part.noise else "denoise" for part in mix.values() if part.weight}
    if "denoise" in tasks:  # Some Gaussian noise among real noise still makes a photo denoiser.
        tasks = {task for task in tasks if not task.startswith("gaussian")}
    return "-and-".join(sorted(tasks))


def scale_of(noises: Iterable[Noise | None]) -> int:
    """The one factor by which a model for all of `noises` enlarges. None stands for real pairs."""
    scale, *others = sorted({noise.enlargement if noise else 1 for noise in noises})
    if others:
        raise AuroraError(
            f"mix: one model cannot enlarge both ×{scale} and ×{others[0]}; give every "
            "ingredient, and evaluate.noise, a `downsample` of the same scale"
        )
    return scale


def unit_floats(patches: Tensor) -> Tensor:
    """As a network sees them. Floats are scaled already, and only hot pixels are cut down."""
    if patches.is_floating_point():
        return patches.clamp(*FLOAT_LIMITS)
    return patches.float().div_(torch.iinfo(patches.dtype).max)
