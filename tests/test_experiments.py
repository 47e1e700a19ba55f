"""The leaderboard's and the study's runs, with the real DVC and stages that take no time."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from projects import wait_for

from aurora.base.errors import AuroraError
from aurora.study import result_of
from aurora.workflow.experiments import workbench
from aurora.workflow.leaderboard import parse_entrant
from aurora.workflow.scaffold import create_project

STAGES = """
stages:
  fetch:
    cmd:
      - mkdir -p build/fetch
      - cp data/images build/fetch/learning.json
      - cp data/images build/fetch/test.json
    always_changed: true
    outs: [build/fetch/learning.json, build/fetch/test.json]
  evaluate:
    cmd: exec "$PYTHON" mine/score.py
    deps: [build/fetch/test.json, mine]
    params: [train.seed]
    outs: [build/history.json, reports/plots]
"""
SCORE = """
import json, os, pathlib, time
root = pathlib.Path(os.environ["DVC_ROOT"])
with open(root / ".aurora/runs", "a") as runs:
    print(os.getpid(), file=runs)
while (root / ".aurora/hold").exists():
    time.sleep(0.05)
os.makedirs("reports/plots")
seen = [open("build/fetch/test.json").read(), "first code"]
json.dump(seen, open("reports/plots/images.json", "w"))
json.dump({"batches": []}, open("build/history.json", "w"))
"""
STUDY = """
from aurora.base.errors import exit_on_error
from aurora.workflow.experiments import workbench
with exit_on_error(), workbench() as bench:
    bench.run("other", {"train.seed": 7}, "evaluate")
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Its data and its own code are not committed."""
    create_project(folder := tmp_path / "my %20 #1?", "smoke")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHON", sys.executable)
    for name, text in {
        "dvc.yaml": STAGES,
        "mine/score.py": SCORE,
        "data/images": "first data",
        "dvc.lock": "schema: '2.0'\nstages: {}\n",
        "build/history.json": "the project's own",
        ".aurora/runs": "",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    return folder


def own_files():
    names = ["params.yaml", "dvc.lock", "build/history.json", ".git/index", ".git/HEAD"]
    return {name: (Path(name).read_bytes(), Path(name).stat().st_mtime_ns) for name in names}


def runs():
    return Path(".aurora/runs").read_text().split()


def studied():
    with workbench() as bench:
        return result_of(bench, "adam", 5)["images"]


def test_a_study_is_kept_only_for_the_same_data_and_code(project):
    before = own_files()
    assert studied() == studied() == ["first data", "first code"]
    assert len(runs()) == 1
    Path("mine/score.py").write_text(SCORE.replace("first code", "new code"))
    with workbench() as bench:
        assert result_of(bench, "adam", 5)["images"] == ["first data", "new code"]
        Path("data/images").write_text("new data")
        with pytest.raises(AuroraError, match="the images changed between runs"):
            result_of(bench, "adam", 5)
    assert studied() == ["new data", "new code"]
    assert own_files() == before

    shown = subprocess.check_output([sys.executable, "-m", "dvc", "exp", "show", "--json"])
    [_, commit] = json.loads(shown)
    assert len(commit["experiments"]) == 3
    for experiment in commit["experiments"]:
        assert experiment["name"].startswith("adam-seed-5-")
        assert experiment["revs"][0]["data"]["params"]["params.yaml"]["data"]["train"]["seed"] == 5


def test_changed_settings_are_read_as_the_projects_own_are(project):
    settings = Path("params.yaml").read_text()
    Path("params.yaml").write_text(settings.replace("  name: null", "  name: 2024"))
    with workbench() as bench:
        changed = bench.settings({"model.options": {"width": 4}})
    assert (changed.model_name, changed.model.options) == ("2024", {"width": 4})


@pytest.mark.parametrize("ending", ["finish", "terminate", "kill"])
def test_the_project_is_untouched_however_a_run_ends(project, ending):
    before = own_files()
    Path(".aurora/hold").touch()
    process = subprocess.Popen([sys.executable, "-c", STUDY], start_new_session=True)
    try:
        stage = psutil.Process(int(wait_for(runs, process)[0]))
        assert own_files() == before
        with Path("params.yaml").open("a") as settings:
            settings.write("# edited meanwhile\n")
        edited = own_files()
        if ending == "terminate":
            process.terminate()
            process.wait()
            assert not stage.is_running() or stage.status() == psutil.STATUS_ZOMBIE
        elif ending == "kill":
            os.killpg(process.pid, signal.SIGKILL)
    finally:
        Path(".aurora/hold").unlink()
    assert (process.wait() == 0) == (ending == "finish")
    if ending == "kill":
        with workbench():
            pass
    assert own_files() == edited
    assert list(Path(".aurora/experiments").iterdir()) == []


@pytest.mark.parametrize(
    ("entrant", "network", "options"),
    [
        ("jain-seung", "jain-seung", {}),
        ("diva:", "diva", {}),
        ("diva:interaction=false, width=32,", "diva", {"interaction": False, "width": 32}),
        ("mine:Net", "mine:Net", {}),
        ("nets.mine:Net:width=8", "nets.mine:Net", {"width": 8}),
        ("mine:Net:widths=[8,16],block=a:B", "mine:Net", {"widths": [8, 16], "block": "a:B"}),
    ],
)
def test_an_entrant_is_a_network_with_options(entrant, network, options):
    assert parse_entrant(entrant) == (network, options)


@pytest.mark.parametrize("entrant", ["", "width=8", "a:B:width", "diva:a=1=2", "diva:a=[1"])
def test_a_malformed_entrant_is_shown_the_form(entrant):
    with pytest.raises(AuroraError, match="write a network as in"):
        parse_entrant(entrant)
