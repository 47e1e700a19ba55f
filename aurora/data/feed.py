"""Batches for one worker: sources mixed by weight, with fresh noise, on the training device."""

import time
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor

from aurora.base.errors import AuroraError
from aurora.base.files import seed_from
from aurora.data.merging import group_components
from aurora.data.mix import Dataset, unit_floats
from aurora.data.reader import PatchReader

#: Batches are made in blocks of about this many pixels, which spreads the cost of each call.
BLOCK_PIXELS = {"cpu": 2**19, "cuda": 2**23}
#: The device types on which components with one kind of noise share a call. A CPU has no launch
#: cost to save, and merging there would change the random sequence of runs that are half done.
MERGING_DEVICES = {"cuda"}
LOADER_THREADS = 4


@dataclass(frozen=True)
class Batch:
    """N×C×H×W patches, on the scale where black is 0 and white is 1. They may lie beyond both."""

    noisy: Tensor
    #: The clean patch, the mean of other frames, or for want of both, the noisy patch itself.
    target: Tensor
    #: The `Reference` of each patch, which says what its target is.
    references: Tensor
    #: For each patch, the place of its ingredient in `Dataset.trained_on`.
    ingredients: Tensor
    #: The measured noise of each patch's picture, N×K, if any ingredient lacks targets.
    #: A patch that has one has zeros here.
    profiles: Tensor | None = None

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.noisy, self.target))


class Feed:
    """The batch at each step is fixed by the seed, so a run can resume at any step.

    Without `transposing`, patches are only flipped, so that a scan line stays a row.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        batch_size: int,
        patch: int,
        seed: int,
        device: torch.device,
        rank: int = 0,
        workers: int = 1,
        transposing: bool = True,
    ) -> None:
        self._dataset, self._device, self._transposing = dataset, device, transposing
        self._patch, self._seed, self._rank, self._workers = patch, seed, rank, workers
        self._parts = dataset.trained_on
        for name, part in self._parts.items():
            if not dataset.manifest.sources[part.source].train:
                raise AuroraError(
                    f"mix.{name}: the source '{part.source}' has no training patches; "
                    "lower prepare.patch, or raise prepare.scales"
                )
        #: How long training has stood still for want of patches.
        self.seconds_waited = 0.0
        #: This worker's part of the global batch.
        self.size = len(range(rank, batch_size, workers))
        patches = max(BLOCK_PIXELS[device.type] // patch**2, len(self._parts))
        self._steps_per_block = -(-patches // self.size)
        weights = [part.weight for part in self._parts.values()]
        self._counts = apportion(self._steps_per_block * self.size, weights)
        # Spread each ingredient evenly through the block, so that every batch has the same mix.
        places = np.concatenate([(np.arange(n) + 0.5) / n for n in self._counts])
        order = places.argsort(kind="stable")
        self._interleaving = torch.from_numpy(order).to(device)
        self._groups = group_components(
            list(self._parts.values()), self._counts, device, merge=device.type in MERGING_DEVICES
        )
        # `_degrade` produces its rows group by group, not component by component.
        rows = np.split(np.arange(len(order)), np.cumsum(self._counts))
        grouped = np.concatenate([rows[i] for group in self._groups for i in group.indices])
        self._group_interleaving = torch.from_numpy(grouped.argsort()[order]).to(device)
        self._labels = [
            torch.from_numpy(np.repeat(labels, self._counts)[order]).to(device)
            for labels in (list(dataset.references.values()), range(len(self._parts)))
        ]

    def batches(self, first_step: int = 0) -> Generator[Batch, None, None]:
        """Batches without end."""
        first_block, skip = divmod(first_step, self._steps_per_block)
        with ThreadPoolExecutor(LOADER_THREADS) as loaders, ThreadPoolExecutor(1) as prefetcher:
            readers = [self._reader(name, loaders) for name in self._parts]
            upcoming = prefetcher.submit(self._read, readers, first_block)
            for block in count(first_block):
                asked_at = time.perf_counter()
                patches = upcoming.result()
                self.seconds_waited += time.perf_counter() - asked_at
                upcoming = prefetcher.submit(self._read, readers, block + 1)
                profiles = self._profiles(patches)
                columns = [*self._degrade(patches, block), *self._labels, *profiles]
                yield from map(Batch, *(column.split(self.size)[skip:] for column in columns))
                skip = 0

    def _reader(self, name: str, loaders: Executor) -> PatchReader:
        return PatchReader(
            self._dataset.store,
            self._dataset.manifest.sources[self._parts[name].source].train,
            size=self._patch,
            seed=seed_from(self._seed, name),
            loaders=loaders,
            rank=self._rank,
            workers=self._workers,
            transposing=self._transposing,
        )

    def _read(self, readers: list[PatchReader], block: int) -> list[dict[str, Tensor]]:
        patches = [
            {side: torch.from_numpy(p) for side, p in reader.read(block * share, share).items()}
            for reader, share in zip(readers, self._counts, strict=True)
        ]
        if self._device.type != "cuda":
            return patches
        # A new thread starts on GPU 0, whichever GPU this worker was given.
        with torch.cuda.device(self._device):
            return [{side: p.pin_memory() for side, p in part.items()} for part in patches]

    def _degrade(self, block: list[dict[str, Tensor]], index: int) -> list[Tensor]:
        generator = torch.Generator(self._device)
        generator.manual_seed(seed_from(self._seed, self._rank, index))
        pairs = []
        for group in self._groups:
            patches = self._copy_to_device([block[member] for member in group.indices])
            if group.component.noise:
                patches = {"clean": _shuffle_colours(patches["clean"], generator)}
            pairs.append(group.component.pair(patches, generator))
        return [
            torch.cat(side)[self._group_interleaving].contiguous(memory_format=torch.channels_last)
            for side in zip(*pairs, strict=True)
        ]

    def _copy_to_device(self, members: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        """Concatenate the image columns that all `members` have, as floats on the device."""
        columns = set.intersection(*map(set, members)) - {"profile"}
        return {
            column: torch.cat(
                [unit_floats(part[column].to(self._device, non_blocking=True)) for part in members]
            )
            for column in columns
        }

    def _profiles(self, block: list[dict[str, Tensor]]) -> list[Tensor]:
        """One column, or none if no ingredient has any."""
        if not (measured := [part["profile"] for part in block if "profile" in part]):
            return []
        parts = [
            part["profile"].to(self._device, non_blocking=True)
            if "profile" in part
            else torch.zeros(share, measured[0].shape[1], device=self._device)
            for part, share in zip(block, self._counts, strict=True)
        ]
        return [torch.cat(parts)[self._interleaving]]


def apportion(total: int, weights: list[float]) -> list[int]:
    """Whole shares of `total`, in proportion to `weights`, none of them zero."""
    exact = np.multiply(weights, total / sum(weights))
    shares = np.maximum(1, exact.astype(int))
    while (spare := total - shares.sum()) > 0:
        shares[np.argmax(exact - shares)] += 1
    for _ in range(-spare):
        shares[np.argmax(shares)] -= 1
    return shares.tolist()


def _shuffle_colours(patches: Tensor, generator: torch.Generator) -> Tensor:
    """A few photographs show few hues; permuting their channels shows the network more."""
    keys = torch.rand(patches.shape[:2], generator=generator, device=patches.device)
    rows = torch.arange(len(patches), device=patches.device)[:, None]
    return patches[rows, keys.argsort(dim=1)]
