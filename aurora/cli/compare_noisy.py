"""`aurora compare` on noisy pictures alone."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from aurora.base.errors import AuroraError, refuse
from aurora.base.measures import Measure
from aurora.base.terminal import progress_bar
from aurora.cli.photos import counted
from aurora.images.folders import find_images
from aurora.images.ranges import ValueRange
from aurora.images.scaling import Scaling
from aurora.inference import Denoiser
from aurora.inference.denoiser import DENOISING
from aurora.scores.differences import Ranking, rank
from aurora.scores.noisy_files import read_noisy
from aurora.scores.training_images import TrainingImages
from aurora.scores.unreferenced import AgreementScores, Picture, score_agreement


def rank_on_noisy(
    denoisers: list[Denoiser], folder: Path, given: tuple[float, float] | None, problems: list[str]
) -> Ranking[AgreementScores]:
    """The faults of the files that are left out are added to `problems`."""
    for denoiser in denoisers:
        if not denoiser.model.task.startswith(DENOISING):
            raise AuroraError(f"{denoiser.label} is for {denoiser.model.task}; give --clean too")
    if not (paths := find_images(folder)):
        raise AuroraError(f"found no images in {folder}")
    # All must see the same numbers, and a model with a fixed range suits no other.
    fixed = (each.model.scaling for each in denoisers if each.model.scaling.fixed)
    scaling = Scaling(ValueRange.of(given)) if given else next(fixed, Scaling())

    files: list[Path] = []

    def pictures() -> Iterator[Picture]:
        for path, picture in read_noisy(folder, paths, scaling, problems.append):
            show(len(files), max(len(files) + 1, len(paths)), picture.name)
            files.append(path)
            yield picture
        if not files:
            refuse("no image could be scored", problems)

    def seen_by(denoiser: Denoiser) -> int:
        seen = TrainingImages.from_model(denoiser.model)
        return sum(pages for path, pages in Counter(files).items() if path in seen)

    with progress_bar("compare") as show:
        results = score_agreement([(each.label, each) for each in denoisers], pictures())
    pairs = zip(results, map(seen_by, denoisers), strict=True)
    return rank([replace(own, seen_in_training=seen) for own, seen in pairs], Measure.AGREEMENT)


def as_record(scores: AgreementScores, problems: list[str]) -> dict[str, object]:
    return {
        "model": scores.name,
        **scores.summary(),
        "megapixels_per_second": scores.megapixels_per_second,
        "seen_in_training": scores.seen_in_training,
        "reliable": not scores.caveat,
        "left_out": problems,
    }


def as_table(results: list[AgreementScores]) -> str:
    noisy, title = results[0].summary()["input_agreement"], counted(len(results[0].images), "image")
    width = max(map(len, [title, "noisy input", *(scores.name for scores in results)]))
    lines = [
        f"{title:{width}}  agreement (dB)    gain    MP/s",
        f"{'noisy input':{width}}  {noisy:14.3f}",
    ]
    for scores in results:
        own, speed = scores.summary()["agreement"], scores.megapixels_per_second
        seen = f"  {scores.seen_in_training} seen in training" * bool(scores.seen_in_training)
        lines.append(f"{scores.name:{width}}  {own:14.3f}  {own - noisy:+6.3f}  {speed:6.2f}{seen}")
    return "\n".join([*lines, *filter(None, [results[0].caveat])])


def as_rows(results: list[AgreementScores]) -> list[list[object]]:
    rows: list[list[object]] = [["name", "agreement", "input_agreement", "model"]]
    return rows + [
        [image.name, round(image.agreement, 6), round(image.input_agreement, 6), scores.name]
        for scores in results
        for image in scores.images
    ]
