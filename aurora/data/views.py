"""What a catalogue's entry shows, scaled by its range, a page or a few frames at a time.

An array is H×W×C. It has 8 or 16 bits where the type's whole range applies. Otherwise it holds
unclipped floats, on the scale where black is 0 and white is 1.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from aurora.data.catalogue import Entry
from aurora.data.pages import read_frames, read_pages
from aurora.data.shards import Patches
from aurora.images.pixels import to_unit, with_channels
from aurora.images.ranges import ValueRange

#: A frame is trained on with the others of its run, which has at most this many. Neighbours in
#: time have drifted least, and a long recording need not be in memory.
RUN_FRAMES = 16
#: Large frames make shorter runs.
RUN_PIXELS = 64_000_000


def runs_of(entry: Entry) -> list[int]:
    """How many frames each run of a plane has: at least two."""
    longest = min(RUN_FRAMES, max(3, RUN_PIXELS // (entry.height * entry.width)))
    return list(map(len, np.array_split(range(entry.frames), -(-entry.frames // longest))))


def training_views(entry: Entry, images: Path, channels: int) -> Iterator[Patches]:
    """Each page by column, or each run of frames as "frames", F×H×W×C."""
    if not entry.frames:
        yield from _pages(entry, images, channels, entry.planes)
        return
    frames = _frames(entry, images, channels, entry.planes)
    for length in runs_of(entry) * len(entry.planes):
        yield {"frames": np.stack(list(islice(frames, length)))}


def scored_count(entry: Entry) -> int:
    return len(entry.planes) * (entry.frames or 1)


def scored_views(
    entry: Entry, images: Path, channels: int, chosen: Sequence[int] | None = None
) -> Iterator[Patches]:
    """Each page by column, or each frame as "noisy" with the "mean" of the others.

    `chosen` picks some of them, by their places in rising order.
    """
    chosen = range(scored_count(entry)) if chosen is None else chosen
    own = entry.planes
    if not entry.frames:
        yield from _pages(entry, images, channels, [own[place] for place in chosen])
        return
    wanted = {(own[place // entry.frames], place % entry.frames) for place in chosen}
    planes = sorted({plane for plane, _ in wanted})
    ahead, behind = (_frames(entry, images, channels, planes) for _ in range(2))
    for plane in planes:
        total = np.zeros((entry.height, entry.width, channels))
        for frame in islice(ahead, entry.frames):
            total += to_unit(frame)
        for number, frame in enumerate(islice(behind, entry.frames)):
            if (plane, number) in wanted:
                mean = (total - to_unit(frame)) / (entry.frames - 1)
                yield {"noisy": frame, "mean": mean.astype(np.float32)}


def _pages(entry: Entry, images: Path, channels: int, pages: Sequence[int]) -> Iterator[Patches]:
    like = images / entry.files.get("noisy", entry.file)
    files = [read_pages(images / name, pages, like) for name in entry.files.values()]
    for sides in zip(*files, strict=True):
        yield {
            column: _scaled(pixels, entry.range_of(column), channels)
            for column, pixels in zip(entry.files, sides, strict=True)
        }


def _frames(
    entry: Entry, images: Path, channels: int, planes: Sequence[int]
) -> Iterator[np.ndarray]:
    frames = read_frames([images / name for name in entry.files.values()], planes)
    return (_scaled(frame, entry.range_of("frames"), channels) for frame in frames)


def _scaled(pixels: np.ndarray, value_range: ValueRange | None, channels: int) -> np.ndarray:
    if value_range:
        pixels = value_range.to_unit(pixels)
    elif pixels.dtype.kind == "f":
        pixels = pixels.astype(np.float32, copy=False)
    return with_channels(pixels, channels)
