"""The record of a search's trials, from which Optuna proposes the next."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from aurora.base.errors import AuroraError
from aurora.base.files import fingerprint, seed_from
from aurora.base.measures import Measure
from aurora.base.stores import Store
from aurora.search.space import Space, TuneSettings
from aurora.training.allocation import read_allocation, write_allocation
from aurora.training.config import Job
from aurora.training.edits import SEARCH, only

FORMAT_VERSION = 1


@dataclass
class Trial:
    number: int
    #: Its place in the space, and the lr, alpha and beta that follow from it.
    point: dict[str, float]
    values: dict[str, float]
    #: The validation score by step.
    scores: dict[int, float] = field(default_factory=dict)
    steps: int = 0
    status: Literal["running", "finished", "stopped", "diverged"] = "running"

    @property
    def score(self) -> float | None:
        return self.scores[max(self.scores)] if self.scores and self.status != "diverged" else None


def search_key(job: Job, tune: TuneSettings) -> str:
    """Equal for two searches only if one may use the other's trials. `job` is a trial's."""
    space = Space(tune, job.optimizer)
    # Left out when they are empty, so that the searches of earlier releases keep their keys.
    # Those moved a first point that lay outside the ranges, so such a search is another one.
    rare = filter(None, [only({SEARCH}, job.edited), not space.holds(space.first_point())])
    return fingerprint(job.key, job.definition() | {"tune": asdict(tune)}, *rare)


class Search:
    """Each trial is stored as it ends, so an interrupted search repeats only the running ones."""

    def __init__(self, settings: TuneSettings, space: Space, store: Store) -> None:
        self.settings, self._space, self._store = settings, space, store
        count = read_allocation(store, "trials") if settings.trials == "auto" else settings.trials
        #: 0 while `tune.trials: auto` has not been resolved.
        self.trial_count = count or 0
        names = [name for name in store.names() if name.startswith("trial-")]
        stored = [self._read(name) for name in names]
        self.trials = {trial.number: trial for trial in stored if trial.number < self.trial_count}

    @property
    def is_complete(self) -> bool:
        return 0 < self.trial_count <= len(self.ended)

    def set_trial_count(self, count: int) -> None:
        """Resolve `tune.trials: auto`. The search keeps this count on any other machines."""
        write_allocation(self._store, "trials", count)
        self.trial_count = count

    @property
    def ended(self) -> list[Trial]:
        return [trial for _, trial in sorted(self.trials.items()) if trial.status != "running"]

    def propose(self) -> Trial:
        number = min(set(range(self.trial_count)) - set(self.trials))
        point = self._sample(number) if number else self._space.first_point()
        values = self._space.settings_at(point) if number else self._space.first_settings()
        self.trials[number] = Trial(number, point, values)
        return self.trials[number]

    def end(self, trial: Trial, diverged: bool) -> None:
        full_length = trial.steps == self.settings.steps
        trial.status = "diverged" if diverged else "finished" if full_length else "stopped"
        record = {"format_version": FORMAT_VERSION, **asdict(trial)}
        self._store.write(f"trial-{trial.number:05}.json", json.dumps(record).encode())

    def outcome(self, measure: Measure = Measure.PSNR) -> dict[str, Any]:
        """The winner, and a row for each trial."""
        scored = [trial for trial in self.ended if trial.score is not None]
        if not scored:
            raise AuroraError("every trial diverged; lower optimizer.lr and the range tune.lr")
        # Scores after different numbers of steps cannot be compared.
        winner = max(scored, key=lambda trial: (trial.steps, trial.score))
        rows = [
            {"number": t.number, **t.values, "steps": t.steps, measure: t.score, "status": t.status}
            for t in self.ended
        ]
        return {"best": winner.values, "trials": rows}

    def _sample(self, number: int) -> dict[str, float]:
        import optuna  # slow to import, and only the search's driver needs it

        ranges: dict[str, Any] = {
            name: optuna.distributions.FloatDistribution(*span, log=True)
            for name, span in self._space.ranges.items()
        }
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=max(3, self.trial_count // 4),
            seed=seed_from(self.settings.seed, number) % 2**32,
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        states = optuna.trial.TrialState
        for trial in self.ended:
            if not self._space.holds(trial.point):
                continue
            # TPE ranks pruned trials below complete ones, by how far they got and how well.
            study.add_trial(
                optuna.trial.create_trial(
                    state=states.COMPLETE if trial.status == "finished" else states.PRUNED,
                    value=trial.score,
                    intermediate_values=trial.scores if trial.score else {0: -math.inf},
                    params=trial.point,
                    distributions=ranges,
                )
            )
        return study.ask(ranges).params

    def _read(self, name: str) -> Trial:
        try:
            record = json.loads(self._store.read(name))
            if record.pop("format_version") > FORMAT_VERSION:
                raise AuroraError(f"{self._store}/{name} is from a newer release; upgrade Aurora")
            record["scores"] = {int(step): score for step, score in record["scores"].items()}
            return Trial(**record)
        except (ValueError, KeyError, TypeError):
            raise AuroraError(f"{self._store}/{name} is corrupted; delete it") from None
