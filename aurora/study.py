"""The paper's Table 1 as DVC experiments: five optimisers, one search budget, several seeds.

In a project, `python -m aurora.study` writes study/table.md and study/losses.png. Every other
setting comes from `params.yaml`. DVC keeps finished runs for as long as their data and code are
unchanged, so the command continues after a stop.
"""

from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated, Any

import numpy as np
import typer
from matplotlib.figure import Figure

from aurora.base import project
from aurora.base.errors import AuroraError, exit_on_error
from aurora.base.files import read_json, whole_file
from aurora.pages.markdown import markdown_table
from aurora.workflow.experiments import Workbench, workbench

FOLDER = Path("study")
CURVE_POINTS = 50


def _gpf(projection: str, lr: float) -> dict[str, Any]:
    return _plain("gpf", lr) | {"optimizer.projection": projection}


def _plain(name: str, lr: float) -> dict[str, Any]:
    """Each search starts at a usual rate for its optimiser, and spans a factor of 25."""
    span = [round(lr * factor, 9) for factor in (0.2, 5)]
    return {"optimizer.name": name, "optimizer.lr": lr, "tune.lr": span, "tune.enabled": True}


OPTIMIZERS = {
    "arctan": _gpf("arctan", 0.003),
    "tanh": _gpf("tanh", 0.005),
    "log": _gpf("log", 0.001),
    "sgd": _plain("sgd", 0.0003),
    "adam": _plain("adam", 0.001),
}

#: One experiment's score for each image, and its loss at each step. None if it failed.
Result = dict[str, Any] | None


def result_of(bench: Workbench, name: str, seed: int) -> Result:
    """Run the pipeline up to `evaluate`. Seeds share a search, which DVC finds in its cache."""
    if not bench.run(f"{name} seed {seed}", OPTIMIZERS[name] | {"train.seed": seed}, "evaluate"):
        return None
    return {
        "images": read_json(bench.folder / project.PLOTS / "images.json"),
        "losses": [batch["loss"] for batch in read_json(bench.folder / project.HISTORY)["batches"]],
    }


def table(results: dict[str, list[Result]], test_set: str) -> str:
    """PSNR in Markdown: a row for each image, with the mean and deviation over seeds."""
    columns = {
        name: [
            {image["name"]: image["psnr"] for image in run["images"] if image["set"] == test_set}
            for run in runs
            if run
        ]
        for name, runs in results.items()
    }
    images = sorted({image for runs in columns.values() for run in runs for image in run})
    rows = []
    for label, members in [*((image, [image]) for image in images), ("Mean", images)]:
        scores = ([fmean(run[i] for i in members) for run in runs] for runs in columns.values())
        rows.append([label, *map(_spread, scores)])
    rows.append(["Failed runs", *(str(runs.count(None)) for runs in results.values())])
    return markdown_table(["Image", *columns], rows)


def _spread(scores: list[float]) -> str:
    if not scores:
        return "–"
    return f"{fmean(scores):.2f}" + (f" ± {stdev(scores):.2f}" if len(scores) > 1 else "")


def loss_curves(results: dict[str, list[Result]]) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "step", "ylabel": "loss, mean over seeds"})
    for name, runs in results.items():
        if curves := [run["losses"] for run in runs if run]:
            losses = np.mean(curves, axis=0)
            stretches = np.array_split(np.arange(len(losses)), min(CURVE_POINTS, len(losses)))
            axes.plot(*np.transpose([(s[-1] + 1, losses[s].mean()) for s in stretches]), label=name)
    axes.legend()
    return figure


def main(
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    test_set: Annotated[str, typer.Option(help="As the report names it.")] = "cc15/test",
) -> None:
    """Compare arctan, tanh and log GPF with SGD and Adam."""
    results: dict[str, list[Result]] = {name: [] for name in OPTIMIZERS}
    with workbench() as bench:
        for seed, name in product(range(seeds), OPTIMIZERS):
            results[name].append(run := result_of(bench, name, seed))
            if run and test_set not in (sets := {image["set"] for image in run["images"]}):
                raise AuroraError(f"--test-set must be one of {', '.join(sorted(sets))}")
    if not any(map(any, results.values())):
        raise AuroraError("every experiment failed; DVC's output above says why")
    folder, text = project.project_root() / FOLDER, table(results, test_set)
    with whole_file(folder / "table.md") as partial:
        partial.write_text(text, "utf-8")
    with whole_file(folder / "losses.png") as partial:
        loss_curves(results).savefig(partial)
    print(text)


if __name__ == "__main__":
    with exit_on_error():
        typer.run(main)
