"""Real projects, driven through the commands that a user types."""

import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from ruamel.yaml import YAML
from safetensors.torch import save

from aurora.base.privacy import NO_TELEMETRY
from aurora.networks.weights import read_weights
from aurora.recipes import render_recipe
from aurora.settings import parse_settings

TINY = {
    "fetch": {"datasets": ["sample"]},
    "mix": {"sample": {"source": "sample", "noise": {"kind": "correlated", "strength": [8, 16]}}},
    "model": {"options": {"width": 8}},
    "train": {"steps": 300, "validate_every": 100, "patch": 16},
    "compute": {"device": "cpu", "workers": 2, "threads": 1, "checkpoint_seconds": 0.5},
}


def content(*overlays, recipe="smoke"):
    return YAML(typ="safe").load(render_recipe(recipe, *overlays))


def manuals_example():
    """The module and the settings that docs/own-code.md shows."""
    page = (Path(__file__).parents[1] / "docs/own-code.md").read_text()
    blocks = dict(re.findall(r"```(python|yaml)\n(.*?)```", page, re.DOTALL))
    return blocks["python"], YAML(typ="safe").load(blocks["yaml"])


def project_in(folder, monkeypatch, *overlays):
    """The least that makes `folder` the project around this process."""
    (folder / "pipelines").mkdir(parents=True, exist_ok=True)
    (folder / "pipelines/register.py").touch()
    (folder / "params.yaml").write_text(render_recipe("smoke", TINY, *overlays))
    monkeypatch.chdir(folder)


def settings(*overlays):
    return parse_settings(content(TINY, *overlays))


def wait_for(condition, process, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process.poll() is None, f"ended early:\n{process.communicate()[0]}"
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


def kill_tree(process):
    root = psutil.Process(process.pid)
    for member in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.communicate()


class Project:
    def __init__(self, folder, **variables):
        self.folder = folder
        # Without the switches that the tests set for themselves: the product must do that.
        inherited = {name: value for name, value in os.environ.items() if name not in NO_TELEMETRY}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        identity = {
            f"GIT_{role}_{part}": value
            for role in ("AUTHOR", "COMMITTER")
            for part, value in (("NAME", "tests"), ("EMAIL", "tests@localhost"))
        }
        self.variables = inherited | identity | {"PATH": path} | variables

    @classmethod
    def create(cls, folder, *overlays, **variables):
        folder.mkdir(parents=True)
        project = cls(folder, **variables)
        project.run("aurora", "init", ".", "--recipe", "smoke")
        project.configure(*overlays)
        return project

    def configure(self, *overlays):
        (self.folder / "params.yaml").write_text(render_recipe("smoke", TINY, *overlays))

    def start(self, *command, output=subprocess.PIPE):
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def finish(self, process, succeeds=True):
        try:
            output, _ = process.communicate(timeout=600)
        except subprocess.TimeoutExpired:
            kill_tree(process)
            raise
        assert (process.returncode == 0) == succeeds, output
        return output

    def run(self, *command, succeeds=True):
        return self.finish(self.start(*command), succeeds)

    def weights(self):
        _, tensors = read_weights(self.folder / "models/model.safetensors")
        return hashlib.sha256(save(tensors)).hexdigest()

    def outcome(self):
        """The weights may be those of an early step, so the curves must match as well."""
        return self.weights(), self.read("build/history.json")

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def versions(self):
        return json.loads(self.run("aurora", "models", "--json"))


def stages_run(output):
    return re.findall(r"^Running stage '(\w+)'", output, re.MULTILINE)
