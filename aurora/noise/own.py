"""A noise model from the project's own code."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from aurora.base.errors import AuroraError
from aurora.base.files import seed_from
from aurora.base.own_code import OwnCode
from aurora.base.seeding import seeded
from aurora.noise.base import Noise


def noise_class(code: OwnCode) -> type[Noise]:
    """The class that `code` names, with its annotated attributes made its settings."""
    kind = code.load()
    if not (isinstance(kind, type) and issubclass(kind, Noise)):
        raise AuroraError(f"{code.reference} must be a subclass of aurora.Noise")
    for ancestor in reversed(kind.__mro__):
        if issubclass(ancestor, Noise) and "__init__" not in vars(ancestor):
            inherits_fields = "__dataclass_fields__" in vars(ancestor.__mro__[1])
            if inherits_fields:  # Otherwise it has a parent with a constructor of its own.
                dataclass(ancestor, frozen=True, kw_only=True)
    return kind


@dataclass(frozen=True, kw_only=True)
class OwnNoise(Noise):
    """Carries the code along with the noise, and holds it to what the others promise."""

    #: Before `noise`, whose class a worker cannot unpickle without it.
    code: OwnCode
    #: As the settings give them. The defaults are part of the code.
    options: dict[str, Any]
    noise: Noise = field(compare=False)

    def __post_init__(self) -> None:
        vars(self).update(kind=self.code.reference, symmetric=self.noise.symmetric)

    @property
    def task(self) -> str:
        return self.noise.task

    @property
    def enlargement(self) -> int:
        return self.noise.enlargement

    @property
    def files(self) -> dict[str, str]:
        return self.noise.files

    def settings(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.options} | ({"files": self.files} if self.files else {})

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        seed = seed_from(hashlib.sha256(generator.get_state().numpy().data).hexdigest())
        # Code that forgets `generator` draws from torch's own, which then follows the run's seed.
        with self.code.blamed(), seeded(seed, clean.device):
            noisy = self.noise(clean.clone(), generator)  # A copy: `clean += …` spoils the target.
        torch.rand((), generator=generator, device=generator.device)  # so the next seed differs
        if not isinstance(noisy, Tensor) or noisy.shape != clean.shape:
            raise AuroraError(f"{self.kind} must return a tensor of its input's shape")
        return noisy.to(clean.dtype)
