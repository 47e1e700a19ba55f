"""`python -m aurora.bench.spinning`: what short spins cost alone, and save on a busy machine."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch

from aurora.base.spinning import SHORT_SPINS
from aurora.bench.workload import make_job, write_dataset
from aurora.builtin import builtin_weights
from aurora.inference import Denoiser
from aurora.networks.weights import load_model
from aurora.training.loop import Training
from aurora.training.team import Team

OPENMP_DEFAULT = "300000"
TRAINING_STEPS = 10


def compare(spin_counts: list[str]) -> None:
    """OpenMP reads its setting once, so each gets a process of its own."""
    print("Median seconds (and processor seconds)", flush=True)
    command = [sys.executable, "-c", f"from {__spec__.name} import measure; measure()"]
    for spins in spin_counts:
        subprocess.run(command, env=os.environ | dict.fromkeys(SHORT_SPINS, spins), check=True)


def measure() -> None:
    denoiser = Denoiser(load_model(builtin_weights("builtin:auroranet")), "cpu")
    image = np.random.default_rng(0).integers(96, 160, (512, 512, 3), dtype=np.uint8)
    with TemporaryDirectory() as folder:
        job = make_job(write_dataset(Path(folder)), batch_size=16, patch=32)
        job = replace(job, train=replace(job.train, steps=TRAINING_STEPS))
        works: dict[str, Callable[[], object]] = {
            "denoise 512×512": lambda: denoiser.denoise(image),
            f"train {TRAINING_STEPS} steps": lambda: list(
                Training(job, Team(torch.device("cpu")), None).run()
            ),
        }
        _report("alone", works, rounds=5)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                _report("beside a busy process", works, rounds=1)
            finally:
                busy.kill()


def _report(company: str, works: dict[str, Callable[[], object]], rounds: int) -> None:
    for name, work in works.items():
        laps = []
        for _ in range(rounds):
            wall, processor = time.perf_counter(), time.process_time()
            work()
            laps.append((time.perf_counter() - wall, time.process_time() - processor))
        wall, processor = map(median, zip(*laps, strict=True))
        spins = os.environ["GOMP_SPINCOUNT"]
        print(f"{spins:>6} spins, {name}, {company}: {wall:.2f} ({processor:.2f})", flush=True)


if __name__ == "__main__":
    compare(sys.argv[1:] or [*SHORT_SPINS.values(), OPENMP_DEFAULT])
