"""The commands and the real `dvc repro`, for a user who has no clean pictures."""

import json
import re

import numpy as np
import pytest
import tifffile
import torch
from projects import Project, stages_run
from stacks import shot, specimen, write
from typer.testing import CliRunner

from aurora.base.files import file_digest
from aurora.cli import app
from aurora.networks import build_network
from aurora.networks.weights import IMAGE_DIGITS, Model, read_weights, save_model
from aurora.recipes import render_recipe

SHORT = {
    "prepare": {"patch": 48, "validation_patches": 4},
    "tune": {"trials": 2, "steps": 4, "first_check": 4},
    "train": {"steps": 10, "patch": 32, "validate_every": 5},
    "compute": {"device": "cpu", "workers": 1},
}
CLEAN = np.stack([specimen(0, 256), specimen(1, 256)])


def project_for(folder, recipe, *overlays):
    project = Project.create(folder)
    (folder / "params.yaml").write_text(render_recipe(recipe, SHORT, *overlays))
    return project


def provenance_of(project):
    return read_weights(project.folder / "models/model.safetensors")[0]["provenance"]


def without_pictures(page):
    return re.sub(r"base64,[^\"]*", "", page.read_text())


def test_compare_ranks_models_on_noisy_pictures_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for scene in range(3):
        noisy = shot(specimen(scene, 64), scene, 20)
        write(tmp_path / f"noisy/{'abc'[scene]}.tif", noisy, storage="dim, with an offset")
    (tmp_path / "noisy/broken.png").write_bytes(b"no picture")
    story = {"images": [file_digest(tmp_path / "noisy/a.tif")[:IMAGE_DIGITS]]}
    save_model(
        Model(build_network("unet", 1, widths=[4], blocks=[1]), provenance=story),
        tmp_path / "idle.safetensors",
    )
    command = ["compare", "idle.safetensors", "builtin", "--noisy", "noisy", "--csv", "each.csv"]
    result = CliRunner().invoke(app, [*command, "--json"])
    idle, builtin = json.loads(result.stdout)
    assert idle["agreement"] == pytest.approx(idle["input_agreement"], abs=1e-3)
    assert 1.5 < builtin["agreement"] - builtin["input_agreement"] < 3.3
    assert (builtin["count"], builtin["winner"], builtin["reliable"]) == (3, True, True)
    assert (idle["seen_in_training"], builtin["seen_in_training"]) == (1, 0)
    assert "broken.png" in builtin["left_out"][0]
    assert result.exit_code

    text = CliRunner().invoke(app, [*command, "--overwrite"]).stdout
    written = (tmp_path / "each.csv").read_text(), without_pictures(tmp_path / "comparison.html")
    for output in (text, *written):
        assert "agreement" in output.lower()
        assert "psnr" not in output.lower()


def test_noisy_only_works_from_one_picture_of_any_channels_and_range(tmp_path):
    project = project_for(tmp_path / "project", "noisy-only")
    picture = project.folder / "data/noisy/cells.ome.tif"
    write(picture, shot(CLEAN, 0, 20), "CYX", "dim, with an offset")
    output = project.run("dvc", "repro")
    assert stages_run(output) == ["fetch", "prepare", "tune", "train", "evaluate", "register"]
    (version,) = project.versions()
    assert (version["name"], version["aliases"]) == ("equivariant-2-channels", ["champion"])
    assert version["validation_agreement"] > version["validation_input_agreement"] + 1
    told = [project.run("aurora", command) for command in ("models", "show")]
    files = [
        without_pictures(project.folder / f"reports/{n}") for n in ("report.html", "metrics.json")
    ]
    for text in (output, *told, *files):
        assert "agreement" in text
        assert "psnr" not in text.lower()

    project.run("aurora", "denoise", "data/noisy", "-o", "out", "--model", "1")
    before, after = map(tifffile.imread, (picture, project.folder / "out" / picture.name))
    truth = CLEAN * 2 + 2000
    assert np.square(after - truth).mean() < np.square(before - truth).mean() / 4


@pytest.mark.scenario
def test_frames_are_validated_against_the_mean_of_the_others(tmp_path):
    project = project_for(tmp_path / "project", "frames")
    write(project.folder / "data/noisy/still.tif", [shot(CLEAN[0], n, 20) for n in range(5)])
    project.run("dvc", "repro")
    scores = project.read("reports/metrics.json")["scores"]["noisy"]["validation"]
    expected = -10 * np.log10((20 / 255) ** 2 * (1 + 1 / 4))
    assert scores["input_agreement"] == pytest.approx(expected, abs=0.5)
    assert scores["agreement"] > expected + 3


@pytest.mark.scenario
def test_a_student_is_trained_again_when_its_teacher_changes(tmp_path):
    project = project_for(tmp_path / "project", "distil", {"train": {"teacher": "t.safetensors"}})
    write(project.folder / "data/noisy/cells.tif", shot(CLEAN[0], 0, 20))

    def teach(seed):
        torch.manual_seed(seed)
        story = {"sources": ["polyu"], "credits": ["Their credit"]}
        teacher = Model(build_network("dncnn", 1, width=4, depth=3), provenance=story)
        save_model(teacher, project.folder / "t.safetensors")
        return stages_run(project.run("dvc", "repro"))

    assert "train" in teach(0)
    assert "train" not in teach(0)
    first = provenance_of(project)
    assert "Their credit" in first["credits"]
    assert "teacher" in project.read("reports/metrics.json")["beside"]
    assert re.search(
        r"Teacher +t.safetensors, as a self", told := project.run("aurora", "show", "1")
    )
    assert "research only" in told
    assert "train" in teach(1)
    assert provenance_of(project)["teacher"] != first["teacher"]
