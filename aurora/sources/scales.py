"""Choosing black and white for each picture of a source."""

from collections import Counter

import numpy as np

from aurora.images.pixels import white
from aurora.images.ranges import ValueRange
from aurora.images.scaling import Scaling
from aurora.sources.comparing import shared_range
from aurora.sources.pictures import Picture


def choose_ranges(source: list[Picture]) -> None:
    """As inference will find them from the noisy file, and alike for all files of a picture."""
    # The named sets have 8 bits.
    if not (source and (folders := source[0].source.folders)):
        return
    fixed = ValueRange.of(folders.range) if folders.range else None
    # A picture of sky among photographs is flat, not dim; nor is one that is meant to be dark.
    may_be_flat = not folders.noisy or bool({"exposure", "depth"} & {*folders.meant})
    filled = _filled_types(source) if folders.clean and may_be_flat and not fixed else set()
    by_type = False
    for picture in source:
        first, last = picture.facts[0], picture.facts[-1]
        if first.dtype in filled and all(facts.fits_16_bits for facts in picture.facts):
            by_type |= bool(folders.noisy) and not last.fills_its_type
        else:
            _scale(picture, fixed)
    types = {picture.facts[-1].dtype for picture in source}
    scaling = Scaling(
        fixed,
        dtype=types.pop() if fixed and len(types) == 1 else None,
        rgb=all(picture.facts[-1].rgb or picture.facts[-1].channels != 3 for picture in source),
        by_type=by_type,
    )
    for picture in source:
        picture.scaling = scaling


def _filled_types(source: list[Picture]) -> set[str]:
    """The types whose whole range most of the clean files use."""
    votes = Counter((picture.facts[0].dtype, picture.facts[0].fills_its_type) for picture in source)
    return {dtype for dtype, _ in votes if votes[dtype, True] > votes[dtype, False]}


def _scale(picture: Picture, fixed: ValueRange | None) -> None:
    first, last = picture.facts[0], picture.facts[-1]
    if picture.found.frames:
        ranges = {"frames": fixed or shared_range(picture.facts)}
    else:
        ranges = dict.fromkeys(picture.found.paths, own := fixed or last.range)
        if not picture.same_numbers:
            shares = np.divide([own.low, own.high], white(last.dtype))
            ranges["clean"] = ValueRange(*shares * white(first.dtype))
    is_plain = all(facts.fits_16_bits for facts in picture.facts) and all(
        levels == ValueRange.of_type(facts.dtype)
        for levels, facts in zip(ranges.values(), picture.facts, strict=False)
    )
    picture.ranges = {} if is_plain else ranges
