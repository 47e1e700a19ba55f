"""The MLflow model, its HTTP server and the ONNX file give what Python gives."""

import json
import subprocess
import sys
from base64 import b64decode, b64encode
from importlib.metadata import packages_distributions
from io import BytesIO
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
from engine_networks import EVERY_NAME, disturbed
from model_server import TOOLS, serve_model
from PIL import Image

import aurora
from aurora.adapters.mlflow.model import REQUIREMENTS, WEIGHTS_IN_MODEL, save_pyfunc
from aurora.base.errors import AuroraError
from aurora.images.codec import encode_png
from aurora.images.ranges import ValueRange
from aurora.images.scaling import Scaling
from aurora.inference import onnx_export
from aurora.networks.weights import Model, load_model, save_model

IMAGE = np.random.default_rng(0).integers(30, 220, (150, 261, 3), np.uint8)
PNG = encode_png(IMAGE)
SERVER_TIMEOUT_SECONDS = 10


def decoded(data):
    return np.asarray(Image.open(BytesIO(data)))


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "any name.safetensors"
    save_model(Model(disturbed()), path)
    return path


@pytest.fixture(scope="module")
def folder(weights):
    save_pyfunc(load_model(weights), weights.parent / "pyfunc")
    return weights.parent / "pyfunc"


@pytest.fixture(scope="module")
def post(folder):
    with serve_model(folder, SERVER_TIMEOUT_SECONDS) as post_request:
        yield post_request


def served(post, **params):
    status, answer = post(json.dumps({"inputs": [b64encode(PNG).decode()], "params": params}))
    assert status == 200, answer
    return decoded(b64decode(json.loads(answer)["predictions"][0]))


def test_command_line_python_http_and_onnx_agree_within_one_grey_level(weights, post, tmp_path):
    (tmp_path / "in.png").write_bytes(PNG)
    for command in (["denoise", "in.png", "-o", "out"], ["export", "-o", "model.onnx"]):
        subprocess.run([TOOLS / "aurora", *command, "--model", weights], cwd=tmp_path, check=True)
    run = onnx_export.onnx_runner((tmp_path / "model.onnx").read_bytes())
    batch = IMAGE.transpose(2, 0, 1)[None] / np.float32(255)
    results = [
        decoded((tmp_path / "out" / "in.png").read_bytes()),
        aurora.load(weights).denoise(IMAGE),
        served(post),
        np.rint(run(batch)[0].transpose(1, 2, 0).clip(0, 1) * 255),
    ]
    assert np.ptp(results, axis=0).max() <= 1
    assert np.abs(results[-1] - IMAGE).mean() > 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "JSON"),
        ("[1]", "must be a JSON dictionary"),
        ("{}", "'inputs' key"),
        ('{"inputs": []}', "expected a NumPy image"),
        ('{"inputs": [null]}', "expected a NumPy image"),
        ('{"inputs": ["photo.png"]}', "base64"),
        ('{"inputs": ["aGVsbG8="]}', "not of any format"),
        (json.dumps({"inputs": [b64encode(PNG[:900]).decode()]}), "truncated"),
        (json.dumps({"inputs": [b64encode(PNG).decode()], "params": {"strength": 9}}), "from 0 to"),
        (json.dumps({"inputs": [b64encode(PNG).decode()], "params": {"strength": "x"}}), "double"),
        *(
            (json.dumps({"inputs": [b64encode(PNG).decode()], "params": params}), cause)
            for params, cause in [
                ({"range": [9, 0]}, "the lower first"),
                ({"range": [9]}, "two numbers"),
                ({"linear": "yea"}, "yes"),
                ({"format": "doc"}, "results cannot be"),
            ]
        ),
    ],
    ids=range(14),
)
def test_a_bad_request_gets_a_4xx_and_the_server_lives_on(post, body, cause):
    status, answer = post(body)
    assert 400 <= status < 500
    assert cause in answer
    np.testing.assert_array_equal(served(post, strength=0), IMAGE)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("%s", "valid JSON"),
        ("\xff%s", "valid JSON"),
        ('{"inputs": ["%s"]}', "not of any format"),
        ('{"inputs": ["%s!"]}', "base64"),
        ('{"inputs": ["aGVsbG8="], "params": {"strength": "%s"}}', "double"),
        ('{"inputs": ["aGVsbG8="], "params": {"format": "%s"}}', "choose from"),
    ],
    ids=range(6),
)
def test_an_error_does_not_echo_a_large_body(post, template, cause):
    status, answer = post((template % ("QUJD" * 250_000)).encode("latin-1"))
    assert (status, len(answer) < 1000) == (400, True)
    assert cause in answer


def test_a_request_may_give_a_range_and_a_format(weights, post):
    dim, denoise = IMAGE[:40, :40, 0].astype("i2") - 100, aurora.load(weights).denoise
    tifffile.imwrite(file := BytesIO(), dim)
    results = []
    for params in ({}, {"range": [-100, 155.5]}):
        body = {"inputs": [b64encode(file.getvalue()).decode()], "params": params}
        answer = b64decode(json.loads(post(json.dumps(body))[1])["predictions"][0])
        results.append(tifffile.imread(BytesIO(answer)))
        expected = denoise(dim, value_range=params.get("range"))
        np.testing.assert_array_equal(results[-1], expected, strict=True)
    assert not np.array_equal(*results)
    body = {"inputs": [b64encode(PNG).decode()], "params": {"format": "jpeg", "quality": 50}}
    assert b64decode(json.loads(post(json.dumps(body))[1])["predictions"][0])[:2] == b"\xff\xd8"


