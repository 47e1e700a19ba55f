"""Putting each scene on one side of the split, moving as few pictures as can be."""

import logging
from collections import Counter
from pathlib import Path

from aurora.data.catalogue import SPLITS, Split
from aurora.sources.balance import SceneAssignment, balance_splits
from aurora.sources.cache import find_related_images
from aurora.sources.pictures import MOVED, OVERLAP, Picture, Source
from aurora.sources.scenes import Scenes, find_scenes, groups
from aurora.sources.shares import scene_position
from aurora.sources.split_record import SplitRecord, get_digest

logger = logging.getLogger(__name__)


def settle(pictures: list[Picture], cache: Path, record: SplitRecord) -> list[str]:
    """Give the pictures their scenes and splits. Returns what is wrong with a source as a whole."""
    identical = _identical(pictures)
    twin_indices, overlap_indices = find_related_images(pictures, cache)
    twins = [[pictures[index] for index in pair] for pair in twin_indices]
    twins = [pair for pair in twins if all(picture.may_group for picture in pair)]
    _refuse_copies(identical, "the same image as", "remove one of them")
    _refuse_copies(twins, "nearly the same image as", "remove one, or set `group: false`")
    scenes = find_scenes(pictures, identical + twins)
    overlaps = [[pictures[index] for index in group] for group in overlap_indices]
    overlaps = [group for group in overlaps if any(picture.source.folders for picture in group)]
    if record.is_legacy:
        _assign_legacy_splits(pictures, scenes.all())
        record.legacy_overlaps = {get_digest(picture) for group in overlaps for picture in group}
        record.update(pictures)
    record.restore_splits(pictures)
    _join_overlaps(scenes, overlaps, record)
    _assign_splits(scenes.all(), record)
    problems = []
    for members in groups(pictures, lambda picture: picture.source):
        _tell_scenes_apart(members)
        problems += _mostly_held_out(members)
    return problems


def _join_overlaps(scenes: Scenes, overlaps: list[list[Picture]], record: SplitRecord) -> None:
    """Overlaps in a project from before the record are left alone, since it keeps its splits."""
    kept_count = 0
    for group in overlaps:
        if all(get_digest(picture) in record.legacy_overlaps for picture in group):
            splits = {picture.recorded_split or picture.split for picture in group}
            kept_count += len(group) * (len(splits) > 1)
        else:
            scenes.join(group, OVERLAP)
    if kept_count:
        logger.warning(
            "%d overlapping images keep the different splits that an earlier release gave them, so "
            "held-out scores are too high; `aurora data --reset-splits` splits them by scene",
            kept_count,
        )


def _assign_splits(scenes: list[list[Picture]], record: SplitRecord) -> None:
    """Start each scene at its recorded split or its hash, then balance each source in turn."""
    by_source: dict[Source, list[tuple[list[Picture], int]]] = {}
    for scene in scenes:
        _unite(scene)
    for scene in sorted(scenes, key=lambda scene: scene_position(scene[0].scene)):
        for source, count in Counter(p.source for p in scene if p.found.hashed).items():
            by_source.setdefault(source, []).append((scene, count))
    changed = set(filter(record.has_changed_settings, by_source))
    balanced: set[Source] = set()

    def is_movable(scene: list[Picture]) -> bool:
        sources = {picture.source for picture in scene}
        if not all(picture.found.hashed for picture in scene) or sources & balanced:
            return False
        # With two recorded splits, a new image has joined scenes, and some images move in any case.
        recorded = {picture.recorded_split for picture in scene} - {None}
        has_one_target = len({source.shares for source in sources}) == 1
        return has_one_target and (len(recorded) != 1 or bool(sources & changed))

    for source in sorted(by_source, key=lambda source: source.name):
        own = by_source[source]
        initial = [SceneAssignment(count, s[0].split, is_movable(s)) for s, count in own]
        for (scene, _), split in zip(own, balance_splits(initial, source.shares), strict=True):
            for picture in scene:
                picture.split = split
        balanced.add(source)


