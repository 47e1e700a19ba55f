"""The baselines: training as a competent user would write it in plain PyTorch."""

import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import islice
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch.utils.data import Dataset as TorchDataset

from aurora.base.hardware import has_fast_bf16
from aurora.data.mix import Dataset
from aurora.data.shards import read_shard
from aurora.training.config import Job, OptimizerSettings
from aurora.training.learner import initial_network

Loop = Callable[[Job, torch.device], Iterator[float | Tensor]]


class Patches(TorchDataset[Tensor]):
    """Single patches, all held in memory."""

    def __init__(self, dataset: Dataset, size: int) -> None:
        shards = dataset.manifest.sources[dataset.sources[0]].train
        stored = [read_shard(dataset.store, shard.name)["clean"] for shard in shards]
        self._patches, self._size = torch.from_numpy(np.concatenate(stored)), size

    def __len__(self) -> int:
        return len(self._patches)

    def __getitem__(self, index: int) -> Tensor:
        top, left = (random.randint(0, self._patches.shape[-1] - self._size) for _ in range(2))
        patch = self._patches[index, :, top : top + self._size, left : left + self._size]
        patch = patch.rot90(random.randrange(4), (1, 2))
        return (patch.flip(2) if random.random() < 0.5 else patch).float() / 255


def batches(dataset: Dataset, batch_size: int, size: int, workers: int = 0) -> Iterator[Tensor]:
    loader = DataLoader(
        Patches(dataset, size),
        batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        pin_memory=bool(workers),
        persistent_workers=bool(workers),
    )
    while True:
        yield from loader


class LoopGPF:
    def __init__(self, parameters: Iterable[nn.Parameter], settings: OptimizerSettings) -> None:
        self._velocities = {parameter: torch.zeros_like(parameter) for parameter in parameters}
        self.settings = settings

    @torch.no_grad()
    def step(self) -> None:
        settings = self.settings
        for parameter, velocity in self._velocities.items():
            if parameter.grad is not None:
                velocity.mul_(settings.momentum).add_(parameter.grad)
                projected = settings.alpha * torch.atan(settings.beta * velocity)
                parameter.sub_(projected, alpha=settings.lr)


def train(job: Job, device: torch.device) -> Iterator[float]:
    """The loss of each step, without end. It pays for no weight average and no cosine basis."""
    network = initial_network(job).to(device)
    optimizer = LoopGPF(network.parameters(), job.optimizer)
    for noisy, clean in _pairs(job, device):
        loss = job.loss(network(noisy), clean) / len(clean)
        network.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def train_tuned(job: Job, device: torch.device) -> Iterator[Tensor]:
    """The same with bf16, channels-last, `torch.compile`, fused Adam, and no wait for the loss."""
    torch.backends.cudnn.benchmark = True
    network: Any = initial_network(job)
    network = torch.compile(network.to(device, memory_format=torch.channels_last), dynamic=False)
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-4, fused=True)
    for noisy, clean in _pairs(job, device):
        with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device)):
            output = network(noisy.contiguous(memory_format=torch.channels_last))
        loss = job.loss(output, clean) / len(clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.detach()


def _pairs(job: Job, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Each batch gets the noise of one component of the mix, which takes the fewest kernels."""
    parts, generator = list(job.dataset.trained_on.values()), torch.Generator(device)
    weights, workers = [part.weight for part in parts], 4 if device.type == "cuda" else 0
    for clean in batches(job.dataset, job.train.batch_size, job.train.patch, workers):
        (part,) = random.choices(parts, weights)
        yield part.pair({"clean": clean.to(device, non_blocking=True)}, generator)


@contextmanager
def training_process(loop: Loop, job: Job, device: torch.device) -> Iterator[Callable[[int], None]]:
    """Yield `take(steps)`. In a process of its own, which Aurora's allocator settings miss."""
    with ProcessPoolExecutor(1, get_context("spawn"), _begin, (loop, job, device)) as pool:
        try:
            pool.submit(_take, 1)  # It starts, and compiles, while the other contenders do.
            yield lambda steps: pool.submit(_take, steps).result()
        finally:
            pool.submit(_end)


_runs: list[Iterator[float | Tensor]] = []


def _begin(loop: Loop, job: Job, device: torch.device) -> None:
    _runs.append(loop(job, device))


def _take(steps: int) -> None:
    float(list(islice(_runs[0], steps))[-1])  # which waits for the GPU


def _end() -> None:
    _runs.clear()  # which ends the DataLoader's workers
