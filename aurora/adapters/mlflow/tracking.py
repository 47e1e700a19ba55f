"""Runs that are found by a hash of their content, and logged to without holding up the work."""

import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from mlflow.entities import Metric, Param, Run

from aurora.adapters.mlflow.connection import client, experiment_id, reliably
from aurora.base.errors import AuroraError
from aurora.base.measures import Measure
from aurora.base.privacy import redact
from aurora.base.revision import current_revision

KEY_TAG = "aurora.key"
FAILURE_TAG = "aurora.failure"
COMMIT_TAG, UNCOMMITTED_TAG = "mlflow.source.git.commit", "aurora.uncommitted"
EXPERIMENT_TAG = "aurora.experiment"
#: A longer run's loss is logged at even intervals; the report has every step.
MAX_CURVE_POINTS = 5000


def find_run(key: str) -> Run | None:
    found = client().search_runs(
        [experiment_id()], f"tags.`{KEY_TAG}` = '{key}'", order_by=["start_time"], max_results=1
    )
    return found[0] if found else None


class TrackedRun:
    """The one run with `key`, made if need be. Logging the same point twice logs it once."""

    def __init__(
        self,
        kind: str,
        key: str,
        settings: Mapping[str, Any],
        tags: Mapping[str, str],
        revision: bool = True,
    ) -> None:
        """A new run is marked with the project's `revision` in Git, unless it is a copy."""

        def join() -> Run:
            run = find_run(key) or client().create_run(
                experiment_id(),
                tags={
                    KEY_TAG: key,
                    "aurora.kind": kind,
                    **(_revision_tags() if revision else {}),
                    **tags,
                },
                run_name=f"{kind}-{key[:8]}",
            )
            params = [Param(*item) for item in _flat(settings) if item[0] not in run.data.params]
            if params:
                client().log_batch(run.info.run_id, params=params)
            return run

        self.run = reliably(join)
        self.id: str = self.run.info.run_id
        self._logged = {
            (metric.key, metric.step)
            for name in self.run.data.metrics
            for metric in reliably(partial(client().get_metric_history, self.id, name))
        }
        self._unsent: list[Metric] = []
        self._lock = Lock()
        self._sender = ThreadPoolExecutor(1)
        self._sending: Future[None] | None = None

    def child(self, kind: str, key: str, settings: Mapping[str, Any]) -> "TrackedRun":
        return TrackedRun(kind, key, settings, {"mlflow.parentRunId": self.id})

    def rename(self, name: str) -> None:
        self.tag("mlflow.runName", name)

    def log(self, step: int, values: Mapping[str, float], again: bool = False) -> None:
        now = int(time.time() * 1000)
        with self._lock:
            self._unsent += [
                Metric(name, value, now, step)
                for name, value in values.items()
                if again or (name, step) not in self._logged
            ]
        self._logged.update((name, step) for name in values)

    def log_curves(
        self,
        batches: Iterable[Mapping[str, Any]],
        validations: Iterable[Mapping[str, Any]],
        total_steps: int,
    ) -> None:
        stride = -(-total_steps // MAX_CURVE_POINTS)
        for batch in batches:
            if batch["step"] % stride == 0:
                self.log(batch["step"], {"loss": batch["loss"], "lr": batch["lr"]})
        for score in validations:
            measure = Measure.of(score)
            values = measure.named(*measure.read(score), "validation_")
            parts = {f"validation_{measure}/{metric_name(n)}": v for n, v in score["parts"].items()}
            self.log(score["step"], values | parts)

    def send(self) -> None:
        """Start sending what was logged, unless the last lot is still on its way."""
        if self._unsent and (not self._sending or self._sending.done()):
            self._sending = self._sender.submit(self._send)

    def attach(self, path: Path) -> None:
        reliably(lambda: client().log_artifact(self.id, str(path)))

    def tag(self, name: str, value: str) -> None:
        reliably(lambda: client().set_tag(self.id, name, value))

    def end(self, status: str = "FINISHED") -> None:
        self._sender.shutdown()
        self._send()
        reliably(lambda: client().set_terminated(self.id, status))

    def _send(self) -> None:
        with self._lock:
            metrics = list(self._unsent)
        if metrics:
            reliably(lambda: client().log_batch(self.id, metrics))
        with self._lock:
            del self._unsent[: len(metrics)]


@contextmanager
def live(run: TrackedRun) -> Iterator[TrackedRun]:
    """Show `run` as running during the block, and afterwards how the block ended."""
    reliably(lambda: client().update_run(run.id, "RUNNING"))
    if FAILURE_TAG in run.run.data.tags:
        reliably(lambda: client().delete_tag(run.id, FAILURE_TAG))
    try:
        yield run
    except (KeyboardInterrupt, SystemExit):
        run.end("KILLED")
        raise
    except Exception as error:
        with suppress(AuroraError):  # A full disk would otherwise hide the first failure.
            run.tag(FAILURE_TAG, redact(str(error))[:5000])
            run.end("FAILED")
        raise
    run.end()


def metric_name(text: str) -> str:
    return "".join(c if c.isalnum() or c in "-_/" else "_" for c in text)


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{metric_name(key)}.")
        else:
            yield prefix + key, str(list(value) if isinstance(value, tuple) else value)


def _revision_tags() -> dict[str, str]:
    revision = current_revision()
    tags = {EXPERIMENT_TAG: revision.experiment} if revision.experiment else {}
    if revision.commit:
        tags[COMMIT_TAG] = revision.commit
        tags[UNCOMMITTED_TAG] = ", ".join(revision.uncommitted)[:4000] or "nothing"
    return tags
