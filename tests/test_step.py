"""What a GPU needs of the step, shown without one."""

from dataclasses import replace

import pytest
import torch
from jobs import CPU, assert_identical, smooth_dataset, tiny_job, trained, with_own
from own_networks import Counting, Dropping, Gambling, Reassigning, Waiting
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from aurora.base.stores import FolderStore
from aurora.training import graphs
from aurora.training.learner import Learner
from aurora.training.team import Team


class Recording(TorchDispatchMode):
    """Like a CUDA graph, it replays the same operations and numbers on the same memory."""

    def __init__(self, work, device):
        super().__init__()
        self.calls, self.replays = [], 0
        with self:
            work()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("called a synchronizing operation")
        result = operation(*args, **(kwargs or {}))
        if operation.namespace == "aten" and not operation.is_view:
            self.calls.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def __call__(self):
        self.replays += 1
        for operation, args, kwargs, result in self.calls:
            fresh = tree_leaves(operation(*args, **kwargs))
            for place, value in zip(tree_leaves(result), fresh, strict=True):
                if place is not None:
                    place.copy_(value)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return smooth_dataset(tmp_path_factory.mktemp("shards"))


@pytest.fixture
def recordings(monkeypatch):
    made = []
    monkeypatch.setattr(graphs, "can_record", lambda device: True)
    monkeypatch.setattr(graphs, "recorded", lambda *args: made.append(Recording(*args)) or made[-1])
    return made


def assert_as_without_a_graph(job, **options):
    ours, plain = trained(job, **options), trained(job, graphed=False)
    assert_identical(ours.learner.state(), plain.learner.state())
    assert ours.history == plain.history


@pytest.mark.parametrize(
    ("optimizer", "train"),
    [
        ({"basis": "cosine"}, {"precision": "bf16", "loss": "balanced"}),
        ({"name": "sgd", "weight_decay": 0.1}, {"micro_batch": 4}),
    ],
)
def test_a_replayed_run_is_the_plain_one(dataset, recordings, optimizer, train):
    assert_as_without_a_graph(tiny_job(dataset, optimizer, freeze_norm_after=0.6, **train))
    # One before batch norm freezes and one after, each with two steps of rehearsal.
    assert [recording.replays for recording in recordings] == [2 + 12, 2 + 8]


def test_a_replayed_run_resumes_exactly(dataset, recordings, tmp_path):
    job, store = tiny_job(dataset, freeze_norm_after=0.6), FolderStore(tmp_path)
    for stop_at in (5, 15):
        trained(job, checkpoints=store, stop_at=stop_at)
    assert_as_without_a_graph(job, checkpoints=store)


def test_a_team_exchanges_its_gradient_between_two_graphs(dataset, recordings, monkeypatch):
    exchanged = []

    def exchange(values, *operation):
        if not operation:  # The ranks' votes take the maximum; the gradient is summed.
            exchanged.append(values.neg_())

    monkeypatch.setattr("torch.distributed.broadcast", lambda *_, **__: None)
    learners = []
    for record in (graphs.recorded, lambda work, device: work):
        monkeypatch.setattr(graphs, "recorded", record)
        monkeypatch.setattr("torch.distributed.all_reduce", lambda *_: None)
        learners.append(Learner(tiny_job(dataset), Team(CPU.device, 0, 2)))
        monkeypatch.setattr("torch.distributed.all_reduce", exchange)
        batch = torch.rand(2, 4, 3, 16, 16, generator=torch.Generator().manual_seed(0))
        for done in range(3):
            learners[-1].step(batch, done)
    assert len(exchanged) == 2 * 3, "a rehearsal involves nobody else"
    assert [recording.replays for recording in recordings] == [2 + 3, 2 + 3]
    assert_identical(*(learner.state() for learner in learners))


@pytest.mark.parametrize(
    ("network", "reason"),
    [
        (Waiting, "synchronizing"),
        (Counting, "Python"),
        (Gambling, "Python"),
        (Reassigning, "Python"),
    ],
)
def test_what_cannot_be_replayed_runs_as_written(
    dataset, recordings, monkeypatch, caplog, network, reason
):
    assert_as_without_a_graph(with_own(tiny_job(dataset, steps=5), monkeypatch, network))
    assert "without a CUDA graph" in caplog.text
    assert reason in caplog.text


def test_a_graph_that_leaves_something_out_is_not_used(dataset, recordings, monkeypatch, caplog):
    def faulty(*args):
        recording = Recording(*args)
        recording.calls.pop()
        return recording

    monkeypatch.setattr(graphs, "recorded", faulty)
    assert_as_without_a_graph(tiny_job(dataset, steps=5))
    assert "differ from the plain step's" in caplog.text


def test_dropout_follows_the_runs_seed(dataset, monkeypatch, tmp_path):
    job, store = with_own(tiny_job(dataset), monkeypatch, Dropping), FolderStore(tmp_path)
    before = torch.get_rng_state()
    whole = trained(job)
    assert_identical(torch.get_rng_state(), before)
    torch.rand(1)
    trained(job, checkpoints=store, stop_at=5)
    assert_identical(trained(job, checkpoints=store).learner.state(), whole.learner.state())

    still, batch = (
        Learner(replace(job, optimizer=replace(job.optimizer, lr=0)), CPU),
        torch.rand(2, 8, 3, 16, 16),
    )
    first, second, first_again = (still.step(batch, done) for done in (0, 1, 0))
    assert first == first_again != second


@pytest.mark.parametrize("width", [20, 24, 40])
def test_widths_whose_bf16_gradient_torch_gets_wrong_still_train(dataset, width):
    def gradient(precision):
        job = tiny_job(
            dataset, {"name": "sgd", "lr": 1e-4}, precision=precision, patch=32, batch_size=2
        )
        learner = Learner(replace(job, model=replace(job.model, options={"width": width})), CPU)
        clean = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
        for done in range(2):  # The first gradient ends at a layer of zeros.
            learner.step((clean, 0.9 * clean), done)
        return learner.network.sparse[3].weight.grad

    assert (gradient("bf16") - (exact := gradient("fp32"))).norm() < 0.3 * exact.norm()


@pytest.mark.parametrize("error", [0.0, 0.5, float("nan")])
def test_a_wrong_bf16_gradient_means_fp32(dataset, caplog, error):
    class Faulty(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **(kwargs or {}))
            backward = operation is torch.ops.aten.convolution_backward.default
            if backward and args[0].dtype == torch.bfloat16 and args[6] == [2, 2]:
                result[1].mul_(1 + error)
            return result

    with Faulty():
        assert Learner(tiny_job(dataset, precision="bf16"), CPU).bf16 == (error == 0)
    assert ("Training in fp32" in caplog.text) == (error != 0)
