"""Merges the components of a mix that share a kind of noise, so that one call serves them all.

A noise model launches the same kernels for any number of patches, so a mix of many small
components would otherwise leave a GPU waiting for the host.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import TypeVar

import numpy as np
import torch

from aurora.data.mix import Ingredient
from aurora.data.variation import Variation
from aurora.noise.base import Noise, PatchRanges, bounds

Transform = TypeVar("Transform", Noise, Variation)


@dataclass(frozen=True)
class ComponentGroup:
    #: The positions of its members in the mix.
    indices: list[int]
    #: Degrades the members' patches, concatenated in the order of `indices`.
    component: Ingredient


def group_components(
    components: Sequence[Ingredient], counts: Sequence[int], device: torch.device, *, merge: bool
) -> list[ComponentGroup]:
    """Group `components`, which have `counts` patches each. Without `merge`, each stays alone."""
    members: dict[Hashable, list[int]] = defaultdict(list)
    for index, component in enumerate(components):
        members[(merge and _get_merge_key(component)) or index].append(index)
    return [
        ComponentGroup(
            indices,
            _merge_components(
                [components[i] for i in indices], [counts[i] for i in indices], device
            ),
        )
        for indices in members.values()
    ]


def _get_merge_key(component: Ingredient) -> tuple[type, bool] | None:
    noise_type = type(component.noise)
    if not vars(noise_type).get("mergeable"):
        return None
    # Gray patches have one channel, so they cannot share a tensor with color patches.
    return noise_type, bool(component.vary and component.vary.grey)


def _merge_components(
    components: list[Ingredient], counts: list[int], device: torch.device
) -> Ingredient:
    if len(components) == 1:
        return components[0]
    noises = [component.noise for component in components if component.noise]
    augmentations = [component.vary or Variation() for component in components]
    return replace(
        components[0],
        noise=_merge_fields(noises, counts, device),
        vary=_merge_fields(augmentations, counts, device),
    )


def _merge_fields(
    transforms: list[Transform], counts: list[int], device: torch.device
) -> Transform:
    """Copy the first transform, with `PatchRanges` in each field in which the others differ."""
    merged = copy(transforms[0])
    for field in fields(merged):
        ranges = [bounds(getattr(transform, field.name)) for transform in transforms]
        if len(set(ranges)) > 1:
            table = torch.tensor(np.repeat(ranges, counts, axis=0), dtype=torch.float32)
            vars(merged)[field.name] = PatchRanges(*table.to(device).T[..., None, None, None])
    return merged
