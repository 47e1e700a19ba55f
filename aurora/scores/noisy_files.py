"""Reading a folder of noisy pictures that have no references, for scoring by agreement."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from aurora.base.errors import AuroraError
from aurora.data.pages import read_pages, stack_of
from aurora.images.codec import open_image
from aurora.images.folders import name_within
from aurora.images.ranges import ValueRange
from aurora.images.scaling import Scaling
from aurora.scores.examples import scenes_by_name
from aurora.scores.pair_pages import page_name
from aurora.scores.unreferenced import Picture


def read_noisy(
    folder: Path, paths: list[Path], scaling: Scaling, on_problem: Callable[[str], None]
) -> Iterator[tuple[Path, Picture]]:
    """Every page that can be scored, with its noise measured, and its file."""
    names = {path: name_within(folder, path) for path in paths}
    scenes = scenes_by_name(list(names.values()))
    for path, name in names.items():
        try:
            value_range, count, rgb, is_photograph = _survey(path, scaling)
            for number, page in enumerate(read_pages(path)):
                view = {"noisy": value_range.to_unit(page)}
                title = page_name(name, number, count)
                picture = Picture.of(title, scenes[name], view, rgb, path.name)
                yield path, replace(picture, is_photograph=is_photograph)
        except AuroraError as error:
            on_problem(str(error) if str(path) in str(error) else f"{path}: {error}")


def _survey(path: Path, scaling: Scaling) -> tuple[ValueRange, int, bool, bool]:
    """Its range, how many pages it has, and whether they are in colour and photographs."""
    with open_image(path) as file:
        layout, places = file.layouts[0], stack_of(file)
        found = scaling.range_of(map(file.read, places), layout.dtype, file.stated, layout.rgb)
        return found, len(places), layout.rgb, file.is_photograph(file.pages[0])
