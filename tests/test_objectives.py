"""Training from single noisy pictures, from frames and from a teacher."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from jobs import CPU, assert_identical, tiny_job, trained
from stacks import batches, prepared, shot, specimen, write
from test_step import assert_as_without_a_graph, recordings  # noqa: F401
from test_training import train_together

from aurora.base.errors import AuroraError
from aurora.base.measures import Measure
from aurora.base.stores import FolderStore
from aurora.data.mix import Ingredient
from aurora.data.references import Reference
from aurora.networks import Network, build_network
from aurora.networks.weights import Model
from aurora.noise import Gaussian
from aurora.sources.folders import Folders, Images
from aurora.sources.licences import sources_of
from aurora.training.config import Teacher
from aurora.training.learner import Learner
from aurora.training.objectives import check_loss
from aurora.training.results import curves, trained_model

KINDS = ["single", "frames", "mixed", "taught"]
SIGMA = 20


class Shifted(Network):
    """Averages each pixel with its neighbours on one side, so a flip changes its answer."""

    name, margin = "shifted", 1

    def __init__(self):
        super().__init__(1)
        self.share = torch.nn.Parameter(torch.tensor(1 / 3))

    def forward(self, image):
        return (image + image.roll(1, 2) + image.roll(1, 3)) * self.share


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    for scene in range(2):
        clean = specimen(scene, 160)
        write(root / f"single/{scene}.tif", shot(clean, scene, SIGMA))
        write(root / f"frames/{scene}.tif", [shot(clean, (scene, n), SIGMA) for n in range(4)])
        write(root / ("clean", "held")[scene] / "a.tif", specimen(scene + 5, 160))
    single, clean = Folders(noisy="single"), Folders(clean="clean", validation=Images(clean="held"))
    mix = {"own": Ingredient(source="own"), "c": Ingredient(source="c", noise=Gaussian(sigma=20))}
    datasets = {
        "single": prepared(root, own=single),
        "frames": prepared(root, own=Folders(noisy="frames", frames=True)),
        "mixed": prepared(root, mix, own=single, c=clean),
    }
    made = {
        kind: tiny_job(dataset, {"lr": 0.03}, loss="balanced") for kind, dataset in datasets.items()
    }
    story = {
        "sources": ["polyu"],
        "credits": ["Theirs"],
        "images": ["abc"],
        "imported_from": "a.pth",
    }
    taught = replace(made["single"].train, teacher="theirs", teacher_ensemble=True)
    teacher = Teacher(None, Model(Shifted(), provenance=story))
    return made | {"taught": replace(made["single"], train=taught, teacher=teacher)}


def model_of(job, training):
    return trained_model(job, training.best, training.history, [])


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_to_denoise_and_never_speaks_of_psnr(jobs, kind):
    job = replace(jobs[kind], train=replace(jobs[kind].train, steps=100, validate_every=50))
    model = model_of(job, training := trained(job))
    clean = torch.tensor(specimen(9) / 255).float()[None, None]
    noisy = torch.tensor(shot(specimen(9), 9, SIGMA) / 255).float()[None, None]
    assert (model.network(noisy) - clean).square().mean() < 0.6 * (noisy - clean).square().mean()
    assert training.history.scores[100].measure is Measure.AGREEMENT
    assert model.provenance["validation_agreement"] > model.provenance["validation_input_agreement"]
    assert "psnr" not in str([model.provenance, curves(job, training.history)]).lower()


@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_and_replayed_run_is_the_plain_one(jobs, kind, recordings, tmp_path):  # noqa: F811
    trained(jobs[kind], checkpoints=(store := FolderStore(tmp_path)), stop_at=15)
    assert_as_without_a_graph(jobs[kind], checkpoints=store)
    assert all(recording.replays > 2 for recording in recordings)
    assert recordings


@pytest.mark.parametrize("kind", ["mixed", "taught"])
def test_two_accumulating_workers_resume_exactly(jobs, kind, tmp_path, monkeypatch):
    job = replace(jobs[kind], train=replace(jobs[kind].train, batch_size=17, micro_batch=5))
    plans = [("whole", None), ("broken", 15), ("broken", None)]
    runs = train_together(2, job, tmp_path, plans, monkeypatch)
    assert_identical(runs["broken"].tensors, runs["whole"].tensors)
    assert runs["broken"].history == runs["whole"].history


def test_only_patches_without_a_target_are_split(jobs):
    (batch,) = batches(jobs["mixed"].dataset, 1)
    _, _, noise = Learner(jobs["mixed"], CPU).objective.lesson(batch, 0)
    single = batch.references == Reference.NONE
    assert not noise[~single].any()
    assert float(noise[single].std()) * 255 == pytest.approx(SIGMA, rel=0.2)


def test_eight_steps_teach_the_self_ensemble(jobs):
    (batch,) = batches(jobs["taught"].dataset, 1)
    objective, image = Learner(jobs["taught"], CPU).objective, batch.noisy
    targets = torch.stack([objective.lesson(batch, step)[1] for step in range(8)])
    around = sum(image.roll(way, axis) for way in (1, -1) for axis in (2, 3))
    torch.testing.assert_close(targets.mean(0), (image + around / 2) / 3)


def test_the_student_inherits_from_its_teacher_whose_weights_are_in_the_key(jobs):
    provenance = model_of(job := jobs["taught"], trained(job)).provenance
    assert (provenance["credits"], provenance["images"]) == (["Theirs"], ["abc"])
    terms = sources_of(provenance)
    assert terms["inherited_sources"] == ["polyu"]
    assert "research only" in terms["licence"]
    assert "a.pth" in terms["licence"]

    with torch.no_grad():
        (other := Shifted()).share += 0.01
    changed = replace(job, teacher=Teacher(None, Model(other)))
    plain = replace(job, train=replace(job.train, teacher_ensemble=False))
    assert len({job.key, changed.key, plain.key, jobs["single"].key}) == 4
    assert "teacher" not in jobs["single"].settings()["train"]


@pytest.mark.parametrize("kind", ["single", "frames"])
def test_a_loss_that_learns_the_median_of_noisy_targets_is_refused(jobs, kind):
    with pytest.raises(AuroraError, match="median"):
        check_loss(replace(jobs[kind], train=replace(jobs[kind].train, loss="l1")))


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
def test_a_colour_unet_starts_any_channels_as_it_treats_grey(channels):
    colour = build_network("unet", 3, widths=[4, 6], blocks=[1, 1])
    generator = torch.Generator().manual_seed(0)
    for parameter in colour.parameters():
        torch.nn.init.normal_(parameter, std=0.2, generator=generator)
    image = torch.rand(1, channels, 13, 18, generator=generator)
    greys = [colour(plane.repeat(1, 3, 1, 1)).mean(1) for plane in image.split(1, dim=1)]
    fitted = colour.with_channels(channels)
    np.testing.assert_allclose(fitted(image).detach(), torch.stack(greys, 1).detach(), atol=1e-5)
    build_network("unet", channels, **fitted.options).load_state_dict(fitted.state_dict())
