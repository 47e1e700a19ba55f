"""The sets on which a trained model is scored, and the files that hold the scores."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from aurora.base.files import write_json
from aurora.base.measures import Measure
from aurora.data.catalogue import Entry
from aurora.data.held_out import validation_crops
from aurora.data.mix import Dataset
from aurora.data.references import Reference
from aurora.images.pairs import Pair
from aurora.images.pixels import with_channels
from aurora.networks.weights import Model
from aurora.noise import Noise
from aurora.scores.examples import as_pixels, read_degraded, read_pair
from aurora.scores.pair_pages import Reading
from aurora.scores.scoring import Example, SetScores
from aurora.scores.training_images import TrainingImages
from aurora.scores.unreferenced import AgreementScores

#: DVC draws its plots in the browser, which copes with about this many points.
MAX_PLOT_POINTS = 2000

logger = logging.getLogger(__name__)


def validation_sets(dataset: Dataset) -> dict[str, list[Example]]:
    """The crops of each ingredient that has clean ones."""
    crop = partial(Example, clip_input=True, rgb=dataset.scaling.rgb)
    return {
        f"{name}/validation": [
            crop(f"crop {number}", as_pixels(noisy), as_pixels(clean))
            for number, (noisy, clean) in enumerate(zip(crops.noisy, crops.target, strict=True), 1)
        ]
        for name, crops in validation_crops(dataset).items()
        if crops.reference is Reference.CLEAN and crops.target is not None
    }


def image_sets(
    catalogue: list[Entry],
    model: Model,
    whole: list[str],
    noise: Noise | None,
    images: Path,
    channels: int,
) -> dict[str, Iterator[Example]]:
    """Each source's test images, and all images of the `whole` sources."""
    sets: dict[str, list[Entry]] = {}
    for entry in catalogue:
        # A picture with a band has two entries, and is scored once and whole.
        if entry.reference is not Reference.CLEAN or (entry.band and entry.split != "train"):
            continue
        for part in ["test"] * (entry.split == "test") + ["all"] * (entry.source in whole):
            sets.setdefault(f"{entry.source}/{part}", []).append(replace(entry, band=None))
    for name in [name for name, entries in sets.items() if "noisy" not in entries[0].files]:
        if not noise:
            logger.warning("Not scoring %s: its images are clean; set evaluate.noise", name)
            del sets[name]

    seen = TrainingImages.from_model(model)

    def examples(entry: Entry) -> Iterator[Example]:
        if noise and "noisy" not in entry.files:
            yield from read_degraded(entry, images, seen, noise, channels)
            return
        pair = Pair(entry.name, images / entry.files["noisy"], images / entry.files["clean"])
        for page in read_pair(pair, entry.scene, seen, Reading(scaling=model.scaling)):
            yield replace(page, clean=with_channels(page.clean, channels)) if page.rgb else page

    return {name: chain.from_iterable(map(examples, entries)) for name, entries in sets.items()}


def metrics(sets: Sequence[SetScores | AgreementScores]) -> dict[str, Any]:
    """Scores by source and then by part, so that DVC shows `scores.cc15.test.psnr`."""
    table: dict[str, Any] = {}
    for scores in sets:
        source, part = scores.name.rsplit("/", 1)
        summary = {key: round(value, 4) for key, value in scores.summary().items()}
        if seen := scores.seen_in_training:
            part, summary = f"{part} (seen in training)", summary | {"seen_in_training": seen}
        table.setdefault(source, {})[part] = summary
    speed = max(scores.megapixels_per_second for scores in sets)
    return {"scores": table, "megapixels_per_second": round(speed, 3)}


def write_plots(folder: Path, sets: list[SetScores], history: dict[str, Any]) -> None:
    stride = -(-len(history["batches"]) // MAX_PLOT_POINTS)
    write_json(folder / "loss.json", history["batches"][::stride])
    # `dvc.yaml` cannot know the measure, so each row has its figures under plain names too.
    plain = "score", "input_score"
    validations = [
        row | dict(zip(plain, Measure.of(row).read(row), strict=True))
        for row in history["validations"]
    ]
    write_json(folder / "validation.json", validations)
    images = [{"set": scores.name, **asdict(image)} for scores in sets for image in scores.images]
    write_json(folder / "images.json", images)
