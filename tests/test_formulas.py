"""Each loss, schedule and optimiser against its formula, written out apart from the code."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from jobs import smooth_dataset, tiny_job, trained

from aurora.training.losses import LOSSES
from aurora.training.optimizers import build_optimizer, rate_factor

RANDOM = np.random.default_rng(0)
CLEAN = RANDOM.random((3, 2, 5, 4))
ERROR = RANDOM.normal(size=CLEAN.shape) * np.array([0.001, 0.02, 0.3])[:, None, None, None]
FORMULAS = {
    "squared": (ERROR**2).sum() / 2,
    "balanced": sum(math.log(1 + (e**2).mean() / 4e-5) * (4 / 255) ** 2 * 40 / 2 for e in ERROR),
    "l1": np.abs(ERROR).sum() * 4 / 255,
    "charbonnier": np.hypot(ERROR, 1e-3).sum() * 4 / 255,
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return tiny_job(smooth_dataset(tmp_path_factory.mktemp("shards")))


@pytest.mark.parametrize("name", LOSSES)
def test_losses(name):
    loss = LOSSES[name](torch.tensor(CLEAN + ERROR), torch.tensor(CLEAN))
    assert float(loss) == pytest.approx(FORMULAS[name], rel=1e-9)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("cosine", {0: 1, 175: (1 + 0.5**0.5) / 2, 350: 0.5, 525: (1 - 0.5**0.5) / 2}),
        ("linear", {0: 1, 175: 0.75, 699: 1 / 700}),
        ("hold", {0: 1, 350: 1, 525: 0.5, 699: 2 / 700}),
        ("steps", {0: 1, 299: 1, 300: 0.1, 599: 0.1, 600: 0.01, 699: 0.01}),
    ],
)
def test_schedules(job, schedule, factors):
    plain = replace(job.train, steps=700, schedule=schedule, warmup_steps=0)
    assert {done: rate_factor(plain, done) for done in factors} == pytest.approx(factors)
    warming = [
        rate_factor(replace(plain, warmup_steps=4), n) / rate_factor(plain, n) for n in range(6)
    ]
    assert warming == pytest.approx([0.25, 0.5, 0.75, 1, 1, 1])


def test_adamw_decays_apart_from_the_gradient(job):
    weight = torch.tensor([2.0], requires_grad=True)
    weight.grad = torch.tensor([-5.0])
    settings = replace(job.optimizer, name="adamw", lr=0.1, weight_decay=0.5)
    build_optimizer([{"params": [weight]}], settings).step()
    assert weight.item() == pytest.approx(2 * (1 - 0.1 * 0.5) + 0.1)


@pytest.mark.parametrize(("loss", "optimizer"), [("l1", "gpf"), ("charbonnier", "adamw")])
def test_they_learn_about_as_fast_as_the_squared_loss(job, loss, optimizer):
    def gain(name):
        history = trained(tiny_job(job.dataset, {"name": optimizer}, loss=name, steps=40)).history
        return history.scores[40].value - history.scores[40].input_value

    assert gain(loss) > gain("squared") / 2 > 0
