"""The processes that train together. A process with no group is a team of one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def from_process_group(cls, device: torch.device) -> Self:
        return cls(device, dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def greatest(self, *numbers: float) -> list[float]:
        """Each number's maximum over the team."""
        if self.size == 1:
            return list(numbers)
        values = torch.tensor(numbers, dtype=torch.float32, device=self.device)
        dist.all_reduce(values, dist.ReduceOp.MAX)
        return values.tolist()

    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite everybody's tensors with the leader's."""
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor, src=0)

    def leaders(self, value: Value) -> Value:
        """The leader's `value`, for everybody."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0)
        return box[0]
