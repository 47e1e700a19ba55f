"""The state of the project's code and settings in Git."""

import os
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess, run

from aurora.base.project import experiment_name

_DECIDING_FILES = "*.py", "params.yaml", "dvc.yaml", "splits.json"


@dataclass(frozen=True)
class Revision:
    commit: str | None
    #: The code and settings that differ from the commit's.
    uncommitted: list[str]
    #: The DVC experiment that is running.
    experiment: str | None


def current_revision() -> Revision:
    experiment = experiment_name()
    if not (commit := _git("rev-parse", "--verify", "HEAD").strip()):
        return Revision(None, [], experiment)
    changed = _git("diff", "HEAD", "--name-only", "--relative", "-z", "--", *_DECIDING_FILES)
    changed += _git("ls-files", "--others", "--exclude-standard", "-z", "--", *_DECIDING_FILES)
    names = set(filter(None, changed.split("\0")))
    # By content too, since a leaderboard's runs have settings in a folder that Git ignores.
    params = Path("params.yaml")
    if params.is_file() and _git("hash-object", str(params)) != _git(
        "rev-parse", f"HEAD:./{params}"
    ):
        names.add(params.name)
    return Revision(commit, sorted(names), experiment)


def git(*arguments: str, root: Path | None = None, **variables: str) -> CompletedProcess[str]:
    """Run Git in `root`, with `variables` added to the environment. It may fail."""
    command, environment = ["git", *arguments], os.environ | variables
    return run(command, cwd=root, env=environment, capture_output=True, text=True, errors="replace")


def _git(*arguments: str) -> str:
    return "" if (done := git(*arguments)).returncode else done.stdout
