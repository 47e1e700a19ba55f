"""The optimiser and its schedule, over parameters that lie in one buffer."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from aurora.training.basis import CosineBasis
from aurora.training.config import OptimizerSettings, TrainSettings
from aurora.training.gpf import GPF


class FlatOptimizer:
    """The configured optimiser, in a form whose step can be recorded and replayed.

    A recording would hold the learning rate fixed. But every optimiser here moves the weights in
    proportion to that rate, so it steps a buffer of zeros at the full rate, and the schedule is a
    tensor that scales the result. No tensor that outlives a step is ever replaced.
    """

    def __init__(self, groups: list[dict[str, Any]], settings: OptimizerSettings) -> None:
        parameters = [parameter for group in groups for parameter in group["params"]]
        self.weights = flatten(parameters)
        assert self.weights.grad is not None
        self.gradient = self.weights.grad
        self._update = torch.zeros_like(self.weights)
        self._basis = CosineBasis(self.weights, parameters if settings.basis == "cosine" else [])

        sizes = [sum(parameter.numel() for parameter in group["params"]) for group in groups]
        updates = self._update.split(sizes)
        self._optimizer = build_optimizer(
            [group | {"params": [update]} for group, update in zip(groups, updates, strict=True)],
            settings,
        )
        #: Weights, their gradient, and the share of the one to add to the other.
        self._penalties: list[tuple[Tensor, Tensor, float]] = []
        #: The same for AdamW, whose decay passes the optimiser by.
        self._decays: list[tuple[Tensor, Tensor, float]] = []
        parts = self.weights.split(sizes), self.gradient.split(sizes), updates
        for group, weights, gradient, update in zip(
            self._optimizer.param_groups, *parts, strict=True
        ):
            update.grad = gradient
            # The optimiser sees no weights, so it cannot decay them.
            decay, group["weight_decay"] = group["weight_decay"], 0
            if decay and settings.name == "adamw":
                self._decays.append((weights, update, -group["lr"] * decay))
            elif decay:
                self._penalties.append((weights, gradient, decay))
        #: The optimiser's memory, by its names in a checkpoint.
        self.moments = self._make_moments()

    @torch.no_grad()
    def step(self, share_of_rate: Tensor) -> None:
        """Spoils `gradient`."""
        for weights, gradient, share in self._penalties:
            gradient.add_(weights, alpha=share)
        self._basis.to_coefficients(self.gradient)
        self._update.zero_()
        self._optimizer.step()
        self._basis.to_taps(self._update)
        for weights, update, share in self._decays:
            update.add_(weights, alpha=share)
        self.weights.addcmul_(self._update, share_of_rate)

    def _make_moments(self) -> dict[str, Tensor]:
        """Optimisers make them in their first step, and they all start from zero."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            self._optimizer.step()
        return {
            f"{group}.{name}": moment.zero_()
            for group, moments in self._optimizer.state_dict()["state"].items()
            for name, moment in moments.items()
        }


def flatten(parameters: list[nn.Parameter]) -> Tensor:
    """Move parameters and their gradients into one buffer each, keeping their strides.

    An element-wise update of the returned tensor then updates them all in one call.
    """
    flat = parameters[0].new_empty(sum(parameter.numel() for parameter in parameters))
    flat.grad = torch.zeros_like(flat)
    offset = 0
    for parameter in parameters:
        layout = parameter.shape, parameter.stride(), offset
        parameter.data = flat.as_strided(*layout).copy_(parameter.detach())
        parameter.grad = flat.grad.as_strided(*layout)
        offset += parameter.numel()
    return flat


def build_optimizer(
    groups: list[dict[str, Any]], settings: OptimizerSettings
) -> torch.optim.Optimizer:
    shared: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    # On a GPU, Adam must count its steps there, or a recording would hold the count fixed.
    adam = {"betas": (settings.momentum, 0.999), "capturable": groups[0]["params"][0].is_cuda}
    match settings.name:
        case "sgd":
            return torch.optim.SGD(groups, momentum=settings.momentum, **shared)
        case "adam":
            return torch.optim.Adam(groups, **adam, **shared)
        case "adamw":
            return torch.optim.AdamW(groups, **adam, **shared)
    return GPF(
        groups,
        alpha=settings.alpha,
        beta=settings.beta,
        momentum=settings.momentum,
        projection=settings.projection,
        placement=settings.placement,
        **shared,
    )


def rate_factor(settings: TrainSettings, done: int) -> float:
    """The share of the full learning rate for the step that follows `done` steps."""
    elapsed = done / settings.steps
    decay = {
        "cosine": (1 + math.cos(math.pi * elapsed)) / 2,
        "linear": 1 - elapsed,
        "hold": min(1, 2 * (1 - elapsed)),
        # The paper divides by ten after 30 and 60 of its 70 epochs.
        "steps": 0.1 ** ((elapsed >= 3 / 7) + (elapsed >= 6 / 7)),
    }[settings.schedule]
    return decay * min(1, (done + 1) / max(1, settings.warmup_steps))
