"""The promotion rules, against a real MLflow store."""

import shutil
from dataclasses import replace
from itertools import count
from urllib.parse import unquote

import numpy as np
import pytest
from jobs import smooth_dataset, tiny_job

from aurora.adapters.mlflow import alias_moves, champion, connection, registry, versions
from aurora.adapters.mlflow.tracking import TrackedRun, live
from aurora.base.errors import AuroraError
from aurora.base.measures import Measure
from aurora.data.mix import Ingredient
from aurora.data.shards import CropOrigin
from aurora.networks.weights import load_model
from aurora.noise import Gaussian
from aurora.recipes import render_recipe
from aurora.training.checkpoints import History
from aurora.training.judging import CropScores, Judgement, judge_on
from aurora.training.learner import initial_network
from aurora.training.results import trained_model
from aurora.training.validation import Score
from aurora.workflow.references import resolve
from aurora.workflow.scaffold import create_project

INPUT_PSNR = 30
METRICS = {"scores": {}, "megapixels_per_second": 1}
seeds = count()


def judge(weights):
    """For the rules alone. `test_doing_nothing_is_no_gain` has the real one."""
    return judgement(load_model(weights).provenance["validation_psnr"])


def judgement(psnr):
    scene_scores = psnr + (psnr - INPUT_PSNR) / 10 * np.arange(-2, 3)
    origins = [CropOrigin(scene) for scene in "abcde"]
    cells = np.repeat(scene_scores[:, None], 16, axis=1)
    return Judgement(INPUT_PSNR, {"all": CropScores("all", origins, 32, cells)})


def compete(version, judge=judge, **yardsticks):
    judge_builtin = (lambda: judgement(yardsticks["builtin"])) if "builtin" in yardsticks else None
    return champion.compete(version, champion.VersionScorer(judge, judge_builtin), yardsticks)


