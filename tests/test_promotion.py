"""Promotion on evidence, through the steps of `evaluate` and `register` and a real registry."""

import numpy as np
import pytest
import torch
from folders import save
from projects import TINY
from registries import enter_project
from scipy.ndimage import gaussian_filter
from typer.testing import CliRunner

from aurora import stages
from aurora.adapters.mlflow import champion, registry, versions
from aurora.adapters.mlflow.tracking import TrackedRun
from aurora.base import project
from aurora.base.files import write_json
from aurora.cli import app
from aurora.data.held_out import validation_crops
from aurora.networks.weights import Model, save_model, weights_digest
from aurora.recipes import render_recipe
from aurora.settings import load_settings
from aurora.stages import registering
from aurora.workflow.jobs import local_dataset
from aurora.workflow.references import default_reference, resolve
from aurora.workflow.trust import store_model

FILTER_NETWORKS = """
import torch
from torch.nn.functional import avg_pool2d
import aurora

class Blur(aurora.Network):
    "Blends the input with its 3×3 mean: by `strength[0]` where it is dark, else `strength[1]`."
    margin = 1

    def __init__(self, channels=3):
        super().__init__(channels)
        self.strength = torch.nn.Parameter(torch.zeros(2))

    def forward(self, image):
        mean = avg_pool2d(image, 3, 1, 1, count_include_pad=False)
        return image + (mean - image) * torch.where(mean < 0.5, self.strength[0], self.strength[1])

class OtherBlur(Blur):
    pass
"""
DARK, BRIGHT = 60, 190


class Registry:
    """A project whose models are filters of known quality, so that nothing is trained."""

    def __init__(self, directory, monkeypatch):
        self.directory = enter_project(directory, monkeypatch)
        self.monkeypatch = monkeypatch
        (directory / "filters.py").write_text(FILTER_NETWORKS)
        self.configure()

    def configure(self, network="Blur", name=None):
        folders = {"own": {"clean": "data/train", "validation": {"clean": "data/validation"}}}
        overlay = {
            "fetch": {"datasets": [], "folders": folders, "test_share": 0},
            "mix": {"own": {"source": "own", "noise": {"kind": "poisson-gaussian", "shot": 8}}},
            "model": {"network": f"filters:{network}", "options": {}},
            "register": {"name": name},
        }
        text = render_recipe("smoke", {"train": TINY["train"]}, overlay)
        (self.directory / "params.yaml").write_text(text)
        self.settings = load_settings()

    def prepare(self, *validation_levels, size=96):
        """Write one smooth validation scene for each gray level, and run `fetch` and `prepare`."""
        names = ["train/0", *(f"validation/{index}" for index in range(len(validation_levels)))]
        for seed, (name, level) in enumerate(zip(names, [DARK, *validation_levels], strict=True)):
            texture = gaussian_filter(np.random.default_rng(seed).normal(size=(size, size)), 4)
            save(self.directory / f"data/{name}.png", level + 10 * texture / texture.std())
        stages.save_images(stages.find_images(self.settings))
        stages.cut_shards(stages.learning_images(), self.settings)

    def build_model(self, dark_strength, bright_strength):
        network = self.settings.network()
        network.strength.data = torch.tensor([dark_strength, bright_strength])
        provenance = {"key": weights_digest(network), "steps": 1}
        scores = {"validation_psnr": 1, "validation_input_psnr": 0}
        return Model(network.eval(), provenance=provenance | scores | {"sources": ["own"]})

    def replace_builtin(self, *strengths):
        save_model(self.build_model(*strengths), path := self.directory / "builtin.safetensors")
        self.monkeypatch.setattr("aurora.workflow.references.builtin_weights", lambda _: path)

    def register(self, *strengths):
        """Register a model and hold its contest. Returns the verdict."""
        store_model(model := self.build_model(*strengths), project.MODEL)
        rival = stages.score_rivals(model, self.settings)["builtin"]
        write_json(project.METRICS, {"beside": {"builtin": {"psnr": rival.score}}})
        run = TrackedRun("train", model.provenance["key"], {}, {})
        tags = {champion.CONTEST_TAG: champion.PENDING}
        version, is_new = registry.register(model, self.settings.model_name, run.id, {}, tags)
        return stages.hold_contest(registering.Registration(version, is_new, True), self.settings)

    def get_default(self):
        """Return the label of the model that a command without `--model` uses."""
        return resolve()[1]


