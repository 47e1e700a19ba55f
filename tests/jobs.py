"""Tiny training jobs on made-up patches. Like the loop, they need no pydantic."""

from dataclasses import replace

import numpy as np
import torch
from engine_networks import narrowed

from aurora.base.stores import FolderStore
from aurora.bench.workload import make_job
from aurora.data.mix import Dataset, Ingredient
from aurora.data.shards import Manifest, SourceShards, encode_shard
from aurora.noise import Gaussian
from aurora.training.loop import Training
from aurora.training.team import Team

CPU = Team(torch.device("cpu"))


def store_shard(store, **columns):
    shard, data = encode_shard(columns)
    store.write(shard.name, data)
    return shard


def smooth_dataset(folder, seed=0):
    store, random = FolderStore(folder), np.random.default_rng(seed)

    def ramps(rows):
        steps = random.integers(0, 6, (rows, 3, 1, 1)) * np.arange(20) + np.arange(20)[:, None]
        return (steps + random.integers(10, 120, (rows, 3, 1, 1))).astype(np.uint8)

    train = [store_shard(store, clean=ramps(40)) for _ in range(3)]
    source = SourceShards(False, train, [store_shard(store, clean=ramps(5))])
    mix = {"ramps": Ingredient(source="ramps", noise=Gaussian(sigma=15))}
    return Dataset(store, Manifest(3, {"ramps": source}), mix)


def tiny_job(dataset, optimizer=None, network="auroranet", **train):
    job = make_job(dataset, batch_size=8, patch=16, precision="fp32")
    # As in release 0.1, under whose key a test finds this job.
    optimizer = {"beta": 5000, "momentum": 0.9, "basis": "taps"} | (optimizer or {})
    train = {"steps": 20, "validate_every": 10, "warmup_steps": 2, "loss": "squared"} | train
    return replace(
        job,
        model=replace(job.model, network=network, options=narrowed(network, 4)),
        optimizer=replace(job.optimizer, **optimizer),
        train=replace(job.train, **train),
    )


def with_own(job, monkeypatch, network):
    """`job` with a network class of the test's, which counts as a project's own."""
    monkeypatch.setattr(
        "aurora.training.learner.build_network", lambda _, channels, **__: network(channels)
    )
    return replace(job, own_code={"mine:Net": None})


def trained(job, team=CPU, checkpoints=None, stop_at=None, **options):
    training = Training(job, team, checkpoints, checkpoint_seconds=0, **options)
    for progress in training.run():
        if progress.step == stop_at:
            break
    return training


def gain(history):
    score = history.scores[history.step]
    return score.value - score.input_value


def assert_identical(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)
