"""Moving as few images as possible between splits, so that each split has its fraction."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from aurora.data.catalogue import SPLITS, Split
from aurora.sources.shares import Shares

#: A split whose fraction of the images is this close to the requested one is balanced.
TOLERANCE = 0.02
#: The cost of each split being empty although it is requested, or the reverse. A deviation of the
#: whole source costs 1, so these take precedence: in the order of `SPLITS`.
EMPTY_SPLIT_COSTS = np.array([40, 20, 10])
#: Up to this many movable images, the result is optimal. More are counted in larger units.
MAX_UNIT_COUNT = 200


class SceneAssignment(NamedTuple):
    image_count: int
    split: Split
    is_movable: bool


def balance_splits(scenes: Sequence[SceneAssignment], shares: Shares) -> list[Split]:
    """Return each scene's split."""
    fractions = np.array([1 - shares.validation - shares.test, shares.validation, shares.test])
    sizes = np.array([scene.image_count for scene in scenes])
    splits = np.array([SPLITS.index(scene.split) for scene in scenes])
    movable = np.flatnonzero([scene.is_movable for scene in scenes])

    def compute_cost(assignment: np.ndarray) -> float:
        return float(_compute_imbalance(np.bincount(assignment, sizes, len(SPLITS)), fractions))

    # A further pass corrects the rounding of the previous one.
    while len(movable) and (cost := compute_cost(splits)):
        if compute_cost(improved := _move_scenes(sizes, splits, movable, fractions)) >= cost:
            break
        splits = improved
    return [SPLITS[index] for index in splits]


def _compute_imbalance(counts: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return 0 for balanced `counts`, whose last axis has the splits."""
    deviations = np.abs(counts / counts.sum(-1, keepdims=True) - fractions)
    excess = (deviations - TOLERANCE).clip(min=0)
    # The largest deviation decides, and the others break ties.
    cost = excess.max(-1) + 1e-4 * excess.sum(-1)
    return cost.round(9) + ((counts > 0) != (fractions > 0)) @ EMPTY_SPLIT_COSTS


def _move_scenes(
    sizes: np.ndarray, splits: np.ndarray, movable: np.ndarray, fractions: np.ndarray
) -> np.ndarray:
    """Solve it as a knapsack problem over the sizes of the validation and test splits."""
    unit = ceil(sizes[movable].sum() / MAX_UNIT_COUNT)
    bundles = _bundle_scenes(sizes, splits, movable, unit if len(movable) > MAX_UNIT_COUNT else 1)
    weights = [max(1, round(sizes[bundle].sum() / unit)) for bundle in bundles]
    origins = [splits[bundle[0]] for bundle in bundles]
    length, steps = sum(weights) + 1, np.array([(0, 0), (1, 0), (0, 1)])
    # The least weight that must move to reach each pair of sizes, and each bundle's split for that.
    moved, choices = np.full((length, length), np.inf, np.float32), []
    moved[0, 0] = 0
    for weight, origin in zip(weights, origins, strict=True):
        options = np.full((len(SPLITS), length, length), np.inf, np.float32)
        for split in np.flatnonzero(fractions):
            row, column = steps[split] * weight
            reachable = moved[: length - row, : length - column]
            options[split, row:, column:] = reachable + weight * (split != origin)
        moved = options.min(0)
        choices.append(options.argmin(0).astype(np.uint8))

    states = np.argwhere(np.isfinite(moved))
    changes = (states - np.bincount(origins, weights, len(SPLITS))[1:]) * unit
    counts = np.bincount(splits, sizes, len(SPLITS)) + np.c_[-changes.sum(1), changes]
    imbalance = _compute_imbalance(counts, fractions)
    state, result = states[np.lexsort([moved[*states.T], imbalance])[0]], splits.copy()
    for bundle, weight, choice in reversed(list(zip(bundles, weights, choices, strict=True))):
        result[bundle] = choice[*state]
        state = state - steps[choice[*state]] * weight
    return result


def _bundle_scenes(
    sizes: np.ndarray, splits: np.ndarray, movable: np.ndarray, unit: int
) -> list[list[int]]:
    """Gather small scenes of one split into bundles of at least `unit` images."""
    bundles: list[list[int]] = []
    bundle_size = unit
    for index in movable[np.lexsort([sizes[movable], splits[movable]])].tolist():
        if max(bundle_size, sizes[index]) >= unit or splits[index] != splits[bundles[-1][0]]:
            bundles.append([])
            bundle_size = 0
        bundles[-1].append(index)
        bundle_size += sizes[index]
    return bundles
