"""Validating on a part of each picture, where there are too few scenes to hold any out."""

import numpy as np

from aurora.data.catalogue import Band
from aurora.sources.pictures import GROUPED, MOVED, OVERLAP, Picture
from aurora.sources.shares import scene_position
from aurora.sources.twins import thumbnail

#: With fewer scenes, one that is held out is missed in training, and says little of the others.
ENOUGH_SCENES = 10
#: A band is made this wide if the picture can spare it, and is never narrower than the least.
USEFUL_WIDTH, LEAST_WIDTH = 32, 16
#: How many places between the edges a band may have.
PLACES = 15


def hold_out_bands(source: list[Picture], patch: int, is_legacy: bool) -> list[str]:
    """Give the pictures bands if the source needs them. Returns what is wrong with it.

    With `is_legacy`, whole scenes are chosen by their hashes, as releases up to 0.4 did.
    """
    free = [p for p in source if p.found.hashed and not any(n.startswith(MOVED) for n in p.notes)]
    if not free or not (share := free[0].source.shares.validation) or not _is_small(free):
        return []
    has_both_splits = {"train", "validation"} <= {picture.split for picture in free}
    if has_both_splits and not is_legacy and not _can_use_bands(free, patch):
        return []
    if any(picture.split == "train" for picture in free):
        free = [picture for picture in free if picture.split != "test"]
    # The pictures of a scene may show the same things, so they hold out the same place.
    bands: dict[tuple[str, str, int], Band | None] = {}
    for picture in free:
        key = picture.scene, picture.facts[0].size, picture.planes
        if key not in bands:
            bands[key] = _region(picture, share, patch) or _last_pages(picture, share)
        picture.split, picture.band = "train", bands[key]
        if picture.band:
            picture.notes.append("partly held out, as there are few scenes")
    return [] if any(bands.values()) else _hold_out_scenes(free, share, patch)


def _is_small(source: list[Picture]) -> bool:
    lacks_a_side = not {"train", "validation"} <= {picture.split for picture in source}
    if source[0].found.clean:
        return lacks_a_side and any(picture.planes > 1 for picture in source)
    return lacks_a_side or len({picture.scene for picture in source}) < ENOUGH_SCENES


def _can_use_bands(source: list[Picture], patch: int) -> bool:
    """One image's band could lie in the training part of an image that overlaps it."""
    if any(f"{GROUPED} {OVERLAP}" in picture.notes for picture in source):
        return False
    share = source[0].source.shares.validation
    return any(_region(picture, share, patch) or _last_pages(picture, share) for picture in source)


def _region(picture: Picture, share: float, patch: int) -> Band | None:
    """Across the longer side, leaving on either hand room for a patch, or nothing."""
    facts = picture.facts[0]
    length, is_tall = max(facts.height, facts.width), facts.height >= facts.width
    width = min(max(round(share * length), USEFUL_WIDTH), length - patch)
    if width < LEAST_WIDTH:
        return None
    last = length - width
    inner = np.linspace(patch, last - patch, PLACES if last >= 2 * patch else 0)
    starts = sorted([*map(int, inner), last, 0], key=lambda start: abs(start - last / 2))
    if facts.sketch:
        # Empty background would favour the model that blurs most, and the one cell in a field is
        # needed for training. So the band is to have its fair share of what there is to see.
        plane = thumbnail(facts.sketch)
        content = np.abs(plane - np.median(plane)).sum(1 if is_tall else 0)
        edges = np.linspace(0, length, len(content) + 1)
        before = np.interp(range(length + 1), edges, np.cumsum([0, *content]) / content.sum())
        starts.sort(key=lambda start: abs(before[start + width] - before[start] - width / length))
    return Band("rows" if is_tall else "columns", starts[0], starts[0] + width)


def _last_pages(picture: Picture, share: float) -> Band | None:
    count = min(max(1, round(share * picture.planes)), picture.planes - 1)
    return Band("pages", picture.planes - count, picture.planes) if count else None


def _hold_out_scenes(source: list[Picture], share: float, patch: int) -> list[str]:
    """For pictures that are no larger than a patch."""
    scenes = sorted({picture.scene for picture in source}, key=scene_position)
    if len(scenes) == 1:
        return [
            f"{source[0].source.name}: its one scene is too small to be both trained and validated "
            f"on; it needs {patch + LEAST_WIDTH} pixels one way, so lower prepare.patch or add more"
        ]
    held_out = scenes[: min(max(1, round(share * len(scenes))), len(scenes) - 1)]
    for picture in source:
        picture.split = "validation" if picture.scene in held_out else "train"
    return []
