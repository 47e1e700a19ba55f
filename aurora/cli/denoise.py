"""`aurora denoise` and `aurora restore`."""

import os
import time
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from aurora.base.errors import naming_full_disk, refuse
from aurora.cli.panels import USE
from aurora.cli.photos import (
    DeviceOption,
    FastOption,
    LinearOption,
    ModelOption,
    PrecisionOption,
    RangeOption,
    counted,
    load_denoiser,
    say,
    unused_name,
    writing,
)

if TYPE_CHECKING:
    from aurora.inference import Denoiser
    from aurora.inference.batch import Outcome
    from aurora.inference.batch_plan import Batch

Inputs = Annotated[list[Path], typer.Argument(help="Images, or folders of them at any depth.")]
OutputOption = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the results.")
]
StrengthOption = Annotated[
    float, typer.Option(min=0, max=2, help="0 changes nothing; 1 is the model's full answer.")
]
EnsembleOption = Annotated[
    bool, typer.Option("--ensemble", help="Average eight flips and rotations, in 8× the time.")
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace existing results instead of keeping them.")
]
FormatOption = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="NAME",
        help="png, jpeg, tiff, webp, avif or jxl.",
        show_default="the input's, else a lossless one",
    ),
]
QualityOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=100,
        help="For JPEG, WebP, AVIF and JPEG XL results.",
        show_default="no visible loss",
    ),
]
DtypeOption = Annotated[
    str,
    typer.Option(
        metavar="TYPE",
        help="same, uint8, uint16, int16, int32, float32 or float64.",
        show_default="the input's, but floats for few counts",
    ),
]

#: So many files are named with a note, and the rest are counted.
NAMED_IN_NOTE = 3

app = typer.Typer()


class _Options(NamedTuple):
    strength: float
    ensemble: bool
    value_range: tuple[float, float] | None
    linear: bool | None
    file_format: str | None
    quality: int | None
    dtype: str


@app.command(rich_help_panel=USE)
def denoise(
    inputs: Inputs,
    output: OutputOption,
    model: ModelOption = None,
    strength: StrengthOption = 1.0,
    ensemble: EnsembleOption = False,
    value_range: RangeOption = None,
    linear: LinearOption = None,
    file_format: FormatOption = None,
    quality: QualityOption = None,
    dtype: DtypeOption = "auto",
    compare: Annotated[
        bool, typer.Option("--compare", help="Also write a before/after page, DIR/compare.html.")
    ] = False,
    overwrite: OverwriteOption = False,
    fast: FastOption = False,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
) -> None:
    """Denoise photos, camera RAW files and microscope stacks into files of the same names."""
    denoiser = load_denoiser(model, device, precision, fast)
    denoiser.require_same_size()
    say(f"Model: {denoiser.label}, on {denoiser.device}")
    options = _Options(strength, ensemble, value_range, linear, file_format, quality, dtype)
    batch, outcome = _run("denoise", denoiser, inputs, output, options, overwrite)
    if compare:
        _compare(batch, outcome, output, overwrite)
    _conclude("denoise", batch, outcome)


@app.command(rich_help_panel=USE)
def restore(
    inputs: Inputs,
    output: OutputOption,
    model: ModelOption = None,
    strength: StrengthOption = 1.0,
    ensemble: EnsembleOption = False,
    value_range: RangeOption = None,
    linear: LinearOption = None,
    file_format: FormatOption = None,
    quality: QualityOption = None,
    dtype: DtypeOption = "auto",
    overwrite: OverwriteOption = False,
    fast: FastOption = False,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
) -> None:
    """Deblur, enlarge or inpaint files: whatever the model was trained for."""
    denoiser = load_denoiser(model, device, precision, fast)
    say(f"Model: {denoiser.label}, for the task {denoiser.model.task}, on {denoiser.device}")
    options = _Options(strength, ensemble, value_range, linear, file_format, quality, dtype)
    batch, outcome = _run("restore", denoiser, inputs, output, options, overwrite)
    _conclude("restore", batch, outcome)


def _run(
    verb: str,
    denoiser: "Denoiser",
    inputs: list[Path],
    output: Path,
    options: _Options,
    overwrite: bool,
) -> tuple["Batch", "Outcome"]:
    from aurora.base.terminal import progress_bar
    from aurora.images.ranges import ValueRange
    from aurora.images.rewriting import Output
    from aurora.inference.batch import Outcome, run_batch
    from aurora.inference.batch_plan import plan_batch
    from aurora.inference.receipts import Method
    from aurora.inference.treatment import treatment_of

    strength, ensemble, levels, linear, file_format, quality, dtype = options
    wishes = Output(file_format, quality, dtype)
    treatment = treatment_of(denoiser, strength, ensemble, levels and ValueRange.of(levels), linear)
    # The format is not among these, since it shows in the result's name.
    method = Method.of(
        denoiser.models,
        denoiser.label,
        strength,
        ensemble,
        range=levels,
        linear=linear,
        quality=quality,
        dtype=None if dtype == "auto" else dtype,
    )
    batch = plan_batch(inputs, output, overwrite, method, wishes)
    if not (items := batch.items):
        return batch, Outcome()
    with writing(output), naming_full_disk(output):
        output.mkdir(parents=True, exist_ok=True)
    started = time.perf_counter()
    # On a CPU the network is the slowest part; more coders would only hold more images.
    coders = 2 if denoiser.device.type == "cpu" else min(os.cpu_count() or 2, 8)
    with progress_bar(verb) as show:
        outcome = run_batch(
            items, treatment, lambda files: show(files, len(items)), coders, method, wishes
        )
    done, seconds = counted(len(outcome.notes), "image"), time.perf_counter() - started
    say(f"{verb.capitalize()}d {done} into {output} in {seconds:.1f} s")
    return batch, outcome


def _compare(batch: "Batch", outcome: "Outcome", output: Path, overwrite: bool) -> None:
    from aurora.pages.before_after import is_before_after, write_before_after

    made = [item for item in batch.items if item not in outcome.faults]
    if shown := made or batch.kept:
        page = output / "compare.html"
        if not (overwrite and is_before_after(page)):
            page = unused_name(page)
        with writing(page):
            description = batch.method.description if made else "results of an earlier run"
            write_before_after(page, shown, description, overwrite)
        say(f"Before and after: {page}")


def _conclude(verb: str, batch: "Batch", outcome: "Outcome") -> None:
    noted = defaultdict(list)
    for item, notes in outcome.notes.items():
        for note in notes:
            noted[note].append(str(item.source))
    for note, names in noted.items():
        more = f" and {len(names) - NAMED_IN_NOTE:,} more" * (len(names) > NAMED_IN_NOTE)
        say(f"{', '.join(names[:NAMED_IN_NOTE])}{more}: {note}")
    if batch.kept:
        unknown = f" ({len(batch.unrecorded):,} by an unknown model)" * bool(batch.unrecorded)
        kept = counted(len(batch.kept), "existing result")
        say(f"Kept {kept}{unknown}; --overwrite replaces them")
    problems = [*batch.problems, *outcome.faults.values()]
    refuse(f"{counted(len(problems), 'input')} could not be {verb}d", problems)
