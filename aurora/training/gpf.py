"""SGD with a gradient projection function (Liu et al., "Activated Gradients", 2021)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from aurora.base.errors import suggest


def _arctan(values: Tensor, beta: float) -> Tensor:
    if values.is_cpu:  # where atan2 takes half the time of atan, and saves the product
        return torch.atan2(values, torch.tensor(1 / beta, dtype=torch.float64))
    return (values * beta).atan_()


def _tanh(values: Tensor, beta: float) -> Tensor:
    return (values * beta).tanh_()


def _log(values: Tensor, beta: float) -> Tensor:
    return values.abs().mul_(beta).log1p_().mul_(values.sign())


#: P without alpha, which is applied along with the next addition.
PROJECTIONS = {"arctan": _arctan, "tanh": _tanh, "log": _log}
PLACEMENTS = ("velocity", "gradient")


class GPF(Optimizer):
    """Momentum SGD whose step passes through P(x) = alpha · projection(beta · x).

    With g = gradient + weight_decay · w, each element follows

        placement="velocity":   v = momentum · v + g       w = w − lr · P(v)
        placement="gradient":   v = momentum · v + P(g)    w = w − lr · v

    P is not linear, so call `step` on the final gradient: reduced, accumulated and unscaled.
    A good `beta` is inversely proportional to the scale of the loss.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        alpha: float,
        beta: float,
        momentum: float = 0.9,
        projection: str = "arctan",
        placement: str = "velocity",
        weight_decay: float = 0.0,
    ) -> None:
        if projection not in PROJECTIONS:
            raise ValueError(f"no projection '{projection}'; {suggest(projection, PROJECTIONS)}")
        if placement not in PLACEMENTS:
            raise ValueError(f"no placement '{placement}'; {suggest(placement, PLACEMENTS)}")
        if not (lr >= 0 and alpha > 0 and beta > 0 and 0 <= momentum < 1 and weight_decay >= 0):
            raise ValueError(
                "GPF needs lr ≥ 0, alpha > 0, beta > 0, 0 ≤ momentum < 1 and weight_decay ≥ 0"
            )
        defaults = {
            "lr": lr,
            "alpha": alpha,
            "beta": beta,
            "momentum": momentum,
            "projection": projection,
            "placement": placement,
            "weight_decay": weight_decay,
        }
        super().__init__(params, defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group)
        return loss

    @torch.no_grad()
    def _update(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        project, beta = PROJECTIONS[group["projection"]], group["beta"]
        if not self.state[weight]:
            self.state[weight]["velocity"] = torch.zeros_like(weight)
        if group["weight_decay"]:
            gradient = gradient.add(weight, alpha=group["weight_decay"])

        velocity = self.state[weight]["velocity"].mul_(group["momentum"])
        if group["placement"] == "velocity":
            velocity.add_(gradient)
            weight.add_(project(velocity, beta), alpha=-group["lr"] * group["alpha"])
        else:
            velocity.add_(project(gradient, beta), alpha=group["alpha"])
            weight.add_(velocity, alpha=-group["lr"])
