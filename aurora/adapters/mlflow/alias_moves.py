"""Moving an alias, with a record of when, by whom, from what and why."""

import getpass
import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from mlflow.entities.model_registry import ModelVersion

from aurora.adapters.mlflow.connection import client
from aurora.base.errors import AuroraError
from aurora.base.revision import git

#: Each move is a tag on the version that gained the alias: a sentence, under this and its time.
_PREFIX, _TIME = "aurora.moved.", "%Y%m%dT%H%M%S.%fZ"
_SENTENCE = re.compile(r"(\S+) from (?:version (\d+)|nobody), by ([^:]*)(?:: (.*))?", re.DOTALL)
MAX_REASON = 2000


@dataclass(frozen=True)
class Move:
    #: In ISO 8601.
    time: str
    alias: str
    version: int
    previous: int | None
    by: str
    reason: str | None

    def __str__(self) -> str:
        source = f" from version {self.previous}" if self.previous else ""
        return (
            f"{self.time[:16].replace('T', ' ')} UTC  {self.alias} moved{source} to version "
            f"{self.version}, by {self.by}" + (f": {self.reason}" if self.reason else "")
        )


def check_move(alias: str, reason: str | None) -> None:
    if not re.fullmatch(r"[\w-]+", alias, re.ASCII) or re.fullmatch(r"latest|v\d+", alias.lower()):
        raise AuroraError(
            f"an alias is a word such as staging, but not latest or v2; not '{alias}'"
        )
    if len(reason or "") > MAX_REASON:
        raise AuroraError(f"a reason has at most {MAX_REASON:,} characters")


def record_move(
    name: str, number: int, alias: str, previous: int | None, reason: str | None
) -> None:
    source = f"version {previous}" if previous else "nobody"
    sentence = f"{alias} from {source}, by {_user()}" + (f": {reason}" if reason else "")
    key = _PREFIX + datetime.now(UTC).strftime(_TIME)
    client().set_model_version_tag(name, str(number), key, sentence)


def moves(versions: list[ModelVersion]) -> list[Move]:
    """Oldest first."""
    found = []
    for version in versions:
        for key, sentence in version.tags.items():
            if key.startswith(_PREFIX) and (parts := _SENTENCE.fullmatch(sentence)):
                time = datetime.strptime(key.removeprefix(_PREFIX), _TIME).replace(tzinfo=UTC)
                alias, previous, by, reason = parts.groups()
                numbers = int(version.version), int(previous) if previous else None
                found.append(Move(time.isoformat(), alias, *numbers, by, reason))
    return sorted(found, key=lambda move: move.time)


def _user() -> str:
    name = os.environ.get("MLFLOW_TRACKING_USERNAME") or git("config", "user.name").stdout
    return (name.strip() or getpass.getuser()).replace(":", " ")
