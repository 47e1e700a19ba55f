"""Images that a global value range damages, through the command line, Python and HTTP."""

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass

import numpy as np
import pytest
import tifffile
from model_server import serve_model
from OpenImageIO import ImageBuf
from picture_files import scene
from scientific_images import draw_cells
from typer.testing import CliRunner

import aurora
from aurora.cli import app
from aurora.images.codec import encode_png, open_image

SIDE = 160
Y, X = np.indices((SIDE, SIDE))
SPOT_DISTANCE = np.hypot(Y - 30, X - 30)
#: Where the spot falls below the noise.
SPOT_RADIUS = 22
#: Three colors outside the sRGB gamut, and gray.
COLORS = [[[0.9, -0.12, -0.02], [-0.2, 0.7, -0.08]], [[-0.05, -0.03, 0.9], [0.18, 0.18, 0.18]]]
RANGE_FREE = "builtin:equivariant"


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    directory = tmp_path_factory.mktemp("served") / "builtin.mlflow"
    result = CliRunner().invoke(app, ["export", "--model", "builtin", "-o", str(directory)])
    assert result.exit_code == 0, result.exception
    with serve_model(directory) as send_request:

        def post_file(data, **params):
            body = {"inputs": [b64encode(data).decode()], "params": params | {"details": True}}
            status, answer = send_request(json.dumps(body))
            assert status == 200, answer
            return json.loads(answer)["predictions"][0]

        yield post_file


@dataclass(frozen=True)
class Case:
    noisy: np.ndarray
    clean: np.ndarray

    def measure_gain(self, result, area=...):
        errors = [np.square(values - self.clean)[area].mean() for values in (self.noisy, result)]
        return 10 * np.log10(errors[0] / errors[1])


def create_cases():
    generator, cells = np.random.default_rng(0), draw_cells(SIDE, 1)

    def expose(photons, offset):
        counts = generator.poisson(photons) + generator.normal(offset, 2, photons.shape)
        return Case(np.rint(counts).astype(np.uint16), photons + offset)

    def count_photons(photons):
        return Case(generator.poisson(photons).astype(np.uint8), photons)

    dim, bright = expose(30 * cells + 3, 100), expose(60 * cells + 5, 500)
    spot = 30_000 * np.exp(-np.square(SPOT_DISTANCE) / 50)
    ramp = 8000 + 176 * X * (0.8 + 0.2 * np.cos(Y / 85))
    chart = np.repeat(COLORS, 48, 0).repeat(48, 1)
    return {
        "no_spot.tif": dim,
        "bright_spot.tif": Case(dim.noisy + generator.poisson(spot).astype("u2"), dim.clean + spot),
        "no_border.tif": bright,
        "zero_border.tif": Case(bright.noisy * (Y >= 12), bright.clean * (Y >= 12)),
        "radiograph.tif": Case(np.rint(generator.normal(ramp, 60)).astype(np.uint16), ramp),
        "photon_counts.tif": count_photons(12 * cells + 0.6),
        "flat_counts.tif": count_photons(np.full((SIDE, SIDE), 0.2)),
        "wide_gamut.exr": Case(generator.normal(chart, 0.01).astype(np.float16), chart),
    }


CASES = create_cases()


@pytest.fixture(scope="module")
def builtin():
    return aurora.load("builtin")


def read_values(path):
    with open_image(path, linear=False) as file:
        return file.read().squeeze()


@pytest.fixture(scope="module", params=["command", "python", "http"])
def results(request, builtin, tmp_path_factory):
    """Every case through one interface with its defaults. Each must name the range-free model."""
    if request.param == "python":
        assert {builtin.select_for(case.noisy).label for case in CASES.values()} == {RANGE_FREE}
        return {name: builtin.denoise(case.noisy) for name, case in CASES.items()}
    inputs, outputs = (tmp_path_factory.mktemp(name) for name in ("inputs", "outputs"))
    for name, case in CASES.items():
        if name.endswith(".exr"):
            ImageBuf(case.noisy).write(str(inputs / name))
        else:
            tifffile.imwrite(inputs / name, case.noisy)
    if request.param == "command":
        messages = CliRunner().invoke(app, ["denoise", str(inputs), "-o", str(outputs)]).stderr
        assert f"and {len(CASES) - 3} more: denoised with {RANGE_FREE}" in messages
    else:
        for name in CASES:
            answer = request.getfixturevalue("post")((inputs / name).read_bytes())
            assert answer["model"] == RANGE_FREE
            (outputs / name).write_bytes(b64decode(answer["image"]))
    return {name: read_values(outputs / name) for name in CASES}


def measure_gain(results, name, area=...):
    return CASES[name].measure_gain(results[name], area)


def test_bright_spot_leaves_the_background_its_level_and_its_gain(results):
    name, background = "bright_spot.tif", SPOT_DISTANCE > SPOT_RADIUS + 32
    assert abs((results[name] - CASES[name].clean)[background].mean()) < 0.1
    gain = measure_gain(results, name, background)
    assert gain > max(12, measure_gain(results, "no_spot.tif", background) - 0.3)
    assert measure_gain(results, name, ~background) > -0.3


def test_zero_border_stays_zero_and_costs_no_gain(results):
    assert not results["zero_border.tif"][:12].any()
    gain = measure_gain(results, "zero_border.tif", Y >= 12)
    assert gain > measure_gain(results, "no_border.tif", Y >= 12) - 0.3
    # An array keeps its integer type, and at this noise level rounding costs about 1 dB.
    assert gain > (13 if results["zero_border.tif"].dtype.kind == "f" else 12)


def test_radiograph_gains_15_db_although_its_noise_is_a_thousandth_of_its_range(results):
    assert measure_gain(results, "radiograph.tif") >= 15


@pytest.mark.parametrize("name", ["photon_counts.tif", "flat_counts.tif"])
def test_photon_counts_keep_their_mean(results, name):
    assert results[name].mean() == pytest.approx(CASES[name].noisy.mean(), rel=0.005)
    # An array keeps its integer type, which cannot hold most of the gain.
    assert measure_gain(results, name) > (12 if results[name].dtype.kind == "f" else 0.5)


def test_gray_patch_stays_neutral_beside_colors_outside_the_gamut(results):
    means = results["wide_gamut.exr"].reshape(2, 48, 2, 48, 3).mean((1, 3), dtype=float)
    np.testing.assert_allclose(means, COLORS, atol=0.001)
    assert measure_gain(results, "wide_gamut.exr", np.s_[48:, 48:]) > 6


def test_served_builtin_gives_photographs_to_their_model_and_takes_a_dtype(post, builtin, tmp_path):
    answer = post(encode_png(scene(3)), dtype="uint16")
    assert answer["model"] == "builtin:unet"
    (tmp_path / "a.png").write_bytes(b64decode(answer["image"]))
    expected = 257 * builtin.denoise(scene(3), dtype="float32")
    np.testing.assert_allclose(read_values(tmp_path / "a.png"), expected, atol=1)
