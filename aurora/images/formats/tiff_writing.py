"""Writing TIFF, a page at a time.

Where the old pixels lie plainly in the file, the new ones take their place in a copy of it, which
keeps even metadata that only its maker understands. Otherwise tifffile codes them, and tifftools
joins them to the old tags, since tifffile cannot write EXIF.
"""

import io
import itertools
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tifftools
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffWriter

from aurora.base.errors import AuroraError
from aurora.base.partials import scratch_folder
from aurora.images.formats.tiff_directory import (
    ALPHAS,
    FEWEST_SAMPLES,
    LAYOUT_TAGS,
    SUB_IFDS,
    Directory,
)
from aurora.images.formats.tiff_stacks import Group, Plane
from aurora.images.formats.tiff_tags import Tags, is_whole, kept_tags, scale_tags
from aurora.images.metadata import DESCRIPTIVE_TAGS, SIGNATURE, Metadata
from aurora.images.page import Change, Plain, parsing
from aurora.images.resizing import resized

LOST_TAGS = {37724: "its Photoshop layers", 52545: SIGNATURE}
EXIF_TAGS = {*DESCRIPTIVE_TAGS, 0x8769, 0x8825}
PHOTOMETRICS = {
    "grey": PHOTOMETRIC.MINISBLACK,
    "rgb": PHOTOMETRIC.RGB,
    "cmyk": PHOTOMETRIC.SEPARATED,
}
#: Noise does not compress, so more effort gains next to nothing.
DEFLATE: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 2}}
#: With room for the tags, what a TIFF with 32-bit offsets can hold.
CLASSIC_BYTES = 2**32 - 2**27


@dataclass(frozen=True)
class _OutputDirectory:
    #: The index of its page in the temporary file of pixels.
    index: int
    tags: Tags
    levels: list["_OutputDirectory"] = field(default_factory=list)


def rewrite(
    source: Path, groups: list[Group], pages: Iterator[np.ndarray], target: Path, change: Change
) -> None:
    planes = (part for group in groups for part in group.split(next(pages)))
    listed = [plane for group in groups for plane in group.planes]
    file = listed[0].directory.page.parent
    is_same_layout = change.scale == 1 and not change.dtypes
    if is_same_layout and all(_lies_plainly(plane.directory) for plane in listed):
        return _replace_in_copy(source, planes, target)
    if file.is_lsm or (change.scale > 1 and any(group.are_rows for group in groups)):
        raise AuroraError("its layout cannot be kept; save it as OME-TIFF, with Fiji for one")
    # The old file stays open, since tifftools goes back to it for EXIF.
    with (
        _LoopGuard(io.FileIO(source), 8 * len(listed) + 16) as stream,
        scratch_folder(target.parent) as folder,
    ):
        with parsing():
            old = tifftools.read_tiff(stream)["ifds"]
            indices = itertools.count()
            outputs = [
                _plan_directory(old[plane.directory.index]["tags"], plane, change, indices)
                for plane in listed
            ]
        with TiffWriter(folder / "pixels", bigtiff=True, byteorder=file.byteorder) as writer:
            for plane, stored in planes:
                coding = _coding_like(plane.directory, stored.dtype)
                _write_plane(writer, stored, **coding)
                for height, width in plane.directory.level_sizes.values():
                    level = resized(stored, height * change.scale, width * change.scale)
                    _write_plane(writer, level, **coding)
        order = sorted(
            range(len(listed)), key=lambda n: (listed[n].directory.index, listed[n].layer)
        )
        return _assemble(folder / "pixels", [outputs[n] for n in order], target, file.is_bigtiff)


def write(pages: Iterator[Plain], target: Path, metadata: Metadata, quality: None) -> None:
    described: Tags = {}
    with suppress(Exception):  # Damaged EXIF is no reason to refuse a picture.
        old = tifftools.read_tiff(_LoopGuard(io.BytesIO(metadata.exif), 32))["ifds"][0]["tags"]
        described = {tag: old[tag] for tag in EXIF_TAGS if is_whole(old.get(tag, {}))}
    with scratch_folder(target.parent) as folder:
        tags = []
        with TiffWriter(folder / "pixels", bigtiff=True) as writer:
            for page in pages:
                others = page.pixels.shape[2] - FEWEST_SAMPLES[page.space] - page.alpha
                extras = [EXTRASAMPLE.UNSPECIFIED] * others + [EXTRASAMPLE.UNASSALPHA] * page.alpha
                _write_plane(writer, page.pixels, PHOTOMETRICS[page.space], extras, **DEFLATE)
                blobs = [(34675, 7, metadata.profile(page.space == "grey")), (700, 1, metadata.xmp)]
                tags.append(described | {c: {"datatype": t, "data": b} for c, t, b in blobs if b})
        _assemble(
            folder / "pixels",
            [_OutputDirectory(*row) for row in enumerate(tags)],
            target,
            big=False,
        )


