from dataclasses import fields
from pathlib import Path

import pytest
from jobs import smooth_dataset, tiny_job
from projects import TINY, content, settings
from ruamel.yaml import YAML

from aurora import stages
from aurora.base.errors import AuroraError
from aurora.base.privacy import redact
from aurora.recipes import recipes, render_recipe
from aurora.search.space import trial_job
from aurora.settings import load_settings, parse_settings
from aurora.workflow.scaffold import apply_recipe, create_project

CHECKOUT = Path(__file__).parents[1]
STAGES = YAML(typ="safe").load(CHECKOUT / "dvc.yaml")["stages"]


@pytest.mark.parametrize("recipe", recipes())
def test_every_recipe_is_valid_and_keeps_the_comments(recipe):
    assert parse_settings(content(recipe=recipe)).train.steps > 0
    assert "# gpf, sgd or adam" in render_recipe(recipe)


def noise(**keys):
    return {"mix": {"a": {"source": "sample", "noise": keys}}}


@pytest.mark.parametrize(
    ("overlay", "line"),
    [
        ({"train": {"stepz": 1}}, "train.stepz: no such setting; did you mean 'steps'?"),
        ({"optimiser": {}}, "optimiser: no such setting; did you mean 'optimizer'?"),
        ({"train": {"steps": 0}}, "train.steps: must be greater than or equal to 1, not 0"),
        ({"train": {"steps": "many"}}, "train.steps: must be a valid integer, not 'many'"),
        ({"prepare": {"channels": "AUTO"}}, "must be a valid integer or 'auto', not 'AUTO'"),
        ({"compute": {"workers": "all"}}, "must be a valid integer or 'auto', not 'all'"),
        ({"optimizer": {"lr": float("nan")}}, "optimizer.lr: must be a finite number"),
        ({"optimizer": {"projection": "atan"}}, "must be 'arctan', 'tanh' or 'log', not 'atan'"),
        ({"train": {"patch": 999}}, "raise prepare.patch"),
        ({"train": {"batch_size": 6}}, "leaves batch norm 3 patches"),
        ({"tune": {"lr": [0.1, 0.01]}}, "tune: lr must be [low, high]"),
        ({"model": {"options": {"widht": 8}}}, "did you mean 'width'?"),
        ({"model": {"network": "auroranett"}}, "did you mean 'auroranet'?"),
        ({"fetch": {"datasets": ["poly-u"]}}, "did you mean 'polyu'?"),
        ({"fetch": {"folders": {"a": {"clean": "x", "noisey": "y"}}}}, "did you mean 'noisy'?"),
        ({"mix": {"a": {"source": "samples"}}}, "mix.a.source: 'samples' is not fetched"),
        (noise(kind="gaussian", sigm=5), "mix.a.noise.sigm: no such setting; did you mean 'sigma'"),
        (noise(kind="gaussian", sigma=[9, 1]), "mix.a.noise: sigma must be"),
        (noise(kind="gausian"), "mix.a.noise.kind: there is no 'gausian'; did you mean 'gaussian'"),
        (noise(sigma=5), "mix.a.noise.kind: is missing"),
        ({"train": {"loss": "l2"}}, "train.loss: there is no loss 'l2'; choose from squared"),
        ({"model": {"options": {"channels": 1}}}, "set prepare.channels"),
        ({"model": {"options": {"width": 10**9}}}, "width must be a whole number from 1 to"),
        ({"model": {"options": {"width": True}}}, "width must be a whole number from 1 to"),
        ({"model": {"options": {"width": 2048}}}, "parameters, and the limit is"),
        ({"mix": {"a": {"source": "sample", "noise": "gaussian"}}}, "must be like {kind:"),
        ({"format": 2, "later": {}}, "format: this release reads 1, not 2; upgrade Aurora"),
        ({"compute": {"workers": [4, 2]}}, "compute: workers must be"),
    ],
)
def test_a_mistake_gets_one_line_with_the_fix(overlay, line):
    with pytest.raises(AuroraError) as refusal:
        settings(overlay)
    assert line in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_a_renamed_key_is_one_mistake_and_a_dropped_key_is_named():
    document = content()
    document["train"]["batchsize"] = document["train"].pop("batch_size")
    del document["tune"]["seed"]
    with pytest.raises(AuroraError) as refusal:
        parse_settings(document)
    assert str(refusal.value).split("\n  ") == [
        "train.batchsize: no such setting; did you mean 'batch_size'?",
        "tune.seed: is missing; add it",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    text = render_recipe("smoke", TINY, {"optimizer": {"lr": 0.125}}).replace("0.125", "125e-3")
    (tmp_path / "params.yaml").write_text(text, encoding, newline="\r\n")
    assert load_settings(tmp_path / "params.yaml") == settings({"optimizer": {"lr": 0.125}})


def written(tmp_path, old, new):
    text = render_recipe("smoke", TINY)
    assert old in text
    (tmp_path / "params.yaml").write_text(text.replace(old, new, 1))
    return load_settings(tmp_path / "params.yaml")


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("steps: 300", "steps: 10.000", "train.steps: write 10.000 without a point, as in 10000"),
        ("steps: 300", "steps: true", "train.steps: must be a number, not true"),
        ("steps: 300", "steps: 1" + "0" * 5000, "train.steps: a number has at most 40 digits"),
        ("steps: 300", "steps: 1e30", "train.steps: "),
        ("workers: 2", "workers: true", "compute.workers: must be a number"),
        ("- 16", "- false", "mix.sample.noise.strength: must be a number"),
        ("name: null", "name: None", "register.name: write null"),
        ("start_from: null", "start_from: none", "model.start_from: write null"),
        ("format: 1", BOMB, "its aliases expand to too many values"),
        ("format: 1", "a: &a [*a]", "its aliases expand to too many values"),
        ("format: 1", "x: " + "[" * 3000 + "]" * 3000, "is nested more than 20 levels deep"),
        ("format: 1", "#" * 300_000, "has more than 200,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_what_yaml_would_misread_or_choke_on_gets_one_line(tmp_path, old, new, line):
    with pytest.raises(AuroraError) as refusal:
        written(tmp_path, old, new)
    assert line in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_what_the_writer_plainly_meant_is_taken(tmp_path):
    folders = "folders: {2024-01-05: {noisy: 010, clean: 2024-13-45}, 7: {clean: 1.10}}"
    read = written(tmp_path, "folders: {}", folders).fetch.folders
    assert [(name, f.noisy, f.clean) for name, f in read.items()] == [
        ("2024-01-05", "010", "2024-13-45"),
        ("7", None, "1.10"),
    ]
    assert written(tmp_path, "format: 1", "format: 1.0").format == 1
    assert written(tmp_path, "steps: 300", "steps: 1e4").train.steps == 10_000
    assert written(tmp_path, "name: null", "name: 'None'").model_name == "None"


def test_tune_lists_exactly_the_training_settings_that_reach_a_trial(tmp_path):
    job, tune = tiny_job(smooth_dataset(tmp_path)), settings().tune
    # The teacher reaches `tune` through a file of `fetch`, since older settings lack the key.
    for field in (field for field in fields(job.train) if "teacher" not in field.name):
        changed = trial_job(tiny_job(job.dataset, **{field.name: "changed"}), tune)
        matters = changed.key != trial_job(job, tune).key
        assert matters == (f"train.{field.name}" in STAGES["tune"]["params"]), field.name


def test_init_and_recipe_lose_nothing(tmp_path):
    (tmp_path / "README.md").write_text("my own")
    create_project(tmp_path, "smoke")
    assert (tmp_path / "README.md").read_text() == "my own"
    (tmp_path / "params.yaml").write_text("mine")
    with pytest.raises(AuroraError, match="already has"):
        create_project(tmp_path, "smoke")
    assert apply_recipe(tmp_path, "quick").read_text() == "mine"
    assert load_settings(tmp_path / "params.yaml").model_name == "auroranet"


def test_other_jobs_get_other_names():
    grey = settings({"prepare": {"channels": 1}}, noise(kind="gaussian", sigma=25))
    assert grey.model_name == "auroranet-grey-gaussian-25"
    assert settings(noise(kind="gaussian", sigma=[0, 55])).model_name == "auroranet-gaussian-blind"


def test_secrets_are_taken_out_of_messages(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "very-secret")
    assert redact("very-secret at https://me:p@ss@host/x") == "*** at https://***@host/x"


def test_the_manual_lists_what_stage_files_may_import():
    manual = (CHECKOUT / "docs/pipeline.md").read_text()
    assert [name for name in stages.__all__ if f"`{name}" not in manual] == []
