"""A project's own network, loss and noise."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from jobs import assert_identical, smooth_dataset, trained
from projects import Project, manuals_example, project_in, stages_run

import aurora
from aurora import stages
from aurora.base.errors import AuroraError
from aurora.networks.weights import Model
from aurora.settings import load_settings
from aurora.sources.sample import sample_folder
from aurora.training.config import Job
from aurora.workflow.trust import store_model

MODULE, SETTINGS = manuals_example()
IMAGE = np.random.default_rng(0).random((20, 24, 3), np.float32)


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def configure(module=MODULE, *overlays, file="mine.py"):
        project_in(tmp_path, monkeypatch, SETTINGS, {"train": {"steps": 10}}, *overlays)
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(module)
        return load_settings()

    return configure


def job_of(settings):
    dataset = smooth_dataset(Path("shards").resolve())
    mix = {name: replace(part, source="ramps") for name, part in settings.mix.items()}
    sections = settings.model, settings.optimizer, settings.train, settings.own_code
    return Job(replace(dataset, mix=mix), *sections)


@pytest.mark.scenario
def test_the_manuals_example_from_the_search_to_the_served_model(tmp_path):
    assert len(MODULE.splitlines()) < 30
    project = Project.create(tmp_path / "project", SETTINGS, {"compute": {"workers": 1}})
    (project.folder / "mine.py").write_text(MODULE)
    assert "models:/shallow@champion is version 1" in project.run("dvc", "repro")
    scores = project.read("reports/metrics.json")["scores"]["sample"]["test"]
    assert scores["psnr"] > scores["input_psnr"] + 1

    (project.folder / "mine.py").write_text(f"# A comment.\n{MODULE}\nclass Unused: ...\n")
    assert stages_run(project.run("dvc", "repro", "evaluate")) == ["fetch"]
    (project.folder / "mine.py").write_text(MODULE.replace(".relu()", ".tanh()"))
    project.run("dvc", "repro", "fetch")
    stale = re.findall(r"^(\w+):", project.run("dvc", "status"), re.MULTILINE)
    assert set(stale) == {"fetch", "tune", "train", "evaluate", "register"}

    # The champion is still the network that was trained, here and where there is no project.
    shutil.copy(sample_folder() / "text.png", project.folder)
    project.run(
        "aurora",
        "denoise",
        "text.png",
        "-o",
        "out",
        "-m",
        "models:/shallow/1",
        "--precision",
        "fp32",
    )
    project.run("aurora", "export", "-m", "models:/shallow/1")
    [served] = project.folder.glob(".aurora/artifacts/*/artifacts/model-*")
    script = (
        "import sys, mlflow, numpy as np; from PIL import Image; "
        "noisy, ours = (np.asarray(Image.open(f'project/{f}text.png')) for f in ('', 'out/')); "
        "theirs = mlflow.pyfunc.load_model(sys.argv[1]).predict(noisy).astype(int); "
        "assert abs(theirs - ours).max() <= 1 < abs(theirs - noisy).max()"
    )
    Project(tmp_path, MLFLOW_DISABLE_TELEMETRY="true").run("python", "-c", script, str(served))


def test_a_job_carries_its_code_as_it_was_to_a_process_that_has_no_project(configure, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/sizes.py").write_text("DELTA = 0.05")
    late_import = "    from parts.sizes import DELTA\n    return nn.functional"
    module = MODULE.replace("    return nn.functional", late_import).replace("=0.05", "=DELTA")
    job = job_of(settings := configure(module))
    job = replace(job, start=Model(settings.network()))
    losses = trained(job).history.losses
    (tmp_path / "mine.py").unlink()
    shutil.rmtree(tmp_path / "parts")
    script = (
        "import sys, pickle, jobs; "
        "print(jobs.trained(pickle.load(sys.stdin.buffer)).history.losses)"
    )
    worker = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps(job),
        cwd=Path(__file__).parent,
        capture_output=True,
    )
    assert worker.stdout.decode().strip() == str(losses), worker.stderr.decode()


def test_the_key_follows_what_the_code_computes(configure):
    key = job_of(configure()).key
    edited = [("0.05", "0.06"), (".relu()", ".tanh()"), ("/ 255", "/ 256")]
    assert len({key, *(job_of(configure(MODULE.replace(*edit))).key for edit in edited)}) == 4
    moved = json.loads(json.dumps(SETTINGS).replace("mine:", "nets.ours:"))
    assert job_of(configure(f"# Moved.\n{MODULE}", moved, file="nets/ours.py")).key == key


def test_noise_that_ignores_the_generator_and_works_in_place_is_still_sound(configure):
    careless = (
        MODULE.split("        rows =")[0] + "        return clean.add_(torch.randn_like(clean))"
    )
    noise, clean = configure(careless).mix["bands"].noise, torch.zeros(2, 3, 8, 8)

    def twice(seed):
        generator = torch.Generator().manual_seed(seed)
        return [noise(clean, generator) for _ in range(2)]

    assert_identical(twice(1), twice(1))
    assert len({float(noisy.sum()) for noisy in [*twice(1), *twice(2), clean]}) == 5
    assert not clean.any()


@pytest.mark.parametrize(
    "declaration",
    [
        "@dataclass(frozen=True, kw_only=True)\nclass Banding(aurora.Noise):\n    strength: float",
        "class Banding(aurora.Noise):\n    def __init__(self, strength): self.strength = strength",
        "class Base(aurora.Noise):\n    strength: float\nclass Banding(Base):\n    other: int = 1",
    ],
)
def test_other_ways_to_declare_a_noise(configure, declaration):
    module = MODULE.replace("class Banding(aurora.Noise):\n    strength: float = 10", declaration)
    noise = configure(f"from dataclasses import dataclass\n{module}").mix["bands"].noise
    assert (noise.noise.strength, noise.settings()) == (25, SETTINGS["mix"]["bands"]["noise"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Shallow", "class Shalow", "mine has no 'Shallow'; did you mean 'Shalow'"),
        ("import torch\n", "import torch,\n", r"cannot read the module mine: .*line 1"),
        ("import torch\n", "import absent\n", r"mine\.py, line 1: ModuleNotFoundError"),
        ("(aurora.Network)", "(nn.Module)", r"must be a subclass of aurora\.Network"),
        ("margin = 2", "reach = 2", "needs a `margin`"),
        ("margin = 2", "margin = 1", "sees at least 2 pixels"),
        ("width=16", "size=16", "has no option 'width'"),
        ("image - self.last(", "image - self.lost(", r"mine\.py, line 17: AttributeError"),
        ("image - self.last(", "self.first(image)[:, :3] - 0 * torch.sum(", "never uses its last"),
        ("return image - self.last(", "return (", "must return a tensor of its input's shape"),
        ('"sum"', '"mean"', "averages over the batch"),
        ('"sum"', '"none"', "must return one number"),
        ("strength: float", "power: float", r"mix\.bands\.noise\.strength: no such setting"),
        ("return clean + self", "return self", "must return a tensor of its input's shape"),
    ],
)
def test_mistakes_are_named_before_any_worker_starts(configure, old, new, message):
    assert old in MODULE
    with pytest.raises(AuroraError, match=message):
        stages.check_own_code(configure(MODULE.replace(old, new)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("os:system", r"no os\.py in the project"),
        ("../x:Net", "as module:Name"),
        ("json:Shallow", "library's name"),
    ],
)
def test_only_the_projects_own_modules_are_taken(configure, tmp_path, name, message):
    (tmp_path / "json.py").write_text(MODULE)
    with pytest.raises(AuroraError, match=message):
        configure(MODULE, {"model": {"network": name}})


def test_a_weights_file_gets_no_code_run_that_the_settings_do_not_name(
    configure, tmp_path, monkeypatch
):
    network = configure().network().eval()
    torch.nn.init.normal_(network.last.weight, std=0.01)
    store_model(Model(network), path := tmp_path / "model.safetensors")
    expected = aurora.load(path).denoise(IMAGE)

    configure(MODULE.replace(".relu()", ".tanh()"))
    np.testing.assert_array_equal(aurora.load(path).denoise(IMAGE), expected)
    shutil.rmtree(tmp_path / ".aurora/code")
    with pytest.raises(AuroraError, match="another version of mine:Shallow"):
        aurora.load(path)

    project_in(tmp_path, monkeypatch)
    (tmp_path / "mine.py").write_text(f"open('imported', 'w').close()\n{MODULE}")
    with pytest.raises(AuroraError, match="runs only code that your settings name"):
        aurora.load(path)
    assert not (tmp_path / "imported").exists()
