"""Whether a network can be trained in bf16 here.

Some of torch's bf16 kernels are wrong for some shapes. On a Zen 5, the weight gradient of a
dilated convolution with 20, 24 or 40 channels is NaN, or finite and half made up. A whole backward
pass would hide that behind the layers that start at zero, so each call is tried on its own.
"""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from aurora.base.hardware import has_fast_bf16
from aurora.base.seeding import seeded
from aurora.networks import Network
from aurora.training.config import TrainSettings
from aurora.training.team import Team

#: Rounding to bf16 leaves an error of about 0.003.
MAX_ERROR = 0.05
_PRODUCTS = {
    *(functional.conv1d, functional.conv2d, functional.conv3d),
    *(functional.conv_transpose2d, functional.linear),
}

logger = logging.getLogger(__name__)


def uses_bf16(settings: TrainSettings, network: Network, batch: Tensor, team: Team) -> bool:
    """The same answer for the whole team. `network` is in eval mode, and `batch` is one pass's."""
    wanted = settings.precision == "bf16" or (
        settings.precision == "auto" and has_fast_bf16(team.device)
    )
    checker = _Checker()
    if wanted:
        autocast = torch.autocast(batch.device.type, torch.bfloat16, cache_enabled=False)
        with seeded(0, batch.device), torch.no_grad(), autocast, checker:
            network(batch.clone())
    if checker.fault:
        logger.warning("Training in fp32, since torch's bf16 is wrong here for %s", checker.fault)
    (vetoed,) = team.greatest(not wanted or bool(checker.fault))
    return not vetoed


class _Checker(TorchFunctionMode):
    """Repeats each distinct product that runs in bf16, on random numbers and in both precisions."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()
        self.fault = ""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        named = kwargs or {}
        result = func(*args, **named)
        if func in _PRODUCTS and result.dtype == torch.bfloat16 and not self.fault:
            operands = [*args, *named.values()]
            shapes = [list(x.shape) if isinstance(x, Tensor) else x for x in operands]
            call = f"{func.__name__}({str(shapes)[1:-1]})"

            def product(values: list[Any]) -> Tensor:
                rest = dict(zip(named, values[len(args) :], strict=True))
                return func(*values[: len(args)], **rest)

            if call not in self._seen and not _is_right(product, operands, result):
                self.fault = call
            self._seen.add(call)
        return result


def _is_right(product: Callable[[list[Any]], Tensor], operands: list[Any], result: Tensor) -> bool:
    """Whether the result and every gradient are in bf16 as they are in fp32."""
    *drawn, weighting = (
        torch.empty_like(x, dtype=torch.bfloat16).uniform_(-1, 1) if isinstance(x, Tensor) else x
        for x in [*operands, result]
    )

    def outcome(dtype: torch.dtype) -> list[Tensor]:
        values = [
            x.detach().to(dtype).requires_grad_() if isinstance(x, Tensor) else x for x in drawn
        ]
        with torch.enable_grad(), torch.autocast(result.device.type, enabled=False):
            output = product(values)
            tensors = [x for x in values if isinstance(x, Tensor)]
            return [output.detach(), *torch.autograd.grad(output, tensors, weighting.to(dtype))]

    pairs = zip(outcome(torch.bfloat16), outcome(torch.float32), strict=True)
    return all((rough - exact).norm() <= MAX_ERROR * exact.norm() for rough, exact in pairs)
