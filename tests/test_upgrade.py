"""Projects that earlier releases made, with those releases' own code from Git's history."""

import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from projects import TINY, Project, kill_tree, stages_run, wait_for
from ruamel.yaml import YAML

from aurora.workflow.scaffold import pipeline_files
from aurora.workflow.upgrade import upgrade_project

RELEASES = {"0.1.0": "2440186", "0.2.0": "c95e2a2", "0.3.0": "48cf46d"}
STEPS = 150


def unpack(release, folder):
    command = ["git", "-C", Path(__file__).parents[1], "archive", RELEASES[release]]
    if (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip("needs the repository's history")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def initialised(release, folder):
    """A project as that release's `aurora init` made it, set to run that release."""
    library = unpack(release, folder / "release")
    (folder / "project").mkdir()
    project = Project(folder / "project", PYTHONPATH=str(library))
    project.run("aurora", "init", ".", "--recipe", "smoke")
    return project


def checkpoints(project):
    return {path.name for path in project.folder.glob(".aurora/checkpoints/*/step-*")}


def upgraded(original, folder):
    shutil.copytree(original, folder, symlinks=True)
    project = Project(folder)
    assert "Replaced pipelines/train.py\n" in project.run("aurora", "upgrade")
    return project


@pytest.fixture(scope="module", params=["0.2.0", "0.3.0"])
def old(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    project = initialised(request.param, folder)
    changes = [
        TINY,
        {"train": {"steps": STEPS}, "compute": {"workers": 1, "checkpoint_seconds": 0}},
    ]
    script = f"from aurora.recipes import render_recipe as r; print(r('smoke', *{changes}))"
    (project.folder / "params.yaml").write_text(project.run("python", "-c", script))
    process = project.start("dvc", "repro")
    wait_for(lambda: checkpoints(project), process)
    kill_tree(process)
    shutil.copytree(project.folder, folder / "half-done", symlinks=True)
    project.run("dvc", "repro")
    return SimpleNamespace(release=request.param, finished=project, half_done=folder / "half-done")


@pytest.mark.scenario
def test_a_finished_project_trains_nothing_and_keeps_its_models(old, tmp_path):
    project = upgraded(old.finished.folder, tmp_path / "project")
    output = project.run("dvc", "repro")
    assert stages_run(output) == ["fetch", "prepare", "evaluate", "register"]
    assert "Already registered as auroranet version 1" in output

    # Made to run, the stages find the release's search and checkpoints.
    output = project.run("dvc", "repro", "--force", "--single-item", "tune", "train")
    assert "nothing to train" in output
    assert checkpoints(project) == checkpoints(old.finished)
    assert project.read("build/search.json") == old.finished.read("build/search.json")
    assert project.outcome() == old.finished.outcome()

    shown = json.loads(project.run("aurora", "show", "--json"))
    unknown = ["params", "images", "uncommitted", "hardware", "cost"] * (old.release == "0.2.0")
    assert shown["not_recorded"] == unknown
    assert (shown["aurora_version"], shown["own_sources"]) == (old.release, ["sample"])

    script = (
        "import aurora, mlflow, numpy; image = numpy.eye(9, dtype='uint8') * 99; "
        "loads = aurora.load, mlflow.pyfunc.load_model; "
        "ours, theirs = (load('models:/auroranet/1') for load in loads); "
        "assert (ours.denoise(image) == theirs.predict(image)).all()"
    )
    project.run("env", "MLFLOW_DISABLE_TELEMETRY=true", "python", "-c", script)


@pytest.mark.scenario
def test_a_half_done_project_continues_as_the_release_would_have(old, tmp_path):
    project = upgraded(old.half_done, tmp_path / "project")
    step = max(int(name.split("-")[1]) for name in checkpoints(project))
    output = project.run("dvc", "repro")
    assert step < STEPS
    assert f"Continuing from the checkpoint at step {step}" in output
    assert "tune" not in stages_run(output)
    ours, theirs = (
        [batch["loss"] for batch in each.read("build/history.json")["batches"]]
        for each in (project, old.finished)
    )
    assert ours[: step + 5] == pytest.approx(theirs[: step + 5], rel=1e-3)
    assert sum(ours) == pytest.approx(sum(theirs), rel=0.01)
    assert [row["aliases"] for row in project.versions()] == [["champion"]]


@pytest.mark.parametrize("release", RELEASES)
def test_edited_files_are_backed_up_and_own_stages_kept(release, tmp_path):
    folder = initialised(release, tmp_path).folder
    pristine = shutil.copytree(folder, tmp_path / "pristine")
    assert upgrade_project(pristine).backups == {}
    assert {name: (pristine / name).read_text() for name in pipeline_files()} == pipeline_files()

    edited = {
        "pipelines/train.py": (folder / "pipelines/train.py").read_text() + "# mine\n",
        "dvc.yaml": (folder / "dvc.yaml")
        .read_text()
        .replace("stages:", "stages:\n  ship: {cmd: x}"),
    }
    for name, text in edited.items():
        (folder / name).write_text(text)
    params = (folder / "params.yaml").read_bytes()
    backups = upgrade_project(folder).backups
    assert {name: path.read_text() for name, path in backups.items()} == edited
    stages = YAML(typ="safe").load(folder / "dvc.yaml")["stages"]
    assert stages == YAML(typ="safe").load(pristine / "dvc.yaml")["stages"] | {"ship": {"cmd": "x"}}
    assert (folder / "params.yaml").read_bytes() == params
    assert upgrade_project(folder).replaced == []