def _plan_directory(
    old: Tags, plane: Plane, change: Change, indices: Iterator[int]
) -> _OutputDirectory:
    """The plane takes the next of `indices`, and its pyramid levels take those that follow."""
    output = _OutputDirectory(next(indices), kept_tags(old, plane, change))
    for level_index in plane.directory.level_sizes:
        tags = scale_tags(old[SUB_IFDS]["ifds"][level_index][0]["tags"], change.scale)
        output.levels.append(_OutputDirectory(next(indices), tags))
    return output


def _lies_plainly(directory: Directory) -> bool:
    header = directory.header
    return (
        header.is_final
        and header.imagedepth == 1
        and not directory.is_expanded
        and directory.bits == 8 * directory.dtype.itemsize
        and sum(directory.page.databytecounts) >= header.nbytes
        and not any(tag in header.tags for tag in (*LOST_TAGS, SUB_IFDS))
    )


def _replace_in_copy(
    source: Path, planes: Iterable[tuple[Plane, np.ndarray]], target: Path
) -> None:
    shutil.copyfile(source, target)
    with target.open("r+b") as file:
        for plane, stored in planes:
            header = plane.directory.header
            values = np.moveaxis(stored, 2, 0) if header.planarconfig == 2 else stored
            file.seek(plane.directory.start_of(plane.layer))
            stored_type = stored.dtype.newbyteorder(header.parent.byteorder)
            file.write(np.ascontiguousarray(values, stored_type).data)


def _coding_like(old: Directory, dtype: np.dtype) -> dict[str, Any]:
    header = old.header
    is_kept = old.palette is None and header.photometric != PHOTOMETRIC.YCBCR
    roles = [r if r in ALPHAS else EXTRASAMPLE.UNSPECIFIED for r in header.extrasamples]
    extra_count = old.bands - FEWEST_SAMPLES[old.tagged_space]
    is_tinted = is_kept and header.photometric == PHOTOMETRIC.PALETTE and dtype == old.dtype
    packed_bits = old.packed_bits if dtype == old.dtype else None
    is_negative = header.photometric == PHOTOMETRIC.MINISWHITE
    # tifffile compresses only whole bytes.
    is_compressed = header.compression != COMPRESSION.NONE and not packed_bits
    return {
        "photometric": header.photometric
        if is_tinted or is_negative
        else PHOTOMETRICS[old.tagged_space],
        "extras": ([EXTRASAMPLE.UNSPECIFIED] * extra_count + roles)[len(roles) :],
        "planar": header.planarconfig == 2,
        "colormap": header.colormap if is_tinted else None,
        "bitspersample": packed_bits,
        "tile": (256, 256) if header.is_tiled and not packed_bits else None,
        **(DEFLATE if is_compressed else {}),
    }


def _write_plane(
    writer: TiffWriter,
    stored: np.ndarray,
    photometric: int,
    extras: list[EXTRASAMPLE],
    planar: bool = False,
    **coding: Any,
) -> None:
    count = stored.shape[2]
    has_predictor = "compression" in coding and stored.dtype.kind == "u" and stored.itemsize < 8
    writer.write(
        stored[..., 0] if count == 1 else np.moveaxis(stored, 2, 0) if planar else stored,
        photometric=photometric,
        planarconfig=None if count == 1 else "separate" if planar else "contig",
        extrasamples=extras or None,
        predictor=has_predictor,
        metadata=None,
        **coding,
    )


def _assemble(pixels: Path, outputs: list[_OutputDirectory], target: Path, big: bool) -> None:
    """Write `target` from the pages of the file `pixels` and the tags of `outputs`."""
    with pixels.open("rb") as stream, target.open("wb") as file:
        new = tifftools.read_tiff(stream)["ifds"]
        directories = [_merge_tags(output, new) for output in outputs]
        big = big or pixels.stat().st_size > CLASSIC_BYTES
        # Directories first, because ImageJ expects the pixels of a stack to lie end to end.
        tifftools.write_tiff(directories, file, bigtiff=big, ifdsFirst=True)


def _merge_tags(output: _OutputDirectory, pages: list[dict[str, Any]]) -> dict[str, Any]:
    tags = _layout(pages[output.index]["tags"]) | _others(output.tags)
    if output.levels:
        chains = [[_merge_tags(level, pages)] for level in output.levels]
        tags[SUB_IFDS] = {"datatype": tifftools.Datatype.IFD.value, "ifds": chains}
    return pages[output.index] | {"tags": tags}


def _layout(tags: Tags) -> Tags:
    return {tag: value for tag, value in tags.items() if tag in LAYOUT_TAGS}


def _others(tags: Tags) -> Tags:
    dropped = {*LAYOUT_TAGS, *LOST_TAGS, SUB_IFDS}
    return {tag: value for tag, value in tags.items() if tag not in dropped}


class _LoopGuard(io.BufferedReader):
    """tifftools follows links between directories for ever if they form a ring."""

    def __init__(self, file: Any, limit: int) -> None:
        super().__init__(file)
        self.visits: Counter[int] = Counter()
        self.limit = limit

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self.visits[offset] += 1
        if self.visits[offset] > self.limit:
            raise EOFError("its directories form a ring")
        return super().seek(offset, whence)
