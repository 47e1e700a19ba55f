"""`python -m aurora.bench.files PICTURE`: what a file's coding takes beside the network."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from aurora.base.errors import exit_on_error
from aurora.images.rewriting import Part, Treatment, rewrite_file
from aurora.inference.treatment import treatment_of
from aurora.workflow.references import load

#: After one run that prepares the network.
RUNS = 3


def time_once(source: Path, treatment: Treatment) -> dict[str, float]:
    """In seconds. Of a stack, reading is that of its first page, and writing all other coding."""
    starts, network = [], 0.0

    def timed(part: Part) -> np.ndarray:
        nonlocal network
        starts.append(time.perf_counter())
        result = treatment.apply(part)
        network += time.perf_counter() - starts[-1]
        return result

    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        rewrite_file(source, Path(folder, "result"), replace(treatment, apply=timed))
        end = time.perf_counter()
    return {"reading": starts[0] - start, "network": network, "writing": end - starts[0] - network}


if __name__ == "__main__":
    with exit_on_error():
        builtin = treatment_of(load("builtin"))
        _, *runs = (time_once(Path(sys.argv[1]), builtin) for _ in range(1 + RUNS))
        print(", ".join(f"{name} {median(run[name] for run in runs):.2f} s" for name in runs[0]))
