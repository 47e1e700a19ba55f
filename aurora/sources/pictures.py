"""The images of all sources while `fetch` works out their scenes and their splits."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from aurora.data.catalogue import Band, Entry, Found, Split
from aurora.data.channels import GREY_OR_COLOUR
from aurora.images.ranges import ValueRange
from aurora.images.scaling import Scaling
from aurora.sources.facts import Facts
from aurora.sources.folders import Folders
from aurora.sources.shares import Shares

#: SSIM's window, which a test image must hold.
MIN_TEST_SIDE = 11
#: How the notes begin that say what became of a picture.
GROUPED, MOVED = "grouped by", "moved to"
#: The reason in the note of images that were grouped because they share a region.
OVERLAP = "overlap"


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    #: None for a named data set, whose scenes and splits are listed.
    folders: Folders | None = None
    shares: Shares = field(default_factory=Shares)


@dataclass(eq=False)
class Picture:
    """An image, a pair or frames. Its scene and its split start as its source gave them."""

    source: Source
    found: Found
    scene: str
    split: Split
    #: Of each of its files, or none if any cannot be read.
    facts: list[Facts]
    problems: list[str]
    notes: list[str] = field(default_factory=list)
    #: Whether the sides of a pair count in the same numbers, and not in shares of their types.
    same_numbers: bool = True
    #: As in an `Entry`.
    ranges: dict[str, ValueRange] = field(default_factory=dict)
    scaling: Scaling = field(default_factory=Scaling)
    band: Band | None = None
    #: Its split in `splits.json`, or None if it is new.
    recorded_split: Split | None = None

    @property
    def place(self) -> tuple[str, Split | None]:
        """Its source and any side that it was put on. Each place may number its files afresh."""
        return self.source.name, None if self.found.hashed else self.found.split

    @property
    def may_group(self) -> bool:
        return not self.source.folders or self.source.folders.group

    @property
    def frames(self) -> int:
        """How many there are of each plane, or 0 if it is not frames."""
        count = len(self.found.frames)
        return self.facts[0].frames if count == 1 else count

    @property
    def planes(self) -> int:
        """How many different pictures it holds."""
        first = self.facts[0]
        return first.pages // first.frames if len(self.found.frames) == 1 else first.pages

    @property
    def details(self) -> list[str]:
        """What `aurora data` tells of it besides the notes."""
        if not self.facts:
            return []
        counts = {"pages": self.planes, "frames": self.frames}
        told = [f"{count} {what}" for what, count in counts.items() if count > 1]
        if self.facts[0].channels not in GREY_OR_COLOUR:
            told.append(f"{self.facts[0].channels} channels")
        if self.ranges:
            told.append(f"range {list(self.ranges.values())[-1]}")
        if self.band:
            told.append(f"validated on {self.band.axis} {self.band.start + 1} to {self.band.stop}")
        return told

    def check_shapes(self, patch: int) -> None:
        first, *others = zip(self.found.paths.values(), self.facts, strict=True)
        least = MIN_TEST_SIDE if self.split == "test" else patch
        frames = bool(self.found.frames)
        if mismatch := next(
            filter(None, (_mismatch(other, first, frames) for other in others)), ""
        ):
            self.problems.append(mismatch)
        elif min(first[1].height, first[1].width) < least:
            self.problems.append(
                f"{first[0]}: is too small at {first[1].size}; it needs {least} pixels each way"
            )
        elif self.frames == 1:
            self.problems.append(
                f"{first[0]}: is the only frame of its scene; put two or more in a subfolder or a "
                "stack, or remove `frames` to learn from single pictures"
            )
        if any(facts.other_pages for facts in self.facts):
            self.notes.append("with pages of another size or type, which are left out")

    def entries(self, counts_channels: bool) -> list[Entry]:
        """One, or with a band, one for each side of the split."""
        first, channels = self.facts[0], self.facts[-1].channels
        entry = Entry(
            self.source.name,
            self.found.name,
            self.scene,
            self.split,
            {column: f.file for column, f in zip(self.found.paths, self.facts, strict=True)},
            first.height,
            first.width,
            deep=any(facts.dtype != "uint8" for facts in self.facts),
            notes=self.notes,
            pages=self.planes,
            frames=self.frames,
            channels=channels if counts_channels or channels not in GREY_OR_COLOUR else None,
            ranges={column: _listed(own) for column, own in self.ranges.items()},
            scaling=self.scaling,
            band=self.band,
        )
        return [entry, replace(entry, split="validation", notes=[])] if self.band else [entry]


def _listed(levels: ValueRange) -> list[Any]:
    """As JSON gives it back."""
    return np.array([levels.low, levels.high]).tolist()


def _mismatch(one: tuple[Path, Facts], other: tuple[Path, Facts], frames: bool) -> str:
    """Why two files cannot be the sides of a pair, or two frames."""
    (path, own), (first, theirs) = one, other
    if own.size != theirs.size:
        turned = (own.width, own.height) == (theirs.height, theirs.width)
        hint = "; is one turned (rotated), perhaps by EXIF?" * turned
        return f"{path}: is {own.size}, but {first} is {theirs.size}{hint}"
    if own.pages != theirs.pages:
        return f"{path}: has {own.pages} page(s), but {first} has {theirs.pages}"
    if not own.is_comparable(theirs) or (frames and own.channels != theirs.channels):
        return f"{path}: has {own.channels} channel(s), but {first} has {theirs.channels}"
    if frames and own.dtype != theirs.dtype:
        return f"{path}: holds {own.dtype}, but {first} holds {theirs.dtype}"
    return ""
