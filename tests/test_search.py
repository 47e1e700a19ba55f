import math

import pytest
from projects import settings

from aurora.base.errors import AuroraError
from aurora.base.stores import FolderStore
from aurora.search.space import Space
from aurora.search.trials import Search

WIDE = {
    "tune": {"trials": 24, "lr": [1e-4, 1e-1], "alpha": [0.01, 1], "beta": [1, 1e5]},
    "optimizer": {"lr": 0.003, "alpha": 0.1, "beta": 5000},
}


def open_search(folder, *overlays):
    chosen = settings(WIDE, *overlays)
    return Search(chosen.tune, Space(chosen.tune, chosen.optimizer), FolderStore(folder))


def finish(search, psnr, steps=None, diverged=False):
    trial = search.propose()
    trial.steps = steps or search.settings.steps
    trial.scores[trial.steps] = psnr(trial) if callable(psnr) else psnr
    search.end(trial, diverged)
    return trial


def test_it_starts_at_the_known_point_and_homes_in_without_a_flat_direction(tmp_path):
    search = open_search(tmp_path)
    trials = [
        finish(search, lambda t: 40 - abs(math.log10(t.point["step"]) + 5)) for _ in range(24)
    ]
    assert trials[0].point == pytest.approx({"step": 3e-4, "beta": 5000})
    for trial in trials:
        assert trial.values["lr"] * trial.values["alpha"] == pytest.approx(
            trial.point["step"], 1e-4
        )
        assert 1e-4 <= trial.values["lr"] <= 0.1
        assert 0.01 <= trial.values["alpha"] <= 1
    best = search.outcome()["best"]
    assert 5e-6 < best["lr"] * best["alpha"] < 2e-5


def test_adam_searches_its_rate_alone(tmp_path):
    search = open_search(tmp_path, {"optimizer": {"name": "adam"}})
    values = [finish(search, 30).values for _ in range(3)]
    assert [len({value[name] for value in values}) for name in ("lr", "alpha", "beta")] == [3, 1, 1]


def test_an_interrupted_search_keeps_the_trials_that_ended(tmp_path):
    search = open_search(tmp_path)
    first, _, third = finish(search, 30), search.propose(), finish(search, 31)
    resumed = open_search(tmp_path)
    assert resumed.ended == [first, third]
    assert [resumed.propose().number for _ in range(2)] == [1, 3]


def test_an_automatic_search_keeps_its_trial_count(tmp_path):
    automatic = {"tune": {"trials": "auto"}}
    search = open_search(tmp_path, automatic)
    assert (search.trial_count, search.is_complete) == (0, False)
    search.set_trial_count(2)
    finish(search, 30)
    resumed = open_search(tmp_path, automatic)
    assert (resumed.trial_count, len(resumed.ended), resumed.is_complete) == (2, 1, False)
    finish(resumed, 31)
    assert open_search(tmp_path, automatic).is_complete


def test_diverged_and_stopped_trials_do_not_win(tmp_path):
    search = open_search(tmp_path)
    finish(search, 50, steps=5, diverged=True)
    with pytest.raises(AuroraError, match="every trial diverged"):
        search.outcome()
    finish(search, 40, steps=5)
    winner = finish(search, 30)
    outcome = search.outcome()
    assert outcome["best"] == winner.values
    rows = [(row["status"], row["psnr"]) for row in outcome["trials"]]
    assert rows == [("diverged", None), ("stopped", 40), ("finished", 30)]


@pytest.mark.parametrize("lr", [0.0003, 0.003, 0.5])
def test_the_users_point_is_tried_as_given_even_outside_the_ranges(tmp_path, lr):
    point = {"lr": lr, "alpha": 0.1, "beta": 7.0}
    search = open_search(tmp_path, {"optimizer": point, "tune": {"lr": [0.0025, 0.004]}})
    first, *others = (finish(search, lambda trial: 30 - trial.number) for _ in range(9))
    assert first.values == search.outcome()["best"] == point
    assert all(0.0025 <= trial.values["lr"] <= 0.004 for trial in others)
