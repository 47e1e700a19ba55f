from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from jobs import smooth_dataset, tiny_job, trained
from scipy import fft
from typer.testing import CliRunner

import aurora
from aurora.base.errors import AuroraError
from aurora.cli import app
from aurora.data.mix import Dataset, Ingredient
from aurora.images.codec import encode_png, read_pixels
from aurora.networks.weights import Model, save_model
from aurora.noise import Camera, Gaussian
from aurora.scores.metrics import psnr
from aurora.sensing import OPERATORS, iterate
from aurora.sources.sample import sample_folder
from aurora.training.results import trained_model

PHOTO = read_pixels(sample_folder() / "coins.png")[90:154, 80:144]
TRUTH = PHOTO / np.float32(255)


def shrink(image, sigma):
    """A denoiser that needs no training: a soft threshold on the cosine transform."""
    spectrum = fft.dctn(image - 0.5, norm="ortho")
    kept = np.sign(spectrum) * np.maximum(np.abs(spectrum) - 1.5 * sigma, 0)
    return 0.5 + fft.idctn(kept, norm="ortho")


def sigma_ratios(operator, onsager=True):
    estimates = islice(iterate(aurora.measure(PHOTO, 0.25, operator), shrink, onsager), 10)
    return [each.sigma / np.sqrt(np.mean((each.noisy - TRUTH) ** 2)) for each in estimates]


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("shape", [(20, 31, 1), (16, 9, 3)])
def test_the_adjoint_is_one_and_energy_is_kept(name, shape):
    random = np.random.default_rng(0)
    image = random.standard_normal(shape, np.float32)
    operator = OPERATORS[name].draw(shape, image.size // 2, random)
    values = operator.forward(image)
    other = random.standard_normal(values.shape, np.float32)
    assert np.vdot(values, other) == pytest.approx(
        np.vdot(image, operator.adjoint(other)), abs=1e-3
    )
    assert np.linalg.norm(values) == pytest.approx(np.linalg.norm(image), rel=0.1)


def test_the_sigma_estimate_tracks_the_true_error_only_with_the_onsager_term():
    assert sigma_ratios("gaussian") == pytest.approx([1] * 10, abs=0.08)
    assert sigma_ratios("gaussian", onsager=False)[-1] < 0.88


@pytest.mark.parametrize("operator", ["dct", "diffraction"])
def test_with_orthogonal_rows_the_estimate_is_rougher(operator):
    assert sigma_ratios(operator) == pytest.approx([1] * 10, abs=0.25)


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_onsager_term_gains_a_decibel_or_more(operator):
    measured = aurora.measure(PHOTO, 0.25, operator)
    full, bare = (aurora.reconstruct(measured, shrink, onsager=on) for on in (True, False))
    assert psnr(full, PHOTO[..., 0]) > max(20, psnr(bare, PHOTO[..., 0]) + 1)


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_file_holds_the_operator_whole(operator, tmp_path):
    measured = aurora.measure(PHOTO[:20, :20], 0.5, operator, seed=3)
    measured.save(tmp_path / "m.npz")
    both = measured, aurora.Measurements.load(tmp_path / "m.npz")
    assert np.array_equal(*(aurora.reconstruct(each, shrink, 3) for each in both))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "upgrade Aurora"),
        ({"operator": "dtc"}, "no operator 'dtc'"),
        ({"values": np.zeros(3)}, "gives 1,024 real numbers"),
        ({"values": np.full(1024, np.nan)}, "NaN"),
        ({"values": np.array([print], object)}, "not a usable file"),
        ({"kept": np.arange(1024) + 10**6}, "out of bounds"),
        ({"kept": np.zeros(1024, int)}, "a place twice"),
        ({"mask": np.ones((64, 64))}, "H×W×1 or H×W×3"),
        ({"mask": np.full((64, 64, 1), 2.0)}, "columns of about unit length"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, change, message):
    aurora.measure(PHOTO).save(tmp_path / "m.npz")
    np.savez(tmp_path / "bad.npz", **dict(np.load(tmp_path / "m.npz")) | change)
    with pytest.raises(AuroraError, match=message):
        aurora.Measurements.load(tmp_path / "bad.npz")


def test_a_gaussian_matrix_past_the_limit_is_refused_before_it_is_made():
    with pytest.raises(AuroraError, match="use the operator dct"):
        aurora.measure(np.zeros((512, 512), np.uint8), operator="gaussian")


def test_a_model_for_camera_noise_is_refused(tmp_path):
    settings = {"mix": {"camera": Ingredient(source="sample", noise=Camera()).settings()}}
    model = Model(aurora.build_network("dncnn", depth=3), provenance={"settings": settings})
    save_model(model, path := tmp_path / "camera.safetensors")
    with pytest.raises(AuroraError, match="train the recipe gaussian-blind"):
        aurora.reconstruct(aurora.measure(PHOTO), path)


def test_the_builtin_model_can_be_the_denoiser():
    recovered = aurora.reconstruct(aurora.measure(PHOTO, rate=0.5), "builtin")
    assert psnr(recovered, PHOTO[..., 0]) > 27


def test_bm3d_can_be_the_denoiser():
    pytest.importorskip("bm3d", reason="the extra `bm3d` is not installed")
    assert psnr(aurora.reconstruct(aurora.measure(PHOTO), "bm3d", 8), PHOTO[..., 0]) > 22


def test_the_command_recovers_an_image_with_a_trained_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ramps = smooth_dataset(tmp_path / "shards")
    mix = {"ramps": Ingredient(source="ramps", noise=Gaussian(sigma=(0, 60)))}
    dataset = Dataset(ramps.store, ramps.manifest, mix)
    job = tiny_job(dataset, {"lr": 0.01}, "dncnn", steps=300, validate_every=300)
    training = trained(job)
    save_model(trained_model(job, training.best, training.history, []), Path("blind.safetensors"))
    ramp = (np.arange(40)[:, None, None] + np.arange(48)[:, None] * [1, 2, 3]).astype(np.uint8)
    Path("ramp.png").write_bytes(encode_png(ramp))
    aurora.measure(ramp, 0.5).save("ramp.npz")

    def run(source, output):
        arguments = ["reconstruct", source, "-o", output, "-m", "blind.safetensors", "--rate=0.5"]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    printed, _ = run("ramp.png", "a.png"), run("ramp.npz", "b.png")
    score = psnr(read_pixels(Path("a.png")), ramp)
    assert score > 20
    assert f"{score:.2f} dB" in printed
    assert psnr(read_pixels(Path("a.png")), read_pixels(Path("b.png"))) > 55
    in_python = aurora.reconstruct(aurora.measure(ramp, 0.5), aurora.load("blind.safetensors"))
    assert psnr(in_python, read_pixels(Path("b.png"))) > 80
    with pytest.raises(AuroraError, match="add --overwrite"):
        run("ramp.png", "a.png")
