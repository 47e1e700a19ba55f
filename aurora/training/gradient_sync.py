"""How the ranks of a run combine their gradients."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel

#: DDP's default bucket size. A smaller gradient gives it almost no communication to overlap.
MAX_GRAPHED_GRADIENT_BYTES = 25 * 2**20

#: Takes a module and DDP's keyword arguments, and returns the wrapped module.
PrepareModel = Callable[..., DistributedDataParallel]


class GradientSync(StrEnum):
    #: One rank, which exchanges nothing.
    NONE = "none"
    #: `DistributedDataParallel`, which overlaps its all-reduces with the backward pass.
    DDP = "ddp"
    #: One all-reduce of the flat gradient, between two CUDA graphs.
    ALL_REDUCE = "all-reduce"

    @property
    def description(self) -> str:
        return {
            self.NONE: "no exchange",
            self.DDP: "DistributedDataParallel",
            self.ALL_REDUCE: "one all-reduce between two CUDA graphs",
        }[self]


def wrap_in_ddp(network: nn.Module, prepare_model: PrepareModel) -> DistributedDataParallel:
    """Wrap a network whose parameters are already equal on all ranks, and already flattened."""
    options: dict[str, Any] = {
        "init_sync": False,
        # A custom network may skip layers. This also keeps DDP from rebuilding its buckets after
        # the first step, which would change the order of summation in a resumed run.
        "find_unused_parameters": True,
        # The gradients must remain views of the optimizer's flat buffer.
        "gradient_as_bucket_view": False,
    }
    wrapped = prepare_model(network, **options)
    # Each rank keeps its own batch-norm statistics; rank 0's are broadcast for validation.
    wrapped.broadcast_buffers = False
    return wrapped