def _assign_legacy_splits(pictures: list[Picture], scenes: list[list[Picture]]) -> None:
    """Split by hash alone, as releases up to 0.4 did."""
    for scene in scenes:
        _unite(scene)
    for members in groups(pictures, lambda picture: picture.source):
        _refill(members, scenes)


def _identical(pictures: list[Picture]) -> list[list[Picture]]:
    owners: dict[str, list[Picture]] = {}
    for picture in pictures:
        for pixel_hash in dict.fromkeys(facts.pixel_hash for facts in picture.facts):
            owners.setdefault(pixel_hash, []).append(picture)
    return [copies for pixel_hash, copies in owners.items() if pixel_hash and len(copies) > 1]


def _refuse_copies(copies: list[list[Picture]], relation: str, advice: str) -> None:
    """One source's folders put a picture on two sides. Only the user knows which is the mistake."""
    for members in copies:
        for first, *others in groups(members, lambda picture: picture.source):
            for other in others:
                if first.source.folders and other.place != first.place and not other.problems:
                    other.problems.append(
                        f"{other.found.path} ({other.found.split}) is {relation} "
                        f"{first.found.path} ({first.found.split}); {advice}"
                    )


def _unite(scene: list[Picture]) -> None:
    # The name that most have, or else the shortest: a copy's is longer, and a later frame's higher.
    votes = Counter(picture.scene for picture in scene)
    name = min(votes, key=lambda name: (-votes[name], len(name), name))
    if listed := {picture.found.split for picture in scene if not picture.found.hashed}:
        split = max(listed, key=SPLITS.index)
    elif recorded := {picture.recorded_split for picture in scene if picture.recorded_split}:
        split = min(recorded, key=SPLITS.index)  # What was trained on is not held out.
    else:
        all_shares = {picture.source.shares for picture in scene}
        split = min((shares.split_of(name) for shares in all_shares), key=SPLITS.index)
    # Of those that were put on that side, if any were.
    leader = next((p for p in scene if not p.found.hashed and p.found.split == split), None)
    for picture in scene:
        if leader and picture.split != split:
            picture.notes.append(f"{MOVED} {split}, where {leader.source.name} has the same scene")
        picture.split = split
        if picture.source.folders:
            picture.scene = name


def _refill(source: list[Picture], scenes: list[list[Picture]]) -> None:
    """Give a scene back to each side that grouping has left empty, if another can spare it."""
    own = [scene for scene in scenes if any(p.source is source[0].source for p in scene)]
    for side in SPLITS:
        counts = Counter(scene[0].split for scene in own)
        if counts[side] or not any(picture.found.split == side for picture in source):
            continue
        spare = [
            scene
            for scene in own
            if all(picture.found.hashed for picture in scene)
            and (counts[scene[0].split] > 1 or scene[0].split == "test")
        ]
        if spare:
            for picture in min(spare, key=lambda scene: _distance(scene[0].scene, side)):
                picture.split = side


def _distance(scene: str, side: Split) -> float:
    """From the part of the hash's range that belongs to `side`."""
    return abs(scene_position(scene) - {"validation": 0, "train": 0.5, "test": 1}[side])


def _tell_scenes_apart(source: list[Picture]) -> None:
    """Folders that number their files afresh give one name to scenes on different sides."""
    for namesakes in groups(source, lambda picture: picture.scene):
        if len({picture.split for picture in namesakes}) > 1:
            for picture in namesakes:
                if not picture.found.hashed:
                    picture.scene = f"{picture.split}/{picture.scene}"


def _mostly_held_out(source: list[Picture]) -> list[str]:
    """Moving that many would be no small repair, but another experiment than was asked for."""
    trained_on = [picture for picture in source if picture.found.split == "train"]
    moved = [p for p in trained_on if any(note.startswith(MOVED) for note in p.notes)]
    if 2 * len(moved) <= len(trained_on):
        return []
    return [
        f"{source[0].source.name}: {len(moved)} of its {len(trained_on)} training images, such as "
        f"{moved[0].found.name}, show held-out scenes; hold out other scenes, or set `group: "
        "false` for the folder if `aurora data` has grouped them wrongly"
    ]
