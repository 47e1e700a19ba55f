"""Trying a faster form of the step beside the plain one, without leaving a trace in the run."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from aurora.training.graphs import Work

#: Compiled code rounds in other places, and a GPU's sums may vary in their order.
MAX_DIFFERENCE = 0.1

#: The parts of a step. The team sums its gradients between them.
Form = list[Work]

logger = logging.getLogger(__name__)


class Rehearsal:
    def __init__(self, state: list[Tensor], losses_of: Callable[[Form], Tensor]) -> None:
        """`losses_of` takes a few steps, which change nothing but `state`."""
        self._state, self._losses_of = state, losses_of
        self._start = [tensor.clone() for tensor in state]

    def choose(self, name: str, build: Callable[[], Form], plain: Form, same_kernels: bool) -> Form:
        """The form that `build` makes, or `plain` with a message if it fails or disagrees.

        Without the `same_kernels` only the losses are compared, since an optimiser that takes
        steps of nearly one size makes much of a little rounding.
        """
        expected = self._outcome(plain)
        try:
            fast = build()
            pairs = list(zip(self._outcome(fast), expected, strict=True))
            for ours, theirs in pairs if same_kernels else pairs[:1]:
                if not (ours - theirs).norm() <= MAX_DIFFERENCE * theirs.norm():
                    raise RuntimeError("its results differ from the plain step's")
        except Exception as error:  # Whatever it was, the plain step has just worked.
            reason = " ".join(str(error).strip().split("\n\n")[0].split()) or type(error).__name__
            logger.warning("Training without %s, which is slower: %.300s", name, reason)
            return plain
        finally:
            self._rewind()
        return fast

    def _outcome(self, form: Form) -> list[Tensor]:
        """The losses, and how each tensor of the state has moved."""
        self._rewind()
        losses = self._losses_of(form)
        moves = zip(self._state, self._start, strict=True)
        return [losses, *(now.float() - start.float() for now, start in moves)]

    @torch.no_grad()
    def _rewind(self) -> None:
        for tensor, start in zip(self._state, self._start, strict=True):
            tensor.copy_(start)
