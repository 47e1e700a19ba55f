"""Losses, as a sum over patches. The loop divides by the global batch size."""

from collections.abc import Callable

from torch import Tensor

from aurora.base.own_code import OwnCode

#: `balanced` and `squared` have the same gradient at this error, about 36 dB.
TYPICAL_ERROR = (4 / 255) ** 2
#: Below this error, about 44 dB, a patch is as good as perfect and gains no more weight.
NEGLIGIBLE_ERROR = 4e-5
#: Errors well below this, a quarter of a grey level, count by their square in `charbonnier`.
CHARBONNIER_EPSILON = 1e-3

Loss = Callable[[Tensor, Tensor], Tensor]


def squared(output: Tensor, clean: Tensor) -> Tensor:
    """Σ error² / 2, as in the paper."""
    return (output - clean).square().sum() / 2


def balanced(output: Tensor, clean: Tensor) -> Tensor:
    """The logarithm of each patch's error: a decibel counts the same in weak and strong noise."""
    errors = (output - clean).square().mean(dim=(1, 2, 3))
    return (errors / NEGLIGIBLE_ERROR).log1p().sum() * (TYPICAL_ERROR * clean[0].numel() / 2)


def l1(output: Tensor, clean: Tensor) -> Tensor:
    """Σ |error|, scaled like `balanced`, so that the same optimiser settings suit it."""
    return (output - clean).abs().sum() * TYPICAL_ERROR**0.5


def charbonnier(output: Tensor, clean: Tensor) -> Tensor:
    """`l1` with its corner rounded: Σ √(error² + ε²)."""
    return ((output - clean).square() + CHARBONNIER_EPSILON**2).sqrt().sum() * TYPICAL_ERROR**0.5


LOSSES: dict[str, Loss] = {loss.__name__: loss for loss in (squared, balanced, l1, charbonnier)}
#: Those whose optimum is the median of the targets, and not their mean.
MEDIAN_LOSSES = ("l1", "charbonnier")


def own_loss(code: OwnCode) -> Loss:
    """A project's function, or an instance of its class."""
    with code.blamed():
        return loss() if isinstance(loss := code.load(), type) else loss
