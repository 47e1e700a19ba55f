"""Which planes of a TIFF file make a page, by the axes that OME, ImageJ and others record."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from tifffile import TiffFile

from aurora.images.formats.tiff_directory import Directory

#: Writers may align the end of a file.
MAX_PADDING_BYTES = 15


@dataclass(frozen=True)
class Plane:
    directory: Directory
    #: Beyond 0 in a volume, and in a stack that lists its first plane alone.
    layer: int = 0


@dataclass(frozen=True)
class Group:
    """The planes of one page: its channels, or else its rows."""

    planes: list[Plane]
    #: tifffile stores an H×W×C array of other than RGB as H planes of W×C, unless told not to.
    are_rows: bool = False

    def join(self, planes: list[np.ndarray]) -> np.ndarray:
        if self.are_rows:
            return np.stack([plane[..., 0] for plane in planes])
        return np.dstack(planes) if planes[1:] else planes[0]

    def split(self, stored: np.ndarray) -> Iterator[tuple[Plane, np.ndarray]]:
        parts = stored[..., None] if self.are_rows else np.dsplit(stored, len(self.planes))
        for plane, part in zip(self.planes, parts, strict=True):
            order = plane.directory.order
            yield plane, part if order == sorted(order) else part[..., np.argsort(order)]


def find_groups(file: TiffFile) -> tuple[list[Group], dict[str, int]]:
    """The pages of the file, and the axes along which they run."""
    directories = {page.offset: Directory(page, index) for index, page in enumerate(file.pages)}
    planes = {
        offset: [Plane(directory, layer) for layer in range(directory.header.imagedepth)]
        for offset, directory in directories.items()
    }
    groups, all_axes = [], []
    for series in file.series:
        if len(series) > len(directories):
            continue  # Its description is that of a longer stack.
        offsets = [page.offset if page else -1 for page in series]
        if len(set(offsets)) < len(offsets) or not set(offsets) <= planes.keys():
            continue  # A part of it lies in other files, or was never recorded.
        own = [plane for offset in offsets for plane in planes.pop(offset)]
        first = own[0].directory
        if series.is_truncated:
            own = [Plane(first, layer) for layer in range(_layers(first, series.size))]
        new, axes = _grouped(own, series)
        groups += new
        all_axes += [] if first.header.is_reduced else [axes]
    left = [Group([plane]) for rest in planes.values() for plane in rest]
    groups = sorted(groups + left, key=lambda g: (g.planes[0].directory.index, g.planes[0].layer))
    return groups, all_axes[0] if len(all_axes) == 1 and not left else {}


def check_plane_count(file: TiffFile, groups: list[Group]) -> list[str]:
    """Raise `EOFError` if an ImageJ stack is truncated. Return a note if its count is only stale.

    Programs that export some frames often copy the description of the whole stack. Such a file
    ends with its last plane or its tags, while a truncated stack continues with unlisted pixels.
    """
    planes = [plane for group in groups for plane in group.planes]
    declared_count = (file.imagej_metadata or {}).get("images", 1)
    if declared_count <= len(planes):
        return []
    last = max((plane.directory.page for plane in planes), key=lambda page: page.dataoffsets[-1])
    pixels_end = last.dataoffsets[-1] + last.databytecounts[-1]
    tag_offsets = [tag.valueoffset for tag in last.keyframe.tags]
    are_pixels_last = max(file.pages[-1].offset, *tag_offsets) < pixels_end
    if are_pixels_last and file.filehandle.size > pixels_end + MAX_PADDING_BYTES:
        raise EOFError(f"the stack has {len(planes)} of {declared_count} planes")
    return [
        f"its ImageJ description says images={declared_count}, but the file holds {len(planes)}; "
        "it was read as an export from a longer stack"
    ]


def _layers(first: Directory, values: int) -> int:
    count = values // first.header.size
    if not first.header.is_final or first.start_of(count) > first.page.parent.filehandle.size:
        raise EOFError("the stack has fewer planes than it says")
    return count


def _grouped(planes: list[Plane], series: Any) -> tuple[list[Group], dict[str, int]]:
    first, shape, names = planes[0].directory, series.shape, series.axes
    height, width = first.header.imagelength, first.header.imagewidth
    if series.kind == "shaped" and first.bands == 1 and shape[-2:] == (height, width) and shape[2:]:
        is_narrow = names.endswith("QYX") and 1 < width <= 16 and min(shape[-3:-1]) >= 32
        if is_narrow or names[-3:] in ("YXC", "YXS"):
            rows = shape[-3]
            groups = [Group(planes[top : top + rows], True) for top in range(0, len(planes), rows)]
            return groups, _named(names[:-3], shape[:-3])
    count = next((n for n in range(len(shape) + 1) if prod(shape[:n]) == len(planes)), None)
    if count is None:
        return [Group([plane]) for plane in planes], {}
    names, order = names[:count], np.arange(len(planes)).reshape(shape[:count])
    if "C" in names and first.bands == 1:
        order, names = np.moveaxis(order, names.index("C"), -1), names.replace("C", "", 1)
    else:
        order = order[..., None]
    groups = [Group([planes[n] for n in row]) for row in order.reshape(-1, order.shape[-1])]
    return groups, _named(names, order.shape[:-1])


def _named(names: str, shape: tuple[int, ...]) -> dict[str, int]:
    """Nothing if any axis has only tifffile's letter for one that it does not know."""
    axes = {name: size for name, size in zip(names, shape, strict=True) if size > 1}
    return {} if axes.keys() & set("QI") else axes
