"""Published PSNR figures, and which of a model's scores may stand beside them."""

from dataclasses import dataclass

from aurora.networks.weights import Model
from aurora.scores.scoring import SetScores


@dataclass(frozen=True)
class Benchmark:
    title: str
    source: str
    #: The published figures are for this task, on this many images with this many channels.
    task: str
    count: int
    channels: int


@dataclass(frozen=True)
class BenchmarkScore:
    """A model's score on a benchmark's images."""

    psnr: float
    count: int
    #: Whether it covers the whole benchmark, and so compares with the published figures.
    whole: bool
    seen_in_training: int


BENCHMARKS = [
    Benchmark("CC15", "cc15", "denoise", 15, 3),
    Benchmark("PolyU", "polyu", "denoise", 100, 3),
    Benchmark("Set12, σ = 25", "set12", "gaussian-25", 12, 1),
    Benchmark("BSD68, σ = 25", "bsd68", "gaussian-25", 68, 1),
    Benchmark("CBSD68, σ = 25", "cbsd68", "gaussian-25", 68, 3),
]

#: A method, the paper that gives its figures, and those figures by data source.
PUBLISHED = [
    ("AuroraNet, arctan GPF", "AuroraNet paper", {"cc15": 35.59, "polyu": 38.40}),
    ("AuroraNet, Adam", "AuroraNet paper", {"cc15": 35.34}),
    ("AuroraNet, log GPF", "AuroraNet paper", {"cc15": 35.32}),
    ("AuroraNet, tanh GPF", "AuroraNet paper", {"cc15": 35.17}),
    ("AuroraNet, SGD", "AuroraNet paper", {"cc15": 35.02}),
    ("DudeNet", "AuroraNet paper", {"polyu": 38.06}),
    (
        "DudeNet",
        "DudeNet paper",
        {"cc15": 35.72, "set12": 30.52, "bsd68": 29.29, "cbsd68": 31.34},
    ),
    (
        "BM3D",
        "DudeNet paper",
        {"cc15": 35.19, "set12": 29.97, "bsd68": 28.57, "cbsd68": 30.71},
    ),
    ("DMID, a diffusion model", "DMID paper", {"cc15": 37.99, "polyu": 38.62}),
]


def entries(model: Model, sets: list[SetScores]) -> dict[str, BenchmarkScore]:
    """By source, the widest score that was measured on a benchmark's own task."""
    benchmarks = {(b.source, b.task, b.channels): b for b in BENCHMARKS}
    found = {}
    for scores in sorted(sets, key=lambda scores: len(scores.images)):
        source, _, part = scores.name.rpartition("/")
        benchmark = benchmarks.get((source, model.task, scores.channels))
        if benchmark and part != "validation":
            count, seen = len(scores.images), scores.seen_in_training
            found[source] = BenchmarkScore(
                scores.summary()["psnr"], count, count == benchmark.count, seen
            )
    return found
