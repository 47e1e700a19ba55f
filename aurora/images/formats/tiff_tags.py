"""The old tags of a TIFF plane, made true of its new pixels."""

import json
import re
from contextlib import suppress
from fractions import Fraction
from typing import Any

from tifftools import Datatype

from aurora.images.formats.tiff_directory import Directory
from aurora.images.formats.tiff_stacks import Plane
from aurora.images.page import Change

#: As tifftools has them.
Tags = dict[Any, dict[str, Any]]

DESCRIPTION, RESOLUTIONS, LEVELS = 270, (282, 283), (280, 281, 340, 341)
OME_TYPES = {"float32": "float", "float64": "double"}
#: GeoTIFF's pixel size, tie points and matrix.
PIXEL_SCALE, TIE_POINTS, MATRIX = 33550, 33922, 34264


def kept_tags(old: Tags, plane: Plane, change: Change) -> Tags:
    directory, scale = plane.directory, change.scale
    has_new_values = directory.is_expanded or directory.dtype in change.dtypes
    dropped = {DESCRIPTION, *(LEVELS if has_new_values else ())}
    tags = scale_tags({tag: value for tag, value in old.items() if tag not in dropped}, scale)
    # Micro-Manager writes two descriptions. tifftools has one tag a key, but writes int(key).
    descriptions = [] if plane.layer else directory.header.tags.getall(DESCRIPTION) or []
    for number, tag in enumerate(descriptions):
        text = _described(tag.value, directory, change) if isinstance(tag.value, str) else tag.value
        key = DESCRIPTION + number / len(descriptions) if number else DESCRIPTION
        tags[key] = {"datatype": Datatype.ASCII.value, "data": text}
    return tags


def scale_tags(old: Tags, scale: int) -> Tags:
    """Return the intact tags of `old`, adjusted for an image that is `scale` times as large."""
    tags = {tag: value for tag, value in old.items() if is_whole(value)}
    if scale > 1:
        for tag in tags.keys() & {*RESOLUTIONS, PIXEL_SCALE, TIE_POINTS, MATRIX}:
            tags[tag] = tags[tag] | {"data": _for_smaller_pixels(tag, tags[tag]["data"], scale)}
    return tags


def is_whole(tag: dict[str, Any]) -> bool:
    """Whether all of it lies within the file, with any directory that it leads to."""
    inner = (t for chain in tag.get("ifds", []) for part in chain for t in part["tags"].values())
    return "data" in tag and all(map(is_whole, inner))


def _for_smaller_pixels(tag: int, values: list[Any], scale: int) -> list[Any]:
    if tag == TIE_POINTS:
        return [value * scale if n % 6 < 2 else value for n, value in enumerate(values)]
    if tag in (PIXEL_SCALE, MATRIX):
        return [value / scale if n % 4 < 2 else value for n, value in enumerate(values)]
    if len(values) != 2 or not values[1]:
        return values
    density = Fraction(*values) * scale
    # Both parts must fit in 32 bits.
    density = density.limit_denominator(max(int((2**32 - 1) / (density + 1)), 1))
    return [min(density.numerator, 2**32 - 1), density.denominator]


def _described(text: str, directory: Directory, change: Change) -> str:
    scale = change.scale
    if text.rstrip().endswith("OME>"):
        text = re.sub(r"<(\w+:)?Pixels\s[^>]*>", lambda tag: _retype_pixels(tag[0], change), text)
        return re.sub(r'\b(Physical)?(Size[XY])="([^"]+)"', lambda found: _ome(found, scale), text)
    with suppress(ValueError, KeyError, TypeError):
        return _shaped(json.loads(text), directory, scale)
    return text


def _retype_pixels(tag: str, change: Change) -> str:
    """`tag` is the start tag of an OME `Pixels` element."""
    for dtypes in change.dtypes.items():
        old, new = (OME_TYPES.get(dtype.name, dtype.name) for dtype in dtypes)
        tag, count = re.subn(rf"""(?<=Type=["']){old}(?=["'])""", new, tag)
        if count:
            tag = re.sub(r"""\sSignificantBits=["']\d+["']""", "", tag)
    return tag


def _ome(found: re.Match[str], scale: int) -> str:
    if scale == 1:
        return found[0]
    physical, name, value = found.groups("")
    return f'{physical}{name}="{float(value) / scale if physical else int(value) * scale}"'


def _shaped(description: dict[str, Any], directory: Directory, scale: int) -> str:
    """tifffile's own record of the array."""
    shape, header = description["shape"], directory.header
    size = [header.imagelength, header.imagewidth]
    last = len(shape) - (header.shaped[-1] > 1)  # Samples that lie together follow X.
    top = max(n for n in range(last - 1) if shape[n : n + 2] == size)
    shape[top : top + 2] = [side * scale for side in size]
    if directory.bands > header.samplesperpixel:
        shape.append(directory.bands)
        description |= {"axes": description["axes"] + "S"} if "axes" in description else {}
    description.pop("truncated", None)
    return json.dumps(description)
