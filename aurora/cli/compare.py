"""`aurora compare`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeVar

import typer

from aurora.base.errors import AuroraError, refuse
from aurora.base.files import create_output
from aurora.cli import score
from aurora.cli.panels import PICK, JsonOption
from aurora.cli.photos import (
    DeviceOption,
    FastOption,
    OverwriteOption,
    PrecisionOption,
    RangeOption,
    check_output,
    counted,
    load_denoiser,
    say,
    unused_name,
    writing,
)

if TYPE_CHECKING:
    from aurora.images.pairs import Pair
    from aurora.inference import Denoiser
    from aurora.scores.differences import Ranking, Scored
    from aurora.scores.scoring import SetScores

S = TypeVar("S", bound="Scored")

app = typer.Typer()


class _Words(Protocol[S]):
    """The module that puts one kind of score in words."""

    def as_record(self, scores: S, problems: list[str]) -> dict[str, Any]: ...
    def as_table(self, results: list[S]) -> str: ...
    def as_rows(self, results: list[S]) -> list[list[object]]: ...


@app.command(rich_help_panel=PICK)
def compare(
    models: Annotated[
        list[str], typer.Argument(metavar="REF...", help="The models; a number is a version.")
    ],
    noisy: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Noisy images.", show_default="the project's test split"),
    ] = None,
    clean: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Their references. Without them, models are ranked by agreement."
        ),
    ] = None,
    page: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The page.", show_default="comparison.html"
        ),
    ] = None,
    value_range: RangeOption = None,
    as_json: JsonOption = False,
    csv_path: score.CsvOption = None,
    overwrite: OverwriteOption = False,
    fast: FastOption = False,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
) -> None:
    """Score several models on the same images, and say whether one is really better."""
    default = Path("comparison.html")
    page = page or (default if overwrite else unused_name(default))
    check_output(page, ".html", overwrite)
    check_output(csv_path, ".csv", overwrite)
    if clean and not noisy:
        raise AuroraError("--clean goes with --noisy; give neither for the project's test split")
    if value_range and not noisy:
        raise AuroraError("--range goes with --noisy; a project's ranges are in params.yaml")
    pairs, problems = score.find_pairs_or_refuse(noisy, clean) if noisy and clean else ([], [])
    # All are loaded first, so that a misspelt name costs no waiting.
    denoisers = [load_denoiser(ref, device, precision, fast) for ref in models]
    from aurora.cli import compare_noisy
    from aurora.pages.comparison import write_agreement, write_comparison
    from aurora.scores.differences import rank
    from aurora.workflow.derived_files import list_image_files
    from aurora.workflow.held_out import score_on_test_split

    def report(
        ranking: "Ranking[S]", words: _Words[S], write: Callable[[Path, "Ranking[S]"], None]
    ) -> None:
        if as_json:
            print(_as_json(ranking, [words.as_record(each, problems) for each in ranking.models]))
        else:
            print(words.as_table(ranking.models), "", _as_text(ranking), sep="\n")
        if csv_path:
            score.write_csv(csv_path, words.as_rows(ranking.models), overwrite)
        with (
            writing(page),
            create_output(page, overwrite, list_image_files(noisy, clean)) as staged,
        ):
            write(staged, ranking)

    if noisy and not clean:
        ranking = compare_noisy.rank_on_noisy(denoisers, noisy, value_range, problems)
        report(ranking, compare_noisy, write_agreement)
    elif noisy:
        report(rank(_on_pairs(denoisers, pairs, problems, value_range)), score, write_comparison)
    else:
        report(rank(score_on_test_split(denoisers)), score, write_comparison)
    say(f"Crops side by side: {page}")
    refuse("some files were left out", problems)


def _on_pairs(
    denoisers: list["Denoiser"],
    pairs: list["Pair"],
    problems: list[str],
    value_range: tuple[float, float] | None,
) -> list["SetScores"]:
    from aurora.scores.pair_pages import pairs_among

    results = []
    for denoiser in denoisers:
        results.append(score.score_pairs(denoiser, pairs, problems, value_range))
        pairs = pairs_among(pairs, {image.name for image in results[-1].images})
    if len({len(scores.images) for scores in results}) > 1:
        refuse("these models cannot be scored on the same pairs", problems)
    return results


def _as_json(ranking: "Ranking[Any]", records: list[dict[str, Any]]) -> str:
    for record, scores, gap in zip(records, ranking.models, ranking.differences, strict=True):
        record |= {"winner": scores is ranking.winner, "against_best": gap and asdict(gap)}
    return json.dumps(records)


def _as_text(ranking: "Ranking[Any]") -> str:
    leader = ranking.models[ranking.leader].name
    lines = [
        f"{scores.name} less {leader}: {difference}; ahead on {difference.wins} of "
        f"{counted(difference.count, 'image')} in {counted(difference.scenes, 'scene')}"
        for scores, difference in zip(ranking.models, ranking.differences, strict=True)
        if difference
    ]
    return "\n".join([*lines, ranking.verdict])
