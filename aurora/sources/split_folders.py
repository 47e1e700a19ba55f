"""Subfolders whose names say which side of the split they hold, such as `train` and `Val`."""

import re
from collections import defaultdict

from aurora.data.catalogue import Split

WORDS: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation", "holdout"], "test"),
}
#: One of the words, alone or as in `trainset`, `val2017` and `DIV2K_valid_HR`.
NAME = re.compile(
    rf"(?P<before>.*[^a-z])?(?P<word>{'|'.join(WORDS)})s?(?:[-_ ]?(?:set|data|images|imgs))?"
    r"\d*(?P<after>[^a-z\d].*)?"
)
#: What a side's pictures may lie in without being one scene.
WRAPPERS = {"images", "imgs", "img", "data", "hr"}


def find_sides(names: list[str]) -> list[tuple[Split | None, str, str]]:
    """For each path: the side that it names if any, the folders that name it, and the rest."""
    children = defaultdict(set)
    for *folders, _ in (name.split("/") for name in names):
        for depth, folder in enumerate(folders):
            children[tuple(folders[:depth])].add(folder)
    sides = {
        (*parent, folder): side
        for parent, folders in children.items()
        for folder, side in _sides_among(folders, at_top=not parent).items()
    }

    def side_of(name: str) -> tuple[Split | None, str, str]:
        parts = name.split("/")
        for depth in range(1, len(parts)):
            if side := sides.get(tuple(parts[:depth])):
                depth += depth + 1 < len(parts) and parts[depth].lower() in WRAPPERS
                return side, "/".join(parts[:depth]) + "/", "/".join(parts[depth:])
        return None, "", name

    return list(map(side_of, names))


def _sides_among(folders: set[str], at_top: bool) -> dict[str, Split]:
    """Sides come in sets. Alone, `train` may hold pictures of a train, and `test_tube` a tube."""
    sets: dict[tuple[str, str], dict[str, Split]] = defaultdict(dict)
    for folder in folders:
        if found := NAME.fullmatch(folder.lower()):
            sets[found["before"] or "", found["after"] or ""][folder] = WORDS[found["word"]]
    sides: dict[str, Split] = {}
    for affixes, members in sets.items():
        named = set(members.values())
        plain = at_top and not any(affixes) and not re.search(r"\d", "".join(members))
        if len(named) > 1 or (plain and (named != {"train"} or len(folders) == 1)):
            sides |= members
    return sides


def scene_of(above: str, below: str, pattern: str | None) -> str | None:
    """From the part of a name below any folders, `above`, that name its side."""
    if pattern is None:
        return above + below.split("/")[0]
    match = re.search(pattern, below, re.IGNORECASE) or re.search(
        pattern, above + below, re.IGNORECASE
    )
    return match and match.group(1 if match.re.groups else 0)
