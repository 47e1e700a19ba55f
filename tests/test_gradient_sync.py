"""DDP and the single all-reduce: which one the ranks choose, and that both compute the same."""

import sys
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from jobs import CPU, assert_identical, smooth_dataset, tiny_job, trained, with_own
from own_networks import Plain
from torch.nn.parallel import DistributedDataParallel

from aurora.training import graphs, learner
from aurora.training.gradient_sync import GradientSync
from aurora.training.scaling import StepTime, choose_worker_count, list_worker_counts
from aurora.training.team import Team


class SkipsLayerOnOneRank(Plain):
    def __init__(self, channels):
        super().__init__(channels)
        self.optional = torch.nn.Conv2d(4, 4, 1)

    def habit(self, features):
        return self.optional(features) if dist.get_rank() else features


def _train_in_every_mode(rank, job, directory):
    torch.set_num_threads(1)
    store = dist.FileStore(str(directory / "rendezvous"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    team, patch, results = Team.from_process_group(CPU.device), pytest.MonkeyPatch(), {}
    # Eager calls stand in for the two graphs, which leaves the all-reduce between them.
    patch.setattr(graphs, "can_record", lambda device: True)
    patch.setattr(graphs, "recorded", lambda work, device: work)

    def train(name, job, **options):
        wrapped = []

        def prepare_model(network, **ddp_options):
            wrapped.append(network)
            return DistributedDataParallel(network, **ddp_options)

        run = trained(job, team, prepare_model=prepare_model, **options)
        results[name] = run.learner.gradient_sync.value, len(wrapped), run.learner.state()

    train("captured", job)
    train("disabled", job, graphed=False)
    with patch.context() as inner:
        if rank == 1:
            inner.setattr(graphs, "recorded", lambda work, device: 1 / 0)
        train("capture fails on one rank", job)
    with patch.context() as inner:
        inner.setattr(learner, "MAX_GRAPHED_GRADIENT_BYTES", 1000)
        train("large gradient", job)
    custom = with_own(job, patch, SkipsLayerOnOneRank)
    train("custom, captured", custom)
    train("custom, disabled", custom, graphed=False)
    torch.save(results, directory / f"rank-{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def results_by_rank(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ranks")
    train = {"steps": 6, "batch_size": 16, "micro_batch": 4, "freeze_norm_after": 0.5}
    job = tiny_job(smooth_dataset(directory / "shards"), {"basis": "cosine"}, **train)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        torch.multiprocessing.spawn(_train_in_every_mode, (job, directory), nprocs=2)
    return [torch.load(directory / f"rank-{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("captured", GradientSync.ALL_REDUCE),
        ("disabled", GradientSync.DDP),
        ("capture fails on one rank", GradientSync.DDP),
        ("large gradient", GradientSync.DDP),
    ],
)
def test_all_ranks_agree_on_the_mode(results_by_rank, name, expected):
    wrap_count = int(expected is GradientSync.DDP)
    assert [results[name][:2] for results in results_by_rank] == [(expected, wrap_count)] * 2


@pytest.mark.parametrize(
    ("ddp", "all_reduce"),
    [
        ("disabled", "captured"),
        ("capture fails on one rank", "captured"),
        ("custom, disabled", "custom, captured"),
    ],
)
def test_ddp_matches_the_single_all_reduce(results_by_rank, ddp, all_reduce):
    """With two ranks, DDP's scaling by 2 and by 1/2 is exact."""
    for results in results_by_rank:
        assert results[ddp][0] != results[all_reduce][0]
        assert_identical(results[ddp][2], results[all_reduce][2])


def test_worker_counts_fill_whole_nodes():
    assert list_worker_counts("aaaa") == [4]
    assert list_worker_counts("aabbc") == [2, 4, 5]
    assert list_worker_counts("abcdefghij") == [1, 2, 4, 8, 10]


def test_a_node_is_added_only_if_it_shortens_the_step():
    one, two = StepTime(1, 0.0036, 0), StepTime(2, 0.0020, 0.0034)  # 4.3 MB at 10 Gbit/s
    assert choose_worker_count([one, two]) == 1
    assert choose_worker_count([one, replace(two, all_reduce_seconds=0.0015)]) == 1, "within error"
    assert choose_worker_count([one, replace(two, all_reduce_seconds=0.0003)]) == 2
    assert choose_worker_count([one, two, StepTime(4, 0.001, 0.002)]) == 4
