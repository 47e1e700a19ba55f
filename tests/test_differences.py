"""The interval between two models, against a library and against chance."""

import numpy as np
import pytest
from scipy import stats

from aurora.scores.differences import paired_difference
from aurora.scores.examples import scenes_by_name


def test_with_one_image_to_a_scene_it_is_students_t():
    gaps = np.random.default_rng(0).normal(0.2, 0.3, 9)
    found = paired_difference(gaps.tolist(), range(9))
    assert found.interval == pytest.approx(tuple(stats.ttest_1samp(gaps, 0).confidence_interval()))
    assert (found.mean, found.wins) == (pytest.approx(gaps.mean()), (gaps > 0).sum())


@pytest.mark.parametrize("sizes", [[1] * 4, [1] * 30, [5] * 6, [1, 2, 3, 1, 6, 4, 2, 8, 1, 3]])
def test_equal_models_get_a_winner_in_about_one_trial_in_twenty(sizes):
    random, scenes = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)

    def trial(lead=0):
        gaps = lead + random.normal(0, 0.3, len(sizes))[scenes] + random.normal(0, 0.1, len(scenes))
        return paired_difference(gaps.tolist(), scenes.tolist()).is_clear

    assert 0.035 < np.mean([trial() for _ in range(3000)]) < 0.07
    assert np.mean([trial(lead=1) for _ in range(100)]) > 0.9


def test_one_scene_or_no_difference_gives_no_winner():
    assert not paired_difference([1, 1.1, 0.9], ["a"] * 3).is_clear
    assert not paired_difference([0, 0, 0], "abc").is_clear


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["a/1", "a/2", "b/1"], 2),
        (["set/one", "set/two"], 2),
        ([f"IMG_{n:04}" for n in range(9)], 9),
        ([f"cat_{n}" for n in range(20)], 20),
        (
            [
                f"Canon5D2_5_160_3200_{s}_{n}"
                for s in ("chair", "plug", "toy", "desk")
                for n in (5, 11)
            ],
            4,
        ),
    ],
)
def test_scenes_of_loose_pairs(names, count):
    assert len(set(scenes_by_name(names).values())) == count
