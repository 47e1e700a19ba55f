"""The fixed crops on which trials, checkpoints and registered versions are compared."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from aurora.base.files import seed_from
from aurora.data.mix import Dataset, unit_floats
from aurora.data.references import Reference
from aurora.data.shards import read_shard


@dataclass(frozen=True)
class Crops:
    """N×C×H×W, on the scale of a `Batch`."""

    noisy: Tensor
    #: The clean crops, or for each the mean of the scene's other frames.
    target: Tensor | None
    reference: Reference
    #: Where there is no target, the measured noise of each crop's picture, N×K.
    profiles: Tensor | None = None


def validation_crops(dataset: Dataset) -> dict[str, Crops]:
    """Those of each ingredient, whatever the training seed and device."""
    found = {}
    for name, part in sorted(dataset.mix.items()):
        shards = dataset.manifest.sources[part.source].validation
        if crops := [read_shard(dataset.store, shard.name) for shard in shards]:
            stored = {c: torch.from_numpy(np.concatenate([s[c] for s in crops])) for c in crops[0]}
            profiles = stored.pop("profile", None)
            patches = {column: unit_floats(side) for column, side in stored.items()}
            noisy, target = part.pair(patches, torch.Generator().manual_seed(seed_from(name)))
            reference = Reference.among(patches)
            known = None if reference is Reference.NONE else target
            found[name] = Crops(noisy, known, reference, profiles)
    return found
