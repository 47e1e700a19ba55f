"""Signals to a run on one machine: SIGTERM by each way that it can come, and a hung worker."""

import os
import re
import signal
import time
from contextlib import suppress

import psutil
import pytest
from disturbances import NO_SEARCH, follow
from projects import Project, wait_for

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def every_service_running():
    """None is needed."""


def to_dvc(dvc):
    dvc.terminate()


def to_the_stage(dvc):
    family = [dvc, *dvc.children(recursive=True)]
    (stage,) = [process for process in family if process.cmdline()[1:2] == ["-m"]]
    stage.terminate()


def to_the_group(dvc):
    os.killpg(dvc.pid, signal.SIGTERM)


def running(processes):
    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(lives, processes))


def find_workers(process):
    workers = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            workers += [child] * child.name().startswith("ray::RayTrainW")
    return workers


def test_sigterm_saves_within_20_seconds_and_a_hung_worker_restarts(projects, undisturbed):
    only_on_notice = {"compute": {"checkpoint_seconds": 3600, "patience_seconds": 64}}
    project = Project.create(projects / "terminated", NO_SEARCH, only_on_notice)
    project.run("dvc", "repro", "tune")
    command, saved = ("dvc", "repro", "--single-item", "train"), 0
    for send in (to_dvc, to_the_stage, to_the_group):
        process, printed = follow(project, *command)
        wait_for(lambda: "Training on 2" in printed(), process)  # noqa: B023
        dvc = psutil.Process(process.pid)
        family, sent = [dvc, *dvc.children(recursive=True)], time.monotonic()
        send(dvc)
        while left := running(family):
            assert time.monotonic() - sent < 20, (send.__name__, left, printed())
            time.sleep(0.1)
        print(f"{send.__name__}: ended in {time.monotonic() - sent:.1f} s")

        assert process.wait() != 0
        assert "Traceback" not in printed()
        (step,) = map(int, re.findall(r"Saved step (\d+)", printed()))
        assert step > saved
        assert list(project.folder.glob(f".aurora/checkpoints/*/step-{step:09}-*"))
        saved = step

    process, printed = follow(project, *command)
    wait_for(lambda: "Gradients are synchronized" in printed(), process)
    hung, _ = find_workers(process)
    hung.suspend()
    try:
        assert process.wait(600) == 0, printed()
    finally:
        survivors = running([hung])
        for survivor in survivors:
            survivor.kill()
    assert survivors == []
    assert re.search(r"Worker \d failed", printed())
    assert printed().count(f"Continuing from the checkpoint at step {saved}\n") == 2
    assert project.outcome() == undisturbed.outcome()
