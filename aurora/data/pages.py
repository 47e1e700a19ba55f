"""Reading the pages of a stack and the frames of a scene, one at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from aurora.images.codec import ImageFile, open_image


def stack_of(file: ImageFile) -> list[int]:
    """The places of the pages that are like the first. Others are previews and labels."""
    return [place for place, layout in enumerate(file.layouts) if layout == file.layouts[0]]


def frame_table(file: ImageFile) -> np.ndarray:
    """The stack's pages as frames: a row for each plane, if it has a time axis and another."""
    places = np.array(stack_of(file))
    if "T" not in file.axes or len(places) != np.prod(list(file.axes.values())):
        return places[None]
    table = places.reshape(list(file.axes.values()))
    return np.moveaxis(table, list(file.axes).index("T"), -1).reshape(-1, file.axes["T"])


def read_pages(
    path: Path, pages: Sequence[int] | None = None, like: Path | None = None
) -> Iterator[np.ndarray]:
    """All pages of the stack, or those given. A linear picture takes the tone curve of `like`."""
    with open_image(path) as file:
        yield from pages_of(file, path, pages, like)


def pages_of(
    file: ImageFile, path: Path, pages: Sequence[int] | None = None, like: Path | None = None
) -> Iterator[np.ndarray]:
    """The same, if `path` is open already as `file`."""
    curve = None
    if like and like != path and file.curve:
        with open_image(like) as other:
            curve = other.curve
    places = stack_of(file)
    for page in range(len(places)) if pages is None else pages:
        yield file.read(places[page], curve)


def read_frames(paths: list[Path], planes: Sequence[int]) -> Iterator[np.ndarray]:
    """All frames of each plane in turn: the pages of one stack, or a page from each file."""
    if len(paths) == 1:
        with open_image(paths[0]) as file:
            yield from map(file.read, frame_table(file)[list(planes)].ravel().tolist())
        return
    files = [read_pages(path, planes, like=paths[0]) for path in paths]
    # Where there is one plane there may be thousands of files, so each is closed before the next.
    for frames in files if len(planes) == 1 else zip(*files, strict=True):
        yield from frames
