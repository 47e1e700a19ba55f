"""Running a project's pipeline with other settings, away from the project's own files.

DVC's own experiments stash and rewrite the workspace, even with --temp, so an edit made meanwhile
is lost and a kill leaves another's settings. A workbench links to the project's files, and has its
own settings, lock file and outputs. It shares DVC's cache, the checkpoints and the registry.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from io import StringIO
from pathlib import Path
from typing import Any

import psutil
from dvc.config import Config
from dvc.exceptions import DvcException
from dvc.repo import Repo
from ruamel.yaml import YAML

from aurora.base import project
from aurora.base.errors import AuroraError
from aurora.base.files import file_digest
from aurora.base.partials import scratch_folder
from aurora.settings import Settings, load_settings, parse_settings
from aurora.settings.document import read_document
from aurora.workflow.experiment_refs import head_commit, record_experiment

PARAMS, LOCK = Path("params.yaml"), Path("dvc.lock")
#: How long a stage may take to end by itself, which training spends on a checkpoint.
STOP_SECONDS = 25


class Workbench:
    """Runs changes to the settings as they were when it was set up."""

    def __init__(self, root: Path, folder: Path) -> None:
        load_settings(root / PARAMS)  # for its account of any mistake
        self._root, self._settings = root, (root / PARAMS).read_bytes()
        self._data: list[str] = []
        #: Holds the outputs of the latest run, under their usual names.
        self.folder = folder

    def settings(self, changes: dict[str, Any]) -> Settings:
        """The project's settings with `changes`, whose keys are such as "optimizer.lr"."""
        return parse_settings(read_document(self._text(changes).encode(), Settings))

    def run(self, name: str, changes: dict[str, Any], last_stage: str) -> bool:
        """Whether it succeeded. Stages that were run like this before come from DVC's cache."""
        (self.folder / PARAMS).write_text(self._text(changes), "utf-8")
        baseline = head_commit(self._root)
        # As DVC sets them for a queued experiment: stages find the real project by the first.
        variables = {"DVC_ROOT": str(self._root), "DVC_EXP_BASELINE_REV": baseline}
        if not _reproduce(last_stage, self.folder, variables | {"DVC_EXP_NAME": name}):
            return False
        self._require_same_data()
        record_experiment(self._root, baseline, name, [self.folder / PARAMS, self.folder / LOCK])
        return True

    def _require_same_data(self) -> None:
        catalogues = project.LEARNING_CATALOGUE, project.TEST_CATALOGUE
        data = [file_digest(self.folder / catalogue) for catalogue in catalogues]
        if self._data and data != self._data:
            raise AuroraError(
                "the images changed between runs, which then do not compare; run again"
            )
        self._data = data

    def _text(self, changes: dict[str, Any]) -> str:
        yaml, text = YAML(), StringIO()
        content = yaml.load(self._settings)
        for dotted, value in changes.items():
            *sections, key = dotted.split(".")
            reduce(lambda section, name: section.setdefault(name, {}), sections, content)[key] = (
                value
            )
        yaml.dump(content, text)
        return text.getvalue()


@contextmanager
def workbench() -> Iterator[Workbench]:
    if not (root := project.find_project()):
        raise AuroraError("this folder is not in a project; make one with `aurora init DIR`")
    with scratch_folder(project.state_folder() / "experiments") as folder:
        bench = Workbench(root, folder)
        try:
            _furnish(root, folder)
        except DvcException as error:
            raise AuroraError(f"DVC cannot read this project: {error}") from error
        yield bench


def _furnish(root: Path, folder: Path) -> None:
    with Repo(str(root)) as repo:
        outputs = {Path(out.fs_path) for stage in repo.stage.load_file() for out in stage.outs}
        cache = repo.config["cache"] | {"dir": repo.cache.local_cache_dir}
    apart = (".aurora", ".dvc", ".git", PARAMS, LOCK)
    _link_all_but(outputs | {root / name for name in apart}, root, folder)
    if (root / LOCK).is_file():
        shutil.copyfile(root / LOCK, folder / LOCK)
    (folder / ".dvc").mkdir()
    with Config(str(folder / ".dvc")).edit() as config:
        config["cache"] = {name: value for name, value in cache.items() if value is not None}
        config["core"] = {
            "no_scm": True,
            "analytics": False,
            "check_update": False,
            "site_cache_dir": str(folder / ".dvc" / "site"),
        }


def _link_all_but(own: set[Path], source: Path, target: Path) -> None:
    """A folder that holds any of `own` is made anew, so that nothing is written through a link."""
    for entry in source.iterdir():
        # With its .dvc file, DVC would take a link to tracked data for a change, and replace it.
        if entry in own or entry.suffix == ".dvc":
            continue
        if any(entry in path.parents for path in own):
            (target / entry.name).mkdir()
            _link_all_but(own, entry, target / entry.name)
        else:
            (target / entry.name).symlink_to(entry)


def _reproduce(stage: str, folder: Path, variables: dict[str, str]) -> bool:
    command = [sys.executable, "-m", "dvc", "repro", stage]
    process = subprocess.Popen(command, cwd=folder, env=os.environ | variables)
    try:
        return process.wait() == 0
    except KeyboardInterrupt:
        process.wait()  # The terminal has told the stage too, and DVC waits for it.
        raise
    except SystemExit:
        _terminate(psutil.Process(process.pid))
        raise


def _terminate(dvc: psutil.Process) -> None:
    """DVC does not pass the signal on, and would leave its stage running."""
    members = [*dvc.children(), dvc]
    for member in members:
        with suppress(psutil.NoSuchProcess):
            member.terminate()
    psutil.wait_procs(members, STOP_SECONDS)
