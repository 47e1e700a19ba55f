"""The number and size of a source's validation crops."""

from collections import Counter
from math import ceil
from typing import NamedTuple

from aurora.data.catalogue import Entry
from aurora.data.patches import PrepareSettings
from aurora.data.references import Reference
from aurora.data.views import scored_count

#: With `validation_patches: auto`, one validation runs the network on at most this many pixels of
#: each source, unless the minimum crop count has more.
PIXEL_BUDGET = 128 * 96**2
#: Each page gives one crop, and a large page one for each area of this many pixels.
PIXELS_PER_CROP = 512**2
MIN_CROP_COUNT = 12
#: The self-supervised score has a larger variance than PSNR.
MIN_SELF_SUPERVISED_CROP_COUNT = 24
#: Forward passes for each crop of a single noisy image: see `Unreferenced`.
SINGLE_IMAGE_PASS_COUNT = 3


class ValidationPlan(NamedTuple):
    entries: list[Entry]
    crop_size: int
    crops_per_entry: int


def plan_validation(entries: list[Entry], settings: PrepareSettings) -> ValidationPlan:
    """Choose among the validation `entries` of one source, preferring the earlier ones."""
    if settings.validation_patches != "auto":
        chosen = entries[: settings.validation_patches]
        crops_per_entry = settings.validation_patches // len(chosen)
        return ValidationPlan(chosen, _get_crop_size(chosen, settings), crops_per_entry)
    crop_size = _get_crop_size(entries, settings)
    min_count, max_count = get_crop_limits(entries[0].reference, crop_size)
    chosen = _interleave_scenes(entries)[:max_count]
    crop_count = max(min_count, sum(map(_count_available_crops, chosen)))
    crops_per_entry = min(ceil(crop_count / len(chosen)), max_count // len(chosen))
    return ValidationPlan(chosen, crop_size, max(crops_per_entry, ceil(min_count / len(chosen))))


def get_crop_limits(reference: Reference, crop_size: int) -> tuple[int, int]:
    """Return the minimum and maximum crop count of a source with `validation_patches: auto`."""
    min_count = MIN_CROP_COUNT if reference is Reference.CLEAN else MIN_SELF_SUPERVISED_CROP_COUNT
    pass_count = SINGLE_IMAGE_PASS_COUNT if reference is Reference.NONE else 1
    return min_count, max(min_count, PIXEL_BUDGET // (pass_count * crop_size**2))


def _get_crop_size(entries: list[Entry], settings: PrepareSettings) -> int:
    lengths = (axis.stop - axis.start for entry in entries for axis in entry.areas[0])
    return min(settings.validation_patch, *lengths)


def _count_available_crops(entry: Entry) -> int:
    rows, columns = entry.areas[0]
    pixel_count = (rows.stop - rows.start) * (columns.stop - columns.start)
    return scored_count(entry) * ceil(pixel_count / PIXELS_PER_CROP)


def _interleave_scenes(entries: list[Entry]) -> list[Entry]:
    """Put one entry of every scene before the second entry of any."""
    counts = Counter[str]()
    ranks = []
    for entry in entries:
        ranks.append(counts[entry.scene])
        counts[entry.scene] += 1
    return [entries[index] for index in sorted(range(len(entries)), key=ranks.__getitem__)]