def psnr_of(ref):
    return resolve(ref)[0].provenance["validation_psnr"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    create_project(folder, "smoke")
    return folder


@pytest.fixture
def name(request, folder, monkeypatch):
    monkeypatch.chdir(folder)
    name = request.node.name.replace("[", "-").rstrip("]")
    (folder / "params.yaml").write_text(render_recipe("smoke", {"register": {"name": name}}))
    return name


@pytest.fixture
def enter(name, tmp_path):
    """Registers weights that `judge` will give `psnr`."""

    def enter(psnr, seed=None, task="denoise", contest=champion.PENDING):
        job = tiny_job(smooth_dataset(tmp_path), seed=next(seeds) if seed is None else seed)
        history = History([0.0], {1: Score(psnr, INPUT_PSNR, {})})
        model = trained_model(job, initial_network(job).state_dict(), history, [])
        run = TrackedRun("train", job.key, {}, {})
        tags = {champion.CONTEST_TAG: contest}
        return registry.register(replace(model, task=task), name, run.id, METRICS, tags)[0]

    return enter


def test_the_champion_must_beat_the_input_and_the_incumbent(enter, name):
    holders = []
    for psnr in (30, 32, 31, 32, 33):
        compete(enter(psnr))
        holders.append(versions.aliases(name).get("champion"))
    assert holders == [None, 2, 2, 2, 5]


def test_the_incumbent_is_scored_again_on_the_newcomers_data(enter, name):
    compete(enter(40))
    compete(enter(35), lambda model: judgement(100 - judge(model).score))
    assert versions.aliases(name) == {"champion": 2}


def test_a_rerun_registers_nothing_twice_and_undoes_no_promotion(enter, name):
    compete(enter(31))
    compete(enter(32, seed=777))
    assert champion.promote(name, 1) == 2
    assert compete(enter(32, seed=777)) is None
    assert (len(versions.versions(name)), versions.aliases(name)) == (2, {"champion": 1})
    with pytest.raises(AuroraError, match="no version 9"):
        champion.promote(name, 9)


def test_a_contest_cut_short_does_not_undo_a_later_promotion(enter, name):
    enter(31)
    interrupted = enter(35)
    champion.promote(name, 1)
    assert compete(interrupted) is None
    assert versions.aliases(name) == {"champion": 1}


@pytest.mark.parametrize(("slow", "quick"), [(32, 33), (33, 32)], ids=["worse-last", "better-last"])
def test_of_two_at_once_the_better_wins(enter, slow, quick, name):
    compete(enter(31))
    slow_version, quick_version = enter(slow), enter(quick)

    def overtaken(model):
        if judge(model).score == 31:  # it has read the alias, and has not written it yet
            compete(quick_version)
        return judge(model)

    compete(slow_version, overtaken)
    assert psnr_of(f"models:/{name}@champion") == 33


def test_models_for_other_jobs_cannot_share_a_name(enter):
    enter(31)
    with pytest.raises(AuroraError, match=r"is for auroranet-gaussian-25; change register\.name"):
        enter(40, task="gaussian-25")


def test_unknown_references_are_explained(enter, name):
    enter(31)
    for uri in (
        f"models:/{name}/2",
        f"models:/{name}@champion",
        "models:/other/1",
        "models:/a' b/1",
    ):
        with pytest.raises(AuroraError, match=r"the registry has no|is neither"):
            resolve(uri)


def test_a_moved_project_keeps_its_models(enter, name, folder, tmp_path, monkeypatch):
    enter(31)
    shutil.copytree(folder, tmp_path / "new place")
    monkeypatch.chdir(tmp_path / "new place")
    assert "new%20place" in versions.versions(name)[0].source
    assert psnr_of(f"models:/{name}/1") == 31


def test_a_failed_run_is_recorded_and_rejoined_without_repeats(name):
    def log_up_to(last, failure=None):
        with live(TrackedRun("train", "abc", {"a": {"b": 1}}, {})) as run:
            for step in range(last):
                run.log(step, {"loss": step})
            if failure:
                raise failure
        return run.id

    with pytest.raises(AuroraError):
        log_up_to(3, AuroraError("diverged"))
    failed = TrackedRun("train", "abc", {}, {}).run
    assert (failed.info.status, failed.data.tags["aurora.failure"]) == ("FAILED", "diverged")
    assert log_up_to(5) == failed.info.run_id
    history = connection.client().get_metric_history(failed.info.run_id, "loss")
    assert sorted(metric.step for metric in history) == list(range(5))
    assert "aurora.failure" not in connection.client().get_run(failed.info.run_id).data.tags


def test_doing_nothing_is_no_gain(enter, name, tmp_path):
    loud = {"ramps": Ingredient(source="ramps", noise=Gaussian(sigma=50))}
    real_judge = judge_on(replace(smooth_dataset(tmp_path), mix=loud))
    untrained = enter(99)
    assert compete(untrained, lambda weights: real_judge(load_model(weights))).startswith("lost")
    score = real_judge(resolve(f"models:/{name}/1")[0])
    assert score.score == pytest.approx(score.input_score, abs=1e-4)


@pytest.mark.parametrize(
    ("builtin", "is_reliable", "used"),
    [
        (31.001, True, "builtin (31.001 dB of agreement on your validation data;"),
        (30.999, True, "builtin (models:/"),
        (30.9, True, "models:/"),
        (30, False, "builtin (your pictures' noise is too processed"),
    ],
    ids=["behind", "negligible-lead", "ahead", "unreliable"],
)
def test_by_agreement_only_a_reliable_lead_displaces_the_builtin_model(
    enter, name, builtin, is_reliable, used
):
    found = replace(judgement(31), measure=Measure.AGREEMENT, is_reliable=is_reliable)
    verdict = compete(enter(31), lambda _: found, builtin=builtin)
    assert verdict.startswith("won: 31.000 dB of agreement")
    assert resolve()[1].startswith(used)


def test_the_builtin_model_stays_the_default_until_it_is_beaten_or_overruled(enter, name):
    verdict = compete(enter(31), builtin=32.4, start_from=30.5)
    assert verdict.startswith("won: 31.00 dB")
    assert verdict.endswith("builtin has 32.40; start_from has 30.50")
    assert versions.aliases(name) == {"champion": 1}
    assert resolve()[1].startswith("builtin (32.40 dB on your validation data;")

    champion.promote(name, 1)
    compete(enter(30.5), builtin=32.4)
    assert resolve()[1].endswith("(version 1)")
    compete(enter(32), builtin=32.4)
    assert resolve()[1].startswith("builtin")
    compete(enter(33), builtin=32.4)
    assert resolve()[1].endswith("(version 4)")
    compete(enter(31), builtin=34)  # Other data, on which the champion is behind again.
    assert resolve()[1].startswith("builtin (34.00")


def test_weights_that_an_experiment_registered_compete_when_the_pipeline_makes_them(enter, name):
    enter(31, seed=555, contest=champion.ABSENT)
    assert compete(enter(31, seed=555)).startswith("won")
    enter(35, seed=556, contest=champion.ABSENT)
    champion.promote(name, 2)
    champion.promote(name, 1)
    assert compete(enter(35, seed=556)) is None
    assert versions.aliases(name) == {"champion": 1}


def test_lost_files_are_named_and_restored_from_the_same_weights(enter, name):
    compete(version := enter(31, seed=444))
    shutil.rmtree(unquote(version.source.removeprefix("file://")))
    with pytest.raises(AuroraError, match="version 1 are gone"):
        resolve(f"models:/{name}/1")
    assert "`aurora promote 2`" in compete(rival := enter(32))
    assert int(enter(31, seed=444).version) == 1
    assert psnr_of(f"models:/{name}/1") == 31
    assert compete(rival).startswith("won")


def test_every_move_of_an_alias_is_kept_with_the_contests_margin(enter, name, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "tests: all")
    compete(enter(31))
    assert "version 1 has 31.00: +2.00 dB (95%: +1.61 to +2.39)" in compete(enter(33))
    champion.promote(name, 1, reason="halos: see\nthe report")
    champion.promote(name, 2, "staging")
    moves = alias_moves.moves(versions.versions(name))
    assert [(move.alias, move.previous, move.version, move.by) for move in moves] == [
        ("champion", None, 1, "tests  all"),
        ("champion", 1, 2, "tests  all"),
        ("champion", 2, 1, "tests  all"),
        ("staging", None, 2, "tests  all"),
    ]
    assert "+2.00 dB" in moves[1].reason
    assert [move.reason for move in moves[2:]] == ["halos: see\nthe report", None]
    assert versions.aliases(name) == {"champion": 1, "staging": 2}
    with pytest.raises(AuroraError, match="an alias is a word"):
        champion.promote(name, 1, "latest")
