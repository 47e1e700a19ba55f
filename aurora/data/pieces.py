"""Dividing a catalogue into groups of pages, each small enough to be cut in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from aurora.base.files import seed_from
from aurora.data.catalogue import Entry, Split
from aurora.data.patches import PrepareSettings
from aurora.data.validation_plan import plan_validation
from aurora.data.views import runs_of, scored_count

#: Patches are shuffled across a group of images of about this size before they are written.
GROUP_PIXELS = 4_000_000


@dataclass(frozen=True)
class Piece:
    """One of an entry's views: a page, a run of frames, or a frame with the mean of the others."""

    entry: Entry
    #: Its place among those views.
    place: int
    pixels: int
    #: Which of the entry's validation crops it gives.
    crops: range = range(0)


@dataclass(frozen=True)
class Group:
    """Pieces that are cut together."""

    source: str
    split: Split
    pieces: list[Piece]
    dtype: str
    size: int
    #: How many crops each entry gives in all. With 0, its pages are covered.
    crops: int = 0


def plan_groups(catalogue: list[Entry], settings: PrepareSettings) -> Iterator[Group]:
    # In the order of a hash, so that a group holds unrelated images.
    ordered = sorted(catalogue, key=lambda entry: (entry.source, seed_from(entry.files)))
    for source, members in groupby(ordered, lambda entry: entry.source):
        entries = list(members)
        dtype = stored_type(entries)
        trained_on = (p for entry in entries if entry.split == "train" for p in _whole(entry))
        for pieces in _bounded(trained_on):
            yield Group(source, "train", pieces, dtype, settings.patch)
        if held_out := [entry for entry in entries if entry.split == "validation"]:
            held_out, size, crops = plan_validation(held_out, settings)
            for pieces in _bounded(p for entry in held_out for p in _sampled(entry, crops)):
                yield Group(source, "validation", pieces, dtype, size, crops)


def stored_type(source: list[Entry]) -> str:
    """The smallest that holds all of a source's pictures."""
    if any(entry.ranges for entry in source):
        return "float32"
    return "uint16" if any(entry.deep for entry in source) else "uint8"


def evenly_spaced(count: int, total: int) -> list[int]:
    """The middle of each of `count` equal parts of `range(total)`."""
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


def _whole(entry: Entry) -> Iterator[Piece]:
    lengths = (runs_of(entry) if entry.frames else [1]) * len(entry.planes)
    return (Piece(entry, place, entry.height * entry.width * n) for place, n in enumerate(lengths))


def _sampled(entry: Entry, crops: int) -> Iterator[Piece]:
    """Evenly spaced views, which share out the crops."""
    places = evenly_spaced(min(crops, scored_count(entry)), scored_count(entry))
    for place, own in zip(places, np.array_split(range(crops), len(places)), strict=True):
        yield Piece(entry, place, entry.height * entry.width, range(own[0], own[-1] + 1))


def _bounded(pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    pixels = 0
    for piece in pieces:
        group.append(piece)
        if (pixels := pixels + piece.pixels) >= GROUP_PIXELS:
            yield group
            group, pixels = [], 0
    if group:
        yield group
