"""The user's own folders, and their split by scene."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from aurora.data.catalogue import Found, Split
from aurora.images.folders import find_images, name_within
from aurora.images.pairs import is_marked, pair_up
from aurora.sources.frames import as_frames
from aurora.sources.shares import Shares
from aurora.sources.soundness import Fault
from aurora.sources.split_folders import find_sides, scene_of

#: Turns a location in the settings into a folder on this machine.
Locate = Callable[[str], Path]


@dataclass(frozen=True, kw_only=True)
class Images:
    clean: str | None = None
    #: Pictures with real noise: alone, or the versions of `clean`, which may be the same folder.
    noisy: str | None = None

    def __post_init__(self) -> None:
        if not (self.clean or self.noisy):
            raise ValueError("name a folder as `clean`, as `noisy`, or one as each")


@dataclass(frozen=True, kw_only=True)
class Folders(Images):
    #: A regular expression that finds the scene in a file's name: its first group, or all of it.
    scene: str | None = None
    validation: Images | None = None
    test: Images | None = None
    #: Whether to keep together the pictures whose names, times or looks make them one scene.
    group: bool = True
    #: What would be faults in other pairs, but is meant in these.
    meant: list[Fault] = field(default_factory=list)
    #: Whether a stack's pages, and a subfolder's other files, are frames of one still scene.
    #: With "files", a subfolder's stacks are repeats of each other, page for page.
    frames: bool | Literal["files"] = False
    #: Black and white of all its pictures, in place of each file's own.
    range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frames and self.clean:
            raise ValueError("frames stand in for clean pictures; remove `frames` or `clean`")
        if self.range and not self.range[0] < self.range[1]:
            raise ValueError(f"range must be [black, white] in order, not {list(self.range)}")
        try:
            re.compile(self.scene or "")
        except re.error as error:
            raise ValueError(f"scene is not a regular expression ({error})") from None
        held_out = [part for part in (self.validation, self.test) if part]
        if self.clean and not all(part.clean for part in held_out):
            raise ValueError("the source has `clean`, so give it for its validation and test too")
        if any(bool(part.noisy) != bool(self.noisy) for part in held_out):
            raise ValueError(
                "give `noisy` for the source, its validation and its test, or for none"
            )


def find_in_folders(
    folders: Folders, locate: Locate, shares: Shares
) -> tuple[list[Found], Shares, dict[Path, str]]:
    """The images; the shares of the sides that no folder holds; a line for each path left out."""
    parts: dict[Split | None, Images | None]
    parts = {None: folders, "validation": folders.validation, "test": folders.test}
    listed = {}
    problems: dict[Path, str] = {}
    for side, images in parts.items():
        if images:
            listed[side], unusable = _list(images, locate)
            problems |= unusable
    # A held-out folder may lie inside the main one.
    held_out = {p for side in listed if side for f in listed[side] for p in f.paths.values()}
    listed[None] = [image for image in listed[None] if image.path not in held_out]
    if folders.frames:
        for side, own in listed.items():
            if own and not own[0].clean:
                listed[side] = as_frames(own, folders.scene, stacks=folders.frames != "files")
    main = listed.pop(None)
    placed = [
        *zip(main, find_sides([image.name for image in main]), strict=True),
        *((image, (side, "", image.name)) for side in listed for image in listed[side]),
    ]
    # Without clean pictures a test set would tell little, and every scene is wanted for training.
    untested: list[Split] = [] if folders.clean else ["test"]
    shares = shares.without({*listed, *untested, *(side for _, (side, _, _) in placed)})

    found = []
    for image, (side, above, below) in placed:
        if not (scene := scene_of(above, below, folders.scene)):
            problems[image.path] = (
                f"{image.path}: the pattern '{folders.scene}' finds no scene in it"
            )
        elif folders.frames == "files" and len(image.frames) == 1:
            problems[image.path] = f"{image.path}: has no repeat; `frames: files` needs two or more"
        elif side in (None, "train"):
            found.append(replace(image, scene=scene, split=shares.split_of(scene), hashed=True))
        else:
            found.append(replace(image, scene=scene, split=side))
    return found, shares, problems


def _list(images: Images, locate: Locate) -> tuple[list[Found], dict[Path, str]]:
    """As yet without scenes and splits."""
    given = list(filter(None, (images.clean, images.noisy)))
    folder, *noisy = map(locate, given)
    if absent := {p: f"{p}: no such folder" for p in (folder, *noisy) if not p.is_dir()}:
        return [], absent
    if not (paths := find_images(folder)):
        return [], {folder: f"{given[0]}: holds no images"}
    if noisy:
        pairs, problems = pair_up(noisy[0], folder)
        return [Found(pair.name, "", "train", pair.clean, pair.noisy) for pair in pairs], problems
    names = [name_within(folder, path) for path in paths]
    if any(map(is_marked, names)) and pair_up(folder, folder)[0]:
        other = "noisy" if images.clean else "clean"
        return [], {folder: f"{given[0]}: holds noisy/clean pairs; name it as `{other}` too"}
    sides = [(path, None) if images.clean else (None, path) for path in paths]
    return [Found(name, "", "train", *own) for name, own in zip(names, sides, strict=True)], {}


def divided_scenes(found: list[Found]) -> list[str]:
    splits: dict[str, set[Split]] = {}
    for image in found:
        splits.setdefault(image.scene.casefold(), set()).add(image.split)
    return [
        f"scene '{scene}' is in {' and in '.join(sorted(sides))}; keep it on one side"
        for scene, sides in splits.items()
        if len(sides) > 1
    ]
