"""Rebuilding a level of an OME-Zarr pyramid, reduced along Z or T in the way that the input's was.

The `type` attribute of a pyramid is optional free text, so the method is inferred from the pixels.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import product
from math import ceil, prod
from typing import Any

import numpy as np

from aurora.images.pixels import as_type
from aurora.images.resizing import resized

Index = tuple[int, ...]
#: Reduces the planes of an array at some indices to one plane.
Reduction = Callable[[Any, list[Index]], np.ndarray]

#: The number of planes on which the reductions are compared.
SAMPLE_COUNT = 3


def write_level(old_parent: Any, old_level: Any, parent: Any, level: Any) -> None:
    """Fill `level` from the next larger level, `parent`. Each plane is reduced by area means."""
    reduction = _infer_reduction(old_parent, old_level)
    for index in np.ndindex(level.shape[:-2]):
        plane = reduction(parent, _get_source_indices(index, parent, level))
        level[index] = _resize_plane(plane, level)


def _infer_reduction(parent: Any, level: Any) -> Reduction:
    shape = level.shape[:-2]
    source_count = len(_get_source_indices((0,) * len(shape), parent, level))
    selections = [partial(_select_plane, offset) for offset in range(source_count)]
    if source_count == 1:
        return selections[0]
    candidates: list[Reduction] = [_compute_mean, _compute_maximum, *selections]
    errors = np.zeros(len(candidates))
    for flat_index in set(np.linspace(0, prod(shape) - 1, SAMPLE_COUNT, dtype=int)):
        index = tuple(map(int, np.unravel_index(flat_index, shape)))
        expected, sources = level[index].astype(float), _get_source_indices(index, parent, level)
        planes = (_resize_plane(candidate(parent, sources), level) for candidate in candidates)
        errors += [np.nansum(np.square(plane - expected)) for plane in planes]
    return candidates[errors.argmin()]


def _get_source_indices(index: Index, parent: Any, level: Any) -> list[Index]:
    return list(product(*map(_get_source_range, index, parent.shape, level.shape)))


def _get_source_range(index: int, parent_size: int, size: int) -> range:
    """Writers reduce by an integer factor, and either keep or drop an incomplete last group."""
    for factor in (parent_size // size, ceil(parent_size / size)):
        if factor and size in (parent_size // factor, ceil(parent_size / factor)):
            return range(index * factor, min((index + 1) * factor, parent_size))
    return range(index * parent_size // size, ceil((index + 1) * parent_size / size))


def _read_planes(array: Any, indices: Iterable[Index]) -> Iterator[np.ndarray]:
    return (array[index] for index in indices)


def _compute_mean(array: Any, indices: list[Index]) -> np.ndarray:
    return sum(_read_planes(array, indices), np.zeros(array.shape[-2:])) / len(indices)


def _compute_maximum(array: Any, indices: list[Index]) -> np.ndarray:
    return reduce(np.maximum, _read_planes(array, indices))


def _select_plane(offset: int, array: Any, indices: list[Index]) -> np.ndarray:
    return array[indices[min(offset, len(indices) - 1)]]


def _resize_plane(plane: np.ndarray, level: Any) -> np.ndarray:
    return as_type(resized(plane[..., None].astype(float), *level.shape[-2:])[..., 0], level.dtype)
