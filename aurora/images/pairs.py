"""Matching noisy images with their clean references by name."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from aurora.images.folders import find_images, name_within

NOISY_MARKERS = {"noisy", "real"}
CLEAN_MARKERS = {"clean", "gt", "mean", "groundtruth", "ground_truth", "reference"}
# A marker is a whole word of a name, so the "real" of "cereal" is none.
MARKER = re.compile(
    rf"(?:^|[-_. ])({'|'.join(sorted(NOISY_MARKERS | CLEAN_MARKERS))})(?=$|[-_. ])", re.IGNORECASE
)


@dataclass(frozen=True)
class Pair:
    #: The path within the folder, without marker and extension.
    name: str
    noisy: Path
    clean: Path


@dataclass(frozen=True)
class _File:
    path: Path
    #: The names of its folders, and its own without the extension.
    parts: tuple[str, ...]
    #: "noisy" or "clean" if the folder that it was found in says so.
    side: str | None

    @property
    def markers(self) -> Counter[str]:
        return Counter(word.lower() for part in self.parts for word in MARKER.findall(part))

    def name(self, keeping: Counter[str]) -> str:
        """Its path without markers, except for the first that match `keeping`."""
        left = keeping.copy()

        def drop(marker: re.Match[str]) -> str:
            left[marker[1].lower()] -= 1
            return marker[0] if left[marker[1].lower()] >= 0 else ""

        parts = [MARKER.sub(drop, part) for part in self.parts]
        tidied = (
            new if new == old else new.lstrip("-_. ")
            for old, new in zip(self.parts, parts, strict=True)
        )
        return "/".join(filter(None, tidied))


def find_pairs(noisy: Path, clean: Path) -> tuple[list[Pair], list[str]]:
    """The pairs in two folders, or in one given twice, and a line for each file left over."""
    pairs, left_over = pair_up(noisy, clean)
    return pairs, sorted(left_over.values())


def pair_up(noisy: Path, clean: Path) -> tuple[list[Pair], dict[Path, str]]:
    """`find_pairs`, with each line under the file that it concerns."""
    files = _list_files(noisy, clean)
    pairs: dict[str, Pair] = {}
    # Equal names go first: "room" and "clean_room" may be two scenes.
    for key in (lambda file: "/".join(file.parts), lambda file: file.name(keeping=Counter())):
        unmatched = []
        for group in _group(files, key):
            pair = _match(group)
            if pair and pair.name not in pairs:
                pairs[pair.name] = pair
            else:
                unmatched.append(group)
        files = [file for group in unmatched for file in group]
    left_over = {file.path: _explain(file, group) for group in unmatched for file in group}
    return [pairs[name] for name in sorted(pairs)], left_over


def is_marked(name: str) -> bool:
    """Whether a word in the path `name` calls it noisy or clean."""
    return bool(MARKER.search(name.replace("/", " ")))


def _list_files(noisy: Path, clean: Path) -> list[_File]:
    same = noisy.resolve() == clean.resolve()
    folders = [(noisy, None)] if same else [(noisy, "noisy"), (clean, "clean")]
    files = {}
    # If one folder lies inside the other, it comes second and claims its files.
    for folder, side in sorted(folders, key=lambda entry: len(entry[0].resolve().parts)):
        root = folder.resolve()
        for path in find_images(folder):
            name = name_within(folder, path)
            files[f"{root}/{name}{path.suffix}"] = _File(path, tuple(name.split("/")), side)
    return list(files.values())


def _group(files: Iterable[_File], key: Callable[[_File], str]) -> Iterable[list[_File]]:
    groups = defaultdict(list)
    for file in files:
        # macOS spells accented letters in another way than Linux and Windows do.
        groups[unicodedata.normalize("NFC", key(file)).casefold()].append(file)
    return groups.values()


def _match(group: list[_File]) -> Pair | None:
    if len(group) != 2:
        return None
    for noisy, clean in (group, group[::-1]):
        if _sides(noisy, clean) == {"noisy"} and _sides(clean, noisy) == {"clean"}:
            name = noisy.name(keeping=noisy.markers & clean.markers)
            return Pair(name or noisy.path.absolute().parent.name, noisy.path, clean.path)
    return None


def _sides(file: _File, other: _File) -> set[str]:
    """What its folder and its markers call `file`. A word that `other` shares says nothing."""
    own = file.markers - other.markers
    sides = {"noisy" if word in NOISY_MARKERS else "clean" for word in own}
    return sides | {file.side} if file.side else sides


def _explain(file: _File, group: list[_File]) -> str:
    others = [other for other in group if other is not file]
    if not others:
        return f"{file.path} has no partner"
    if len(others) == 1 and len(_sides(file, others[0])) > 1:
        return f"{file.path} is marked as both noisy and clean; are the folders swapped?"
    names = ", ".join(str(other.path) for other in others[:3])
    return f"{file.path} is ambiguous: it does not make one noisy/clean pair with {names}"