@pytest.mark.parametrize("client_timeout", [60, 2], ids=["server_timeout", "client_disconnect"])
def test_an_abandoned_request_stops_and_does_not_block_the_next(post, client_timeout):
    # Minutes of inference on any CPU.
    image = b64encode(encode_png(np.tile(IMAGE[:50, :50], (60, 80, 1)))).decode()
    body = json.dumps({"inputs": [image] * 8, "params": {"ensemble": True}})
    if client_timeout > SERVER_TIMEOUT_SECONDS:
        assert post(body)[0] == 504
    else:
        with pytest.raises(TimeoutError):
            post(body, timeout=client_timeout)
    # It would time out if the abandoned request ran on until the server's own timeout.
    status, _ = post(json.dumps({"inputs": [b64encode(PNG).decode()]}), timeout=7)
    assert status == 200


def test_pyfunc_answers_in_the_form_that_it_is_given(weights, folder, monkeypatch):
    import mlflow.pyfunc
    import pandas as pd

    monkeypatch.setattr(sys, "path", list(sys.path))  # Loading puts the model's code on it.
    predict = mlflow.pyfunc.load_model(str(folder)).predict
    denoise = aurora.load(weights).denoise
    expected = denoise(IMAGE)
    np.testing.assert_array_equal(predict(IMAGE), expected)
    np.testing.assert_array_equal(predict(IMAGE[None]), expected[None])
    np.testing.assert_array_equal(predict([IMAGE[:3, :2, 0]])[0], denoise(IMAGE[:3, :2, 0]))
    np.testing.assert_array_equal(
        predict(IMAGE / 255, {"strength": 0.5}), denoise(IMAGE / 255, 0.5)
    )
    np.testing.assert_array_equal(decoded(predict(PNG)), expected)
    np.testing.assert_array_equal(decoded(predict(pd.DataFrame({"a": [PNG]}))["a"][0]), expected)


STRANGER = """
import json, sys
sys.modules.update(ray=None, dvc=None)
import mlflow.pyfunc
model = mlflow.pyfunc.load_model(sys.argv[1])
model.predict(model.input_example)
ours = [module for name, module in sys.modules.items() if name.split(".")[0] == "aurora"]
values = [value for module in ours for value in vars(module).values()]
homes = {getattr(value, "__module__", getattr(value, "__name__", None)) for value in values}
print(json.dumps({
    "files": [module.__file__ for module in ours if module.__file__],
    "imports": [home.split(".")[0] for home in homes if home],
}))
"""


def test_the_folder_carries_its_code_and_lists_what_it_imports(weights, folder, tmp_path):
    output = subprocess.check_output([sys.executable, "-I", "-c", STRANGER, folder], cwd=tmp_path)
    report = json.loads(output)
    assert all(Path(file).is_relative_to(folder) for file in report["files"])
    owners = packages_distributions()
    for name in set(report["imports"]) - set(sys.stdlib_module_names) - {"aurora"}:
        assert {owner.lower() for owner in owners.get(name, [name])} & set(REQUIREMENTS), name
    assert (folder / WEIGHTS_IN_MODEL).read_bytes() == weights.read_bytes()
    assert not list(folder.rglob("*.pkl"))


@pytest.mark.parametrize("name", EVERY_NAME)
def test_every_network_exports(name, tmp_path):
    path = tmp_path / "model.onnx"
    assert onnx_export.export_onnx(Model(disturbed(name, channels=1)), path) < 0.01
    run = onnx_export.onnx_runner(path.read_bytes())
    assert run(np.zeros((1, 1, 7, 300), np.float32)).shape == (1, 1, 7, 300)


def test_an_export_takes_any_channels_and_says_how_to_scale_them():
    scaling = Scaling(ValueRange(100, 4095), "uint16")
    network = aurora.build_network("unet", 5, widths=[8, 8], blocks=[1, 1]).eval()
    network.tail.weight.data.normal_(0, 0.1)
    exported, gap = onnx_export.to_onnx(Model(network, scaling=scaling))
    batch = np.zeros((1, 5, 7, 13), np.float32)
    assert (gap < 0.01, onnx_export.onnx_runner(exported)(batch).shape) == (True, batch.shape)
    facts = {fact.key: fact.value for fact in onnx.load_from_string(exported).metadata_props}
    assert (facts["channels"], Scaling.from_json(json.loads(facts["scaling"]))) == ("5", scaling)
    assert "are 100 to 4095 for uint16" in facts["values"]


def test_an_export_that_disagrees_is_not_written(tmp_path, monkeypatch):
    another = onnx.load_from_string(onnx_export.to_onnx(Model(disturbed("gated")))[0])
    for exporter in ("_by_tracing", "_by_torch_export"):
        monkeypatch.setattr(onnx_export, exporter, lambda *_: another)
    with pytest.raises(AuroraError, match="differs from PyTorch"):
        onnx_export.export_onnx(Model(disturbed()), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_export_cannot_overwrite_the_weights(weights):
    with pytest.raises(AuroraError, match=r"\.onnx"):
        onnx_export.export_onnx(Model(disturbed()), weights)
