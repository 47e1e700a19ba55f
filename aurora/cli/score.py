"""`aurora score`, and what `aurora compare` shares with it."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aurora.base.errors import refuse
from aurora.base.files import create_output
from aurora.cli.panels import USE, JsonOption
from aurora.cli.photos import (
    DeviceOption,
    FastOption,
    LinearOption,
    ModelOption,
    OverwriteOption,
    PrecisionOption,
    RangeOption,
    check_output,
    counted,
    load_denoiser,
    say,
    writing,
)

if TYPE_CHECKING:
    from aurora.images.pairs import Pair
    from aurora.inference import Denoiser
    from aurora.scores.scoring import Example, SetScores

NoisyOption = Annotated[Path, typer.Option(metavar="DIR", help="The folder of noisy images.")]
CleanOption = Annotated[
    Path, typer.Option(metavar="DIR", help="The folder of their references; it may be the same.")
]
CsvOption = Annotated[
    Path | None, typer.Option("--csv", metavar="FILE", help="Write each image's scores as CSV.")
]

app = typer.Typer()


@app.command(rich_help_panel=USE)
def score(
    noisy: NoisyOption,
    clean: CleanOption,
    model: ModelOption = None,
    value_range: RangeOption = None,
    linear: LinearOption = None,
    as_json: JsonOption = False,
    csv_path: CsvOption = None,
    overwrite: OverwriteOption = False,
    fast: FastOption = False,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
) -> None:
    """Measure a model's PSNR and SSIM on noisy/clean pairs, beside those of the noisy images."""
    check_output(csv_path, ".csv", overwrite)
    pairs, problems = find_pairs_or_refuse(noisy, clean)
    denoiser = load_denoiser(model, device, precision, fast)
    scores = score_pairs(denoiser, pairs, problems, value_range, linear)
    print(json.dumps(as_record(scores, problems)) if as_json else as_table([scores]))
    if csv_path:
        write_csv(csv_path, as_rows([scores]), overwrite)
    refuse("some files were left out", problems)


def find_pairs_or_refuse(noisy: Path, clean: Path) -> tuple[list["Pair"], list[str]]:
    from aurora.images.pairs import find_pairs

    pairs, problems = find_pairs(noisy, clean)
    if not pairs:
        refuse(
            f"found no pairs in {noisy} and {clean}",
            [
                "use two folders with the same names, or names such as a_noisy.png and a_clean.png",
                *problems,
            ],
        )
    return pairs, problems


def score_pairs(
    denoiser: "Denoiser",
    pairs: list["Pair"],
    problems: list[str],
    value_range: tuple[float, float] | None,
    linear: bool | None = None,
) -> "SetScores":
    """Score the pairs that can be read. The faults of the others are added to `problems`."""
    from aurora.base.terminal import progress_bar
    from aurora.images.ranges import ValueRange
    from aurora.scores.examples import read_examples
    from aurora.scores.pair_pages import Reading
    from aurora.scores.scoring import score_set
    from aurora.scores.training_images import TrainingImages

    model = denoiser.model
    reading = Reading(
        model.scale, model.scaling, ValueRange.of(value_range) if value_range else None, linear
    )

    def examples() -> Iterator["Example"]:
        found = read_examples(
            pairs,
            problems.append,
            TrainingImages.from_model(model),
            reading,
            lambda n: show(n, len(pairs)),
        )
        example = None
        for example in found:
            yield example
        if not example:
            refuse("no pair could be scored", problems)

    say(f"Model: {denoiser.label}, on {denoiser.device}")
    with progress_bar("score") as show:
        scores = score_set(denoiser, denoiser.label, examples())
    for label, count in scores.models_used.items():
        say(f"{counted(count, 'image')} scored with {label}")
    return scores


def as_record(scores: "SetScores", problems: list[str]) -> dict[str, Any]:
    return {
        "model": scores.name,
        "models_used": scores.models_used or {scores.name: len(scores.images)},
        **scores.summary(),
        "megapixels_per_second": scores.megapixels_per_second,
        "seen_in_training": scores.seen_in_training,
        "left_out": problems,
    }


def as_table(results: list["SetScores"]) -> str:
    noisy = results[0].summary()
    title = counted(len(results[0].images), "pair")
    width = max(map(len, [title, "noisy input", *(scores.name for scores in results)]))
    lines = [
        f"{title:{width}}  PSNR (dB)    gain    SSIM    MP/s",
        f"{'noisy input':{width}}  {noisy['input_psnr']:9.2f}          {noisy['input_ssim']:.4f}",
    ]
    for scores in results:
        mean, seen = scores.summary(), scores.seen_in_training
        lines.append(
            f"{scores.name:{width}}  {mean['psnr']:9.2f}  {mean['psnr'] - mean['input_psnr']:+6.2f}"
            f"  {mean['ssim']:.4f}  {scores.megapixels_per_second:6.2f}"
            + (f"  {seen} seen in training" if seen else "")
        )
    return "\n".join(lines)


def as_rows(results: list["SetScores"]) -> list[list[object]]:
    from aurora.scores.scoring import MEASURES

    rows: list[list[object]] = [["name", *MEASURES, "seen_in_training", "model"]]
    for scores in results:
        for image in scores.images:
            figures = (round(getattr(image, key), 6) for key in MEASURES)
            seen = "yes" if image.seen_in_training else "no"
            rows.append([image.name, *figures, seen, scores.name])
    return rows


def write_csv(path: Path, rows: list[list[object]], overwrite: bool) -> None:
    with (
        writing(path),
        create_output(path, overwrite) as staged,
        staged.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
            [_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
