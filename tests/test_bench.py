import json
from itertools import product

import pytest
from jobs import CPU, smooth_dataset, tiny_job
from typer.testing import CliRunner

from aurora.base.project import PACKAGE
from aurora.bench import inference, plain, workload
from aurora.bench.suite import describe
from aurora.cli import app
from aurora.settings import load_settings


def test_rows_have_their_baseline_and_ratio_or_null(monkeypatch):
    monkeypatch.setattr(workload, "SHARDS", 1)
    result = CliRunner().invoke(app, ["bench", "--json", "--only", "optimizer", "--device", "cpu"])
    cpu, gpu = json.loads(result.stdout)
    assert (cpu["name"], cpu["ratio"]) == ("GPF step, CPU", cpu["ours"] / cpu["baseline"])
    assert (gpu["ratio"], gpu["note"]) == (None, "not measured on a GPU")


def test_each_precision_is_set_beside_auroranet_and_onnx_runtime(monkeypatch):
    monkeypatch.setattr(inference, "SHAPES", dict.fromkeys(inference.SHAPES, (16, 24)))
    monkeypatch.setitem(inference.ROUNDS, "64×64", 2)
    monkeypatch.setattr(inference, "matmul_rate", lambda *_: 1e12)
    monkeypatch.setattr(
        inference, "_onnx_runtime", lambda model: model.network
    )  # Exports are slow.
    rows = {row.name: row for row in inference.rows(CPU.device, quick=False)}
    for size, baseline in product(("1 MP", "12 MP"), ("AuroraNet", "ONNX Runtime fp32")):
        row = rows[f"Denoising in fp32, {size}, CPU, against {baseline}"]
        assert (row.ratio, row.note) == (row.baseline / row.ours, "")
    # A picture this small is not computed in int8, and the row must not pass for one that was.
    if row := rows.get("Denoising in int8, 1 MP, CPU, against AuroraNet"):
        assert row.note == "builtin gave way; AuroraNet gave way"
    assert "aim" not in describe(rows["Denoising in fp32, 64×64, CPU, against AuroraNet"])

    rows = {row.name: row for row in inference.measure_builtin_models()}
    unet, other = (rows[f"builtin:{name} in fp32, 1 MP, CPU"] for name in ("unet", "equivariant"))
    assert (other.baseline, other.ratio) == (unet.baseline, unet.baseline / other.ours)


def test_the_job_has_the_default_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(workload, "SHARDS", 1)
    job = workload.make_job(workload.write_dataset(tmp_path), 16, 32)
    default = load_settings(PACKAGE / "recipes/defaults.yaml")
    assert (job.model, job.optimizer) == (default.model, default.optimizer)
    assert job.train.loss == default.train.loss
    assert job.dataset.mix["random"].noise == default.mix["leaves"].noise


def test_both_baselines_start_from_the_same_loss(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.compile", lambda network, **_: network)  # It takes a minute.
    job = tiny_job(smooth_dataset(tmp_path), batch_size=32)
    runs = [loop(job, CPU.device) for loop in (plain.train, plain.train_tuned)]
    assert float(next(runs[0])) == pytest.approx(float(next(runs[1])), rel=0.05)