@pytest.fixture
def models(tmp_path, monkeypatch):
    return Registry(tmp_path, monkeypatch)


@pytest.mark.parametrize("scene_count", [4, 8])
def test_chance_lead_does_not_replace_builtin_model(models, scene_count):
    models.prepare(*[DARK, BRIGHT] * (scene_count // 2))
    models.replace_builtin(0.5, 0.5)
    models.register(0.8, 0.3)  # Much better on dark scenes, and somewhat worse on bright ones.
    assert models.get_default().startswith("builtin (models:/blur@champion leads by 0.")
    models.register(0.9, 0.9)
    assert models.get_default() == "models:/blur@champion (version 2)"


@pytest.mark.parametrize("strengths", [(0.8, 0.3), (0.5005, 0.5005)], ids=["chance", "negligible"])
def test_challenger_without_evidence_does_not_replace_incumbent(models, strengths):
    models.prepare(DARK, BRIGHT, DARK, BRIGHT)
    models.replace_builtin(0.1, 0.1)
    models.register(0.5, 0.5)
    verdict = models.register(*strengths)
    assert versions.aliases("blur") == {"champion": 1}
    assert verdict.startswith("was not clearly better")


def test_one_scene_wins_with_clear_lead_over_spatial_blocks(models):
    models.prepare(DARK, size=64)
    models.replace_builtin(0.1, 0.1)
    models.register(0.5, 0.5)
    assert "95%: +" in models.register(0.6, 0.6)
    assert models.get_default() == "models:/blur@champion (version 2)"


def test_one_scene_does_not_win_if_its_blocks_disagree(models):
    models.prepare(np.where(np.arange(96) < 48, DARK, BRIGHT))
    models.replace_builtin(0.1, 0.1)
    models.register(0.4, 0.4)
    assert models.register(0.2, 0.55).startswith("was not clearly better")


def test_default_model_is_best_champion_of_any_network(models):
    models.prepare(DARK, BRIGHT)
    models.replace_builtin(0.1, 0.1)
    models.register(0.6, 0.6)
    models.configure("OtherBlur")
    assert default_reference() == ("models:/blur@champion", "")
    assert models.get_default() == "models:/blur@champion (version 1)"
    assert "lost against models:/blur@champion" in models.register(0.4, 0.4)
    assert models.get_default() == "models:/blur@champion (version 1)"
    models.register(0.9, 0.9)
    models.configure("Blur")
    assert models.get_default() == "models:/otherblur@champion (version 2)"

    assert CliRunner().invoke(app, ["promote", "1"]).exit_code == 0
    models.configure("OtherBlur")
    assert models.register(0.9, 0.9) is None
    assert models.get_default() == "models:/blur@champion (version 1)"


def test_custom_name_holds_all_networks_and_uses_no_other_name(models):
    models.prepare(DARK)
    models.replace_builtin(0.1, 0.1)
    models.register(0.9, 0.9)
    models.configure(name="camera")
    assert models.get_default() == "builtin (the registry has no champion for camera)"
    models.register(0.4, 0.4)
    models.configure("OtherBlur", name="camera")
    models.register(0.6, 0.6)
    assert models.get_default() == "models:/camera@champion (version 2)"


@pytest.mark.parametrize(("image_count", "expected"), [(1, 12), (40, 40), (150, 128)])
def test_validation_crop_count_scales_with_held_out_images(models, image_count, expected):
    models.prepare(*[DARK] * image_count)
    assert len(validation_crops(local_dataset(models.settings))["own"].noisy) == expected
