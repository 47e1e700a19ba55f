"""OME-Zarr, versions 0.1 to 0.5: a folder that holds an image, or a plate or a series of them."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from aurora.base.errors import AuroraError
from aurora.images.folders import files_of
from aurora.images.formats import Format
from aurora.images.formats.zarr_levels import write_level
from aurora.images.page import Change, Contents, Page, check_size

try:
    import zarr
except ImportError as error:
    raise AuroraError("it is OME-Zarr, which needs the extra: pip install '.[zarr]'") from error

#: Planes that share their chunks are read together, up to this many bytes.
SLAB_BYTES = 256_000_000
MAX_PAGES = 1_000_000


@dataclass(frozen=True)
class _Image:
    group: zarr.Group
    #: From the largest down.
    levels: list[Any]
    #: The names of the axes before Y and X.
    axes: list[str]

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.levels[0].shape[:-2], strict=True))

    def places(self) -> Iterator[tuple[Any, ...]]:
        """For each page, its index into the leading axes."""
        for place in np.ndindex(*(1 if axis == "C" else n for axis, n in self.sizes.items())):
            yield tuple(
                None if axis == "C" else at for axis, at in zip(self.axes, place, strict=True)
            )


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    if not any((path / name).is_file() for name in ("zarr.json", ".zgroup")):
        raise AuroraError("it is not an OME-Zarr group; save it as OME-Zarr or OME-TIFF")
    images = list(_images(zarr.open_group(path, mode="r", use_consolidated=False)))
    if not images:
        raise AuroraError("it is Zarr without OME's multiscales; save it as OME-Zarr or OME-TIFF")

    @lru_cache(maxsize=1)
    def slab(number: int, spans: tuple[tuple[int, int], ...]) -> np.ndarray:
        return images[number].levels[0][tuple(slice(*span) for span in spans)]

    def decode(number: int, place: tuple[Any, ...]) -> np.ndarray:
        array = images[number].levels[0]
        spans = _slab_around(place, array)
        within = (
            slice(None) if at is None else at - s[0] for at, s in zip(place, spans, strict=True)
        )
        planes = slab(number, spans)[*within].reshape(-1, *array.shape[-2:])
        return planes.transpose(1, 2, 0).astype(array.dtype.name, order="C")

    pages: list[Page] = []
    for number, image in enumerate(images):
        *_, height, width = (array := image.levels[0]).shape
        channels, dtype = image.sizes.get("C", 1), np.dtype(array.dtype.name)
        check_size(width, height, channels)
        if dtype.kind not in "uif":
            raise AuroraError(f"its values are {dtype}; save them as integers or floats")
        if len(pages) + prod(array.shape[:-2]) // channels > MAX_PAGES:
            raise AuroraError(f"it has more than {MAX_PAGES:,} pages; cut it into parts")
        pages += [
            Page(width, height, channels, dtype, "grey", partial(decode, number, place))
            for place in image.places()
        ]
    axes = {axis: size for axis, size in images[0].sizes.items() if axis != "C" and size > 1}
    return Contents(
        pages,
        rewrite=partial(_rewrite, path, images),
        axes={} if images[1:] else axes,
        attached=["its OME metadata and labels"],
    )


def _multiscales(attributes: Any) -> list[dict[str, Any]]:
    return attributes.get("ome", attributes).get("multiscales", [])


def _images(group: zarr.Group) -> Iterator[_Image]:
    """An image's own groups hold labels, which are only copied."""
    if not (found := _multiscales(group.attrs)):
        for _, inner in sorted(group.groups(), key=lambda member: member[0]):
            yield from _images(inner)
        return
    axes = [
        axis if isinstance(axis, dict) else {"name": axis} for axis in found[0].get("axes", "tczyx")
    ]
    names = ["C" if axis.get("type") == "channel" else axis["name"].upper() for axis in axes]
    if "C" in names[-2:]:
        raise AuroraError("its channel axis comes after Y; save it in the order TCZYX")
    yield _Image(group, [group[level["path"]] for level in found[0]["datasets"]], names[:-2])


def _slab_around(place: tuple[Any, ...], array: Any) -> tuple[tuple[int, int], ...]:
    """A chunk that spans several pages would otherwise be decoded for each of them."""
    channels = prod(size for at, size in zip(place, array.shape, strict=False) if at is None)
    room = SLAB_BYTES // (prod(array.shape[-2:]) * channels * array.dtype.itemsize)
    spans = []
    for at, size, chunk in reversed(list(zip(place, array.shape, array.chunks, strict=False))):
        depth = max(min(chunk, room), 1)
        spans.append((0, size) if at is None else (at - at % depth, at - at % depth + depth))
        room = room if at is None else room // size
    return tuple(reversed(spans))


def _rewrite(
    source: Path, images: list[_Image], pages: Iterator[np.ndarray], target: Path, change: Change
) -> None:
    arrays = {source / level.path for image in images for level in image.levels}
    for path in files_of(source):
        if arrays.isdisjoint(path.parents):
            (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    for image in images:
        group = zarr.open_group(target, path=image.group.path, mode="r+", use_consolidated=False)
        if change.scale > 1:
            group.attrs.put(_with_smaller_pixels(group.attrs.asdict(), change.scale))
        levels = [_array_like(level, target, change) for level in image.levels]
        for place in image.places():
            planes = next(pages).transpose(2, 0, 1)
            index = tuple(slice(None) if at is None else at for at in place)
            levels[0][index] = planes if None in place else planes[0]
        for old_pair, new_pair in zip(pairwise(image.levels), pairwise(levels), strict=True):
            write_level(*old_pair, *new_pair)
    root = zarr.open_group(source, mode="r")
    if root.metadata.consolidated_metadata:
        zarr.consolidate_metadata(target)


def _with_smaller_pixels(attributes: dict[str, Any], scale: int) -> dict[str, Any]:
    attributes = deepcopy(attributes)
    for level in _multiscales(attributes)[0]["datasets"]:
        for step in level.get("coordinateTransformations", []):
            if "scale" in step:
                step["scale"][-2:] = [size / scale for size in step["scale"][-2:]]
    return attributes


def _array_like(old: Any, target: Path, change: Change) -> Any:
    """Its chunks are one plane deep, so that each is written once."""
    flat, version = (1,) * (old.ndim - 2), old.metadata.zarr_format
    scale, dtype = change.scale, change.dtypes.get(np.dtype(old.dtype.name), old.dtype)
    separator = old.metadata.dimension_separator if version == 2 else None
    return zarr.create_array(
        target,
        name=old.path,
        shape=(*old.shape[:-2], *(side * scale for side in old.shape[-2:])),
        dtype=dtype,
        chunks=flat + old.chunks[-2:],
        shards=old.shards and flat + old.shards[-2:],
        compressors=old.compressors,
        fill_value=old.fill_value if dtype == old.dtype else 0,
        attributes=old.attrs.asdict(),
        zarr_format=version,
        dimension_names=getattr(old.metadata, "dimension_names", None),
        chunk_key_encoding={"name": "v2", "separator": separator} if separator else None,
    )
