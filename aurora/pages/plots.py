"""The report's charts, each as an SVG data URI."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from aurora.base.measures import Measure
from aurora.pages.render import data_uri

ACCENT, GREY, RED, INK = "#0b7a75", "#8a94a0", "#c8372d", "#1b2430"
STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#c9d0d8",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.labelcolor": "#5b6673",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#eceff3",
    "legend.frameon": False,
    "svg.hashsalt": "aurora",  # Otherwise each run would write another file.
    "xtick.color": "#5b6673",
    "ytick.color": "#5b6673",
}
#: A longer curve is drawn as this many bins, which keeps the page small.
BINS = 400

Record = dict[str, Any]


def chart(draw: Callable[[Axes, Record], None], record: Record) -> str:
    file = io.BytesIO()
    with rc_context(STYLE):
        figure = Figure(figsize=(5.2, 3.1), layout="constrained")
        axes = figure.subplots()
        draw(axes, record)
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside upper right", ncols=4, columnspacing=1, handletextpad=0.4)
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return data_uri(file.getvalue(), "image/svg+xml")


def loss_per_batch(axes: Axes, history: Record) -> None:
    steps, losses = _columns(history["batches"], "step", "loss")
    # At least five batches to a bin, if there are enough, or the mean is as ragged as the losses.
    size = max(-(-len(steps) // BINS), min(5, -(-len(steps) // 20)))
    starts = np.arange(0, len(steps), size)
    middles = _means(steps, starts)
    low, high = np.minimum.reduceat(losses, starts), np.maximum.reduceat(losses, starts)
    axes.fill_between(middles, low, high, color=ACCENT, alpha=0.16, linewidth=0, label="range")
    label = f"mean of {size:,} batches" if size > 1 else "one batch"
    axes.plot(middles, _means(losses, starts), color=ACCENT, linewidth=1.3, label=label)
    _step_axis(axes)
    _loss_axis(axes, losses)


def loss_per_epoch(axes: Axes, history: Record) -> None:
    steps, losses = _columns(history["batches"], "step", "loss")
    position = steps / history["steps_per_epoch"]
    starts = np.unique(np.ceil(position).clip(1), return_index=True)[1]
    starts = starts[:: -(-len(starts) // BINS)]
    means = _means(losses, starts)
    # Each mean stands where its epoch ends, so that a last, partial epoch shows as such.
    ends = np.maximum.reduceat(position, starts)
    axes.plot(ends, means, "o-" if len(ends) < 60 else "-", color=ACCENT, markersize=4)
    axes.set(xlabel="epoch", xlim=(0, max(ends[-1], 1) * 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=bool(ends[-1] > 2)))
    _loss_axis(axes, means)


def validation_score(axes: Axes, history: Record) -> None:
    measure = Measure.of(history["validations"][0])
    steps, score, noisy = _columns(history["validations"], "step", measure, f"input_{measure}")
    axes.plot(steps, score, "o-" if len(steps) < 60 else "-", color=ACCENT, ms=4, label="model")
    axes.axhline(noisy[-1], color=GREY, linestyle="--", label="noisy input")
    kept = steps == history["best_step"]
    _ring(axes, steps[kept], score[kept], "kept")
    axes.set_ylabel(f"{measure.label} (dB)")
    _step_axis(axes)


def search_landscape(axes: Axes, search: Record) -> None:
    """Trials by lr·α and β. If only one of the two was varied, the score takes the other axis."""
    measure = Measure.of(search["trials"][0])
    title = f"validation {measure.label} (dB)"
    lr, alpha, beta, score = _columns(search["trials"], "lr", "alpha", "beta", measure)
    status = np.array([trial["status"] for trial in search["trials"]])
    best_lr, best_alpha, best_beta = _columns([search["best"]], "lr", "alpha", "beta")
    varied = [np.unique(values).size > 1 for values in (lr, alpha, beta)]
    if varied[1] or varied[2]:
        x, label = lr * alpha, "lr·α, the largest step"
    else:
        x, label = lr, "learning rate"
    if varied[2] and not (varied[0] or varied[1]):
        x, label = beta, "β, where the curve bends"
    diverged = status == "diverged"
    scored = ~diverged & np.isfinite(score)
    flat = not (varied[2] and (varied[0] or varied[1]))
    y = score if flat else beta

    # One poor trial must not squeeze the good ones into a single colour.
    top = score[scored].max(initial=0)
    bottom = max(score[scored].min(initial=top), top - 3)
    colours: Record = {"cmap": "viridis", "vmin": min(bottom, top - 0.01), "vmax": top}
    for name, legend, marker in ("finished", "finished", "o"), ("stopped", "stopped early", "v"):
        if (chosen := scored & (status == name)).any():
            dots = axes.scatter(x[chosen], y[chosen], 55, score[chosen], marker=marker, **colours)
            axes.scatter([], [], 30, GREY, marker=marker, label=legend)
    if diverged.any():
        # They have no score, so on an axis of scores they lie along the bottom edge.
        place = axes.get_xaxis_transform() if flat else axes.transData
        heights = np.full(diverged.sum(), 0.04) if flat else y[diverged]
        axes.scatter(x[diverged], heights, 45, RED, marker="x", transform=place, label="diverged")
    best = np.isclose([lr, alpha, beta], [best_lr, best_alpha, best_beta], atol=0, equal_nan=True)
    _ring(axes, x[best.all(0) & scored], y[best.all(0) & scored], "chosen")
    axes.set(xscale="log", xlim=_log_limits(x), xlabel=label, ylabel=title)
    _plain_log_ticks(axes.xaxis)
    if not flat:
        axes.set(yscale="log", ylim=_log_limits(y), ylabel="β, where the curve bends")
        _plain_log_ticks(axes.yaxis)
        if scored.any():
            bar = axes.figure.colorbar(dots, ax=axes, label=title, aspect=25)
            bar.outline.set_visible(False)
    axes.margins(0.1)


def quality_against_speed(axes: Axes, points: Record) -> None:
    """`points` has each model's megapixels per second and PSNR, by its label."""
    speeds, psnrs = np.transpose(list(points.values()))
    axes.scatter(speeds, psnrs, 55, ACCENT)
    for label, point in points.items():
        axes.annotate(label, point, (7, -3), textcoords="offset points", color=INK)
    axes.set(xscale="log", xlim=_log_limits(speeds), xlabel="megapixels per second")
    # At least a decibel, or a difference of nothing would fill the chart.
    axes.set(ylim=(psnrs.min() - 0.5, psnrs.max() + 0.5), ylabel="PSNR (dB)")
    _plain_log_ticks(axes.xaxis)


def _columns(rows: list[Record], *keys: str) -> list[np.ndarray]:
    """One float array for each key, with NaN for a missing value."""
    return [np.array([row.get(key) for row in rows], float) for key in keys]


def _means(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))


def _ring(axes: Axes, x: np.ndarray, y: np.ndarray, label: str) -> None:
    if len(x):
        axes.scatter(x, y, 170, facecolors="none", edgecolors=INK, label=label, zorder=3)


def _step_axis(axes: Axes) -> None:
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _loss_axis(axes: Axes, losses: np.ndarray) -> None:
    axes.set_ylabel("loss")
    if 0 < 10 * losses.min() < losses.max():
        axes.set_yscale("log")
        _plain_log_ticks(axes.yaxis)


def _log_limits(values: np.ndarray) -> tuple[float, float]:
    """Wide enough that trials which lie close together also look it."""
    return values.min() / 2.5, values.max() * 2.5


def _plain_log_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter(NullFormatter())
