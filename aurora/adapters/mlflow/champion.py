"""Who holds the alias `champion`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from mlflow.entities.model_registry import ModelVersion

from aurora.adapters.mlflow.against_builtin import Meeting
from aurora.adapters.mlflow.alias_moves import check_move, record_move
from aurora.adapters.mlflow.connection import client, explained, is_empty
from aurora.adapters.mlflow.versions import CHAMPION, aliases, downloaded, versions
from aurora.base.errors import AuroraError

if TYPE_CHECKING:  # It would bring torch into `aurora promote`.
    from aurora.training.judging import Judgement

#: A version's one contest: PENDING, then CLAIMING while it takes the alias, then the verdict.
CONTEST_TAG = "aurora.contest"
ABSENT, PENDING, CLAIMING, WON = "did not compete", "pending", "claiming", "won"
BY_HAND = "settled by hand"
#: On the registered model: the version that last won the alias, or BY_HAND.
WINNER_TAG = "aurora.winner"
#: On the registered model: when its champion became the default of its job, in Unix milliseconds.
DEFAULT_SINCE_TAG = "aurora.default_since"
#: The verdict on a challenger whose mean score is higher, without evidence that it is better.
INCONCLUSIVE = "was not clearly better"
#: In dB. A network that returns its input differs from it by less.
LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Champion:
    version: ModelVersion
    #: Its meeting with the built-in model, if that prevailed and nobody chose this one by hand.
    behind_builtin: Meeting | None
    is_manual: bool
    #: The value of `DEFAULT_SINCE_TAG`, or 0 if it has never been set.
    default_since: int

    @property
    def address(self) -> str:
        return f"models:/{self.version.name}@{CHAMPION}"


def current_champion(name: str) -> Champion | None:
    with explained():
        if is_empty() or not (number := aliases(name).get(CHAMPION)):
            return None
        known = {int(version.version): version for version in versions(name)}
        if number not in known:
            raise AuroraError(f"the champion of '{name}' was not registered by Aurora")
        # Earlier releases did not record the winner, and there the latest to win was it.
        won = [n for n, version in known.items() if _verdict(version).startswith(WON)]
        tags = client().get_registered_model(name).tags
    is_manual = str(tags.get(WINNER_TAG, max(won, default=None))) != str(number)
    meeting = Meeting.of(known[number])
    is_behind = meeting and meeting.favours_builtin and not is_manual
    default_since = int(tags.get(DEFAULT_SINCE_TAG, 0))
    return Champion(known[number], meeting if is_behind else None, is_manual, default_since)


class VersionScorer:
    """Scores each version once on the current validation data, and against the built-in model.

    `judge` scores a weights file. `judge_builtin` is None if the built-in model has another task.
    """

    def __init__(
        self,
        judge: Callable[[Path], "Judgement"],
        judge_builtin: Callable[[], "Judgement"] | None = None,
    ) -> None:
        self._judge, self._judge_builtin = judge, judge_builtin and cache(judge_builtin)
        self._results: dict[tuple[str, int], Judgement] = {}

    def score_version(self, name: str, number: int) -> "Judgement":
        if (name, number) not in self._results:
            with downloaded(client().get_model_version(name, str(number))) as weights:
                result = self._judge(weights)
            if self._judge_builtin:
                builtin = self._judge_builtin()
                facts = result.measure, result.is_reliable, (result - builtin).is_improvement
                Meeting(result.score, builtin.score, *facts).record(name, number)
            self._results[name, number] = result
        return self._results[name, number]

    def decide_challenge(self, challenger: "Judgement", name: str, number: int) -> str:
        """Return the outcome of `challenger` against version `number`, the champion of `name`."""
        lead = challenger - self.score_version(name, number)
        if lead.mean <= 0:
            return "lost"
        has_evidence = lead.is_improvement
        if not has_evidence and self._judge_builtin:
            # While the built-in model is used in the incumbent's place, it is the one to beat.
            incumbent = current_champion(name)
            if incumbent and incumbent.behind_builtin:
                has_evidence = (challenger - self._judge_builtin()).is_improvement
        return WON if has_evidence and challenger.is_reliable else INCONCLUSIVE


def compete(
    newcomer: ModelVersion, scorer: VersionScorer, yardsticks: dict[str, float]
) -> str | None:
    """Hold the newcomer's contest and return the verdict, or None if it was held before.

    `yardsticks` are the scores of models that cannot take the alias.
    """
    name, number = newcomer.name, int(newcomer.version)
    score = partial(scorer.score_version, name)

    def declare(state: str) -> str:
        client().set_model_version_tag(name, str(number), CONTEST_TAG, state)
        return state

    def conclude(outcome: str, rival: int | None) -> str:
        figure = own.measure.figure
        against = f"the noisy input has {figure(own.input_score)}"
        if rival and rival != number:
            against = f"version {rival} has {figure(score(rival).score)}: {own - score(rival)}"
        others = "".join(f"; {other} has {figure(value)}" for other, value in yardsticks.items())
        return declare(f"{outcome}: {own.measure.in_words(own.score)}, and {against}{others}")

    if _verdict(client().get_model_version(name, str(number))) == ABSENT:
        declare(PENDING)  # An experiment registered these weights first.
    # Read before the alias: what these versions did shows in the incumbent, and others are rivals.
    decided = {int(v.version) for v in versions(name) if not _is_undecided(v)}
    if number in decided:
        return None

    own, incumbent = score(number), aliases(name).get(CHAMPION)
    if not own.score > own.input_score + LEAST_GAIN:
        return conclude("lost", None)
    if incumbent and incumbent != number:
        try:
            outcome = scorer.decide_challenge(own, name, incumbent)
        except AuroraError as error:
            return f"could not meet the champion ({error}); `aurora promote {number}` replaces it"
        if outcome != WON:
            return conclude(outcome, incumbent)

    # MLflow cannot write an alias conditionally. So claims are made public first, and after each
    # write we look for rivals again: whoever writes last has seen every claim.
    declare(CLAIMING)
    winner = None
    while True:
        claims = {int(v.version) for v in versions(name) if _has_claimed(v)} - decided
        best = max(claims | {number}, key=lambda version: (score(version).score, -version))
        if best == winner:
            break
        client().set_registered_model_tag(name, WINNER_TAG, str(winner := best))
        client().set_registered_model_alias(name, CHAMPION, str(winner))
    if winner != number:
        return conclude("lost", best)
    verdict = conclude(WON, incumbent)
    if incumbent != number:
        record_move(name, number, CHAMPION, incumbent, f"it {verdict}")
    return verdict


def promote(name: str, number: int, alias: str = CHAMPION, reason: str | None = None) -> int | None:
    """Move an alias by hand, to any version. Return the version that held it."""
    check_move(alias, reason)
    known = {int(version.version): version for version in versions(name)}
    if number not in known:
        raise AuroraError(f"the registry has no version {number} of '{name}'; see `aurora models`")
    previous = aliases(name).get(alias)
    if alias == CHAMPION:
        _overrule_contests(name, known, (number, previous))
        mark_as_default(name)
    client().set_registered_model_alias(name, alias, str(number))
    record_move(name, number, alias, previous, reason)
    return previous


def mark_as_default(name: str) -> None:
    client().set_registered_model_tag(name, DEFAULT_SINCE_TAG, str(time.time_ns() // 10**6))


def _overrule_contests(
    name: str, known: dict[int, ModelVersion], involved: tuple[int | None, ...]
) -> None:
    # On the next run, a choice by hand would be undone by a contest that a crash left open, or by
    # the first contest of the version that it displaces.
    for held, version in known.items():
        if _is_undecided(version) or (_verdict(version) == ABSENT and held in involved):
            client().set_model_version_tag(name, version.version, CONTEST_TAG, BY_HAND)
    client().set_registered_model_tag(name, WINNER_TAG, BY_HAND)


def _verdict(version: ModelVersion) -> str:
    return version.tags.get(CONTEST_TAG, "")


def _is_undecided(version: ModelVersion) -> bool:
    return _verdict(version) in (PENDING, CLAIMING)


def _has_claimed(version: ModelVersion) -> bool:
    return _verdict(version).startswith((CLAIMING, WON))
