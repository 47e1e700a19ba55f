"""What training as a team costs: two workers beside one bare process on the same cores."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from importlib.util import find_spec
from itertools import islice
from statistics import median

import torch

from aurora.base.stores import FolderStore
from aurora.bench.measure import Row
from aurora.bench.workload import make_job
from aurora.data.mix import Dataset
from aurora.training.compute import ComputeSettings, Plan
from aurora.training.loop import Progress, Training
from aurora.training.team import Team

NAME, BARE = "Two workers through Ray Train, CPU", "one bare process"
WARM_UP_LOOKS, LOOKS = 2, 12


def ray_rows(dataset: Dataset, device: torch.device) -> Iterator[Row]:
    from aurora.adapters.ray import cluster_address

    threads = torch.get_num_threads() // 2
    if device.type != "cpu" or not find_spec("ray") or not threads or cluster_address():
        note = "needs --device cpu, two cores, Ray, and no RAY_ADDRESS"
        yield Row(NAME, "patches/s", target=0.9, note=note)
        return
    from aurora.adapters.ray.session import ray_session
    from aurora.adapters.ray.train import train_on_ray

    job = make_job(dataset, 16, 32)
    compute = ComputeSettings(
        device="cpu",
        workers=2,
        threads=threads,
        compile=False,
        trials_per_gpu=1,
        max_restarts=0,
        checkpoint_seconds=30,
        patience_seconds=300,
    )
    # The two cannot take turns step by step, so the bare process runs before and after.
    with closing(Training(job, Team(torch.device("cpu"))).run()) as bare:
        before = _rates(bare)
        with ray_session() as scratch:
            checkpoints, plan = FolderStore(scratch / "checkpoints"), Plan(2, 2, threads, 0)
            ours = median(_rates(train_on_ray(job, checkpoints, compute, plan, scratch)))
        baseline = median(before + _rates(bare))
    yield Row(NAME, "patches/s", ours, baseline, ours / baseline, BARE, target=0.9)


def _rates(run: Iterable[Progress]) -> list[float]:
    steady = islice(run, WARM_UP_LOOKS, WARM_UP_LOOKS + LOOKS)
    return [progress.patches_per_second or 0 for progress in steady]
