"""TIFF, read a page at a time, so that a stack may be larger than memory."""

import logging
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

from aurora.images.formats import Format
from aurora.images.formats.tiff_alpha import has_default_alpha, is_measurement
from aurora.images.formats.tiff_directory import Directory, volume_reader
from aurora.images.formats.tiff_stacks import Group, check_plane_count, find_groups
from aurora.images.formats.tiff_writing import LOST_TAGS, rewrite, write
from aurora.images.metadata import Metadata, exif_bytes, exif_of_tiff
from aurora.images.page import Contents, Page
from aurora.images.ranges import Stated

__all__ = ["is_raw", "read", "write"]

#: Pairs of tags for the least and the greatest value.
LEVEL_TAGS = [(340, 341), (280, 281)]

# Its remarks on a damaged file do not name the file. Aurora's own error does.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def is_raw(path: Path) -> bool:
    """Most RAW files are TIFFs whose first page is a small preview."""
    with (
        suppress(Exception),
        TiffFile(path, is_lsm=False, is_ndpi=False, is_scanimage=False) as file,
    ):
        first = file.pages.first
        levels = [first, *(page.aspage() for page in first.pages or [])]
        sensor = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
        return first.is_dng or any(level.photometric in sensor for level in levels)
    return False  # `read` says what is wrong with it.


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    stream = resources.enter_context(path.open("rb"))
    # Each file of a set that describes one stack is taken alone.
    file = TiffFile(stream, _multifile=False, is_scanimage=False, is_mmstack=False, is_ndtiff=False)
    last_link = file.pages.next_page_offset
    if last_link is None or stream.seek(last_link) < 0 or any(stream.read(file.tiff.offsetsize)):
        raise EOFError("the last page links to one that is missing")
    groups, axes = find_groups(file)
    directories = [plane.directory for group in groups for plane in group.planes]
    tags = {tag for directory in directories for tag in LOST_TAGS if tag in directory.header.tags}
    lost = [what for tag, what in LOST_TAGS.items() if tag in tags]
    if any(len(each.header.subifds or ()) > len(each.level_sizes) for each in directories):
        lost.append("the images in its SubIFDs that are not pyramid levels")
    volume = volume_reader()
    notes = check_plane_count(file, groups) + _classify_fourth_sample(groups, volume)
    return Contents(
        [_page(group, volume) for group in groups],
        _metadata(file, stream),
        partial(rewrite, path, groups),
        _stated(file, directories),
        axes,
        depends_on_dtype=file.is_lsm or file.is_stk or file.is_micromanager,
        lost=lost,
        attached=["its OME or ImageJ metadata"] * (file.is_ome or file.is_imagej),
        notes=notes,
    )


def _classify_fourth_sample(
    groups: list[Group], volume: Callable[[Directory], np.ndarray]
) -> list[str]:
    """Set `is_multichannel` where the alpha tag is only tifffile's default. Return a note."""
    planes = [p for group in groups for p in group.planes if has_default_alpha(p.directory.header)]
    # One decision for the whole stack, from the first of three planes that is not blank.
    for plane in dict.fromkeys(planes[:1] + planes[len(planes) // 2 :][:1] + planes[-1:]):
        band = plane.directory.read(plane.layer, volume)[..., 3]
        if band.min() == band.max():
            continue
        if not is_measurement(band, plane.directory.packed_bits):
            return ["its fourth sample was read as alpha, and is not denoised"]
        for each in planes:
            each.directory.is_multichannel = True
        return ["its tags say RGBA, but its fourth sample is no mask; it was read as 4 channels"]
    return []


def _page(group: Group, volume: Callable[[Directory], np.ndarray]) -> Page:
    first, count = group.planes[0].directory, len(group.planes)
    header, alpha = first.header, first.alpha is not None
    height, width, bands = header.imagelength, header.imagewidth, first.bands * count
    if group.are_rows:
        height, width, bands = count, height, width
    is_negative = first.space == "cmyk" or header.photometric == PHOTOMETRIC.MINISWHITE
    return Page(
        width,
        height,
        bands - alpha,
        first.dtype,
        first.space,
        lambda: group.join([plane.directory.read(plane.layer, volume) for plane in group.planes]),
        alpha=alpha,
        premultiplied=alpha and EXTRASAMPLE.ASSOCALPHA in header.extrasamples,
        orientation=int(header.tags.valueof("Orientation", 1)),
        # Floats have no white to be taken from. They keep their numbers, and the tag.
        negative=is_negative and first.dtype.kind != "f",
        bits=first.packed_bits,
        is_preview=header.is_reduced,
    )


def _metadata(file: TiffFile, stream: BinaryIO) -> Metadata:
    tags, exif = file.pages.first.tags, exif_of_tiff(stream)
    if file.is_ome or file.is_imagej or file.is_shaped:
        exif.pop(270, None)  # It describes the layout of this file.
    icc, xmp = (tags.valueof(code) for code in (34675, 700))
    icc, xmp = (value if isinstance(value, bytes) else None for value in (icc, xmp))
    return Metadata.of(icc, exif_bytes(exif), xmp)


def _stated(file: TiffFile, directories: list[Directory]) -> Stated:
    first = directories[0]
    if first.is_expanded or first.header.photometric in (
        PHOTOMETRIC.MINISWHITE,
        PHOTOMETRIC.SEPARATED,
    ):
        return Stated(first.packed_bits)
    said = re.search(r'SignificantBits="(\d\d?)"', file.ome_metadata or "")
    bits = first.packed_bits or (int(said[1]) if said else None)
    for low, high in LEVEL_TAGS:
        if all(high in directory.header.tags for directory in directories):
            tags = [directory.header.tags for directory in directories]
            black = min(float(np.min(each.valueof(low, 0))) for each in tags)
            white = max(float(np.max(each.valueof(high))) for each in tags)
            # 4,095 and its like give the depth of the camera, not the brightness of the picture.
            if first.dtype.kind == "u" and black == 0 and np.log2(white + 1).is_integer():
                return Stated(int(white).bit_length() or None)
            return Stated(bits, black, white)
    return Stated(bits)
