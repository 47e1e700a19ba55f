import json
from dataclasses import replace

import pytest
from jobs import trained
from projects import Project, manuals_example, project_in, settings

from aurora.bench.made_up import made_up_dataset
from aurora.bench.planning import Cost, Estimate, Pace, describe, search_cost
from aurora.training.compute import Plan
from aurora.training.config import Job


def test_a_search_costs_what_its_rungs_let_through():
    tune = replace(settings().tune, trials=16, steps=2000, first_check=500, reduction_factor=2)
    plan, pace = Plan(1, 4, 3, 0.5), Pace(step_seconds=0.1, validation_seconds=4)
    likely = search_cost(tune, plan, pace, 2)
    assert likely.steps == 8 * 500 + 4 * 1000 + 4 * 2000
    assert likely.seconds == pytest.approx((1600 + 32 * 4) / 4)
    assert (likely.gpu_hours, likely.core_hours) == pytest.approx((0.24, 1.44))
    assert search_cost(tune, plan, pace, 1).steps == 16 * 2000
    assert search_cost(tune, replace(plan, most=16), pace, 2).seconds == 216, "the longest trial"


def test_a_search_that_costs_more_than_the_training_is_warned_of():
    training = Cost(210_000, 8, 0.002, 420, 0.93, 3.7)
    cheap = replace(training, seconds=60, gpu_hours=0.1)
    assert not Estimate(training, cheap, cheap).warnings
    assert not Estimate(training, None, None).warnings
    for dear in (replace(cheap, seconds=500), replace(cheap, gpu_hours=1)):
        assert "costs more" in Estimate(training, dear, dear).warnings[0]
    assert "7.0 min, 0.93 GPU-hours" in describe(Estimate(training, None, None))


def test_made_up_patches_serve_grey_pairs_and_noise_alike():
    mix = {"real": {"source": "sample"}, "made": {"source": "sample", "noise": {"kind": "camera"}}}
    chosen = settings({"mix": mix, "prepare": {"channels": 1}, "train": {"steps": 2}})
    dataset = made_up_dataset(chosen.mix, chosen.prepare)
    run = trained(Job(dataset, chosen.model, chosen.optimizer, chosen.train))
    assert set(run.history.scores[2].parts) == set(mix)


@pytest.mark.scenario
def test_a_project_with_its_own_code_and_no_shards_is_planned(tmp_path, monkeypatch):
    module, own = manuals_example()
    long_search = {"enabled": True, "trials": 4, "steps": 1000, "first_check": 500}
    project_in(tmp_path, monkeypatch, own, {"tune": long_search, "compute": {"workers": 1}})
    (tmp_path / "mine.py").write_text(module)
    output = Project(tmp_path).run("sh", "-c", "cd pipelines && aurora plan --json 2> ../messages")
    found = json.loads(output)
    assert (found["search"]["steps"], found["longest_search"]["steps"]) == (3000, 4000)
    training = found["training"]
    assert training["seconds"] > training["steps"] * training["step_seconds"] > 0
    assert (training["processes"], len(found["warnings"])) == (1, 1)
    assert not list(tmp_path.glob(".aurora/checkpoints")) + list(tmp_path.glob("build"))
