"""The circumstances of a run, kept on it: the code, the data, the machines and the time taken."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag

from aurora.adapters.mlflow.connection import client, reliably, tolerating
from aurora.adapters.mlflow.tracking import COMMIT_TAG, UNCOMMITTED_TAG, TrackedRun, metric_name
from aurora.base.files import fingerprint
from aurora.data.catalogue import Entry

SEARCH_RUN_TAG = "aurora.search_run"
HARDWARE_TAG, WORKERS_TAG, THREADS_TAG = "aurora.hardware", "aurora.workers", "aurora.threads"
GRADIENT_SYNC_TAG = "aurora.gradient_sync"
#: Summed over every sitting: the time, and that time for each core or GPU.
_COSTS = "seconds", "core_seconds", "gpu_seconds"
#: At most this much of a sitting goes uncounted when it is killed.
_SECONDS_BETWEEN_COUNTS = 30


@contextmanager
def counting_cost(run: TrackedRun) -> Iterator[Callable[[int, float], None]]:
    """Add the block's time to the run's cost.

    Yields `count(cores, gpus)`, which charges the time since its last call at those rates.
    """
    totals = {name: run.run.data.metrics.get(name, 0.0) for name in _COSTS}
    counted_at = logged_at = time.monotonic()
    rates = 0, 0.0

    def count(cores: int, gpus: float) -> None:
        nonlocal counted_at, logged_at, rates
        now, rates = time.monotonic(), (cores, gpus)
        for name, rate in zip(_COSTS, (1, cores, gpus), strict=True):
            totals[name] += rate * (now - counted_at)
        counted_at = now
        if now - logged_at >= _SECONDS_BETWEEN_COUNTS:
            logged_at = now
            run.log(0, totals, again=True)

    try:
        yield count
    finally:
        count(*rates)
        run.log(0, totals, again=True)


def record_hardware(run: TrackedRun, hardware: str, workers: int, threads: int) -> None:
    for tag, value in {HARDWARE_TAG: hardware, WORKERS_TAG: workers, THREADS_TAG: threads}.items():
        run.tag(tag, str(value))


def record_data(run: TrackedRun, images: list[Entry]) -> None:
    """One MLflow dataset for each source and split."""
    inputs = []
    for source, split in Counter((image.source, image.split) for image in images):
        own = [image for image in images if (image.source, image.split) == (source, split)]
        profile = {"num_rows": len(own), "scenes": len({image.scene for image in own})}
        dataset = Dataset(
            name=f"{metric_name(source)}/{split}",
            digest=fingerprint(sorted(sorted(image.files.items()) for image in own)),
            source_type="code",
            source=json.dumps({"tags": {"aurora.source": source}}),
            profile=json.dumps(profile),
        )
        inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", split)]))
    if inputs:
        reliably(lambda: client().log_inputs(run.id, inputs))


def circumstances_of(run_id: str | None) -> dict[str, Any]:
    """None stands for what the run did not record."""
    tags, metrics = _data_of(run_id)
    search = _data_of(tags.get(SEARCH_RUN_TAG))[1]
    cost = {
        stage: {name: round(counted[name], 1) for name in _COSTS}
        for stage, counted in {"training": metrics, "search": search}.items()
        if _COSTS[0] in counted
    }
    changed = tags.get(UNCOMMITTED_TAG)
    return {
        "commit": tags.get(COMMIT_TAG),
        "uncommitted": changed and [name for name in changed.split(", ") if name != "nothing"],
        "hardware": tags.get(HARDWARE_TAG),
        "workers": int(tags[WORKERS_TAG]) if WORKERS_TAG in tags else None,
        "threads": int(tags[THREADS_TAG]) if THREADS_TAG in tags else None,
        "cost": cost or None,
    }


def _data_of(run_id: str | None) -> tuple[dict[str, str], dict[str, float]]:
    with tolerating("RESOURCE_DOES_NOT_EXIST"):
        if run_id:
            data = client().get_run(run_id).data
            return data.tags, data.metrics
    return {}, {}
