"""Which files are frames of one still scene."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from aurora.base.errors import AuroraError
from aurora.data.catalogue import Found
from aurora.data.pages import stack_of
from aurora.images.codec import open_image
from aurora.sources.split_folders import find_sides, scene_of

LAST_NUMBER = re.compile(r"\d+(?=\D*$)")


def as_frames(files: list[Found], pattern: str | None, stacks: bool) -> list[Found]:
    """Gather each scene's files under the name of the first. With `stacks`, a stack is a scene.

    They lie in one subfolder, or outside any, have names that differ only in their last number.
    A `pattern` tells them apart in place of either rule.
    """
    files = sorted(files, key=lambda file: _in_counting_order(file.name))
    takes: dict[Hashable, list[Found]] = defaultdict(list)
    for file, (_, above, below) in zip(files, find_sides([f.name for f in files]), strict=True):
        if stacks and _is_stack(file.path):
            takes[file.path].append(file)
        elif pattern:
            takes[file.path.parent, scene_of(above, below, pattern) or file.name].append(file)
        else:
            takes[file.path.parent, "" if "/" in below else LAST_NUMBER.sub("", below)].append(file)
    return [
        replace(take[0], noisy=None, frames=tuple(file.path for file in take))
        for take in takes.values()
    ]


def _in_counting_order(name: str) -> list[str | int]:
    """So that frame 10 follows frame 9."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", name))]


def _is_stack(path: Path) -> bool:
    try:
        with open_image(path) as file:
            return len(stack_of(file)) > 1
    except AuroraError:  # It is named with the other damaged files, when all are opened.
        return False
