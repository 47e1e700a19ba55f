"""`aurora denoise`, `score` and `compare`, on real files with a real, narrow network."""

import csv
import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from picture_files import treating
from typer.testing import CliRunner

import aurora
from aurora.base.errors import AuroraError, DiskFullError
from aurora.cli.compare import compare
from aurora.cli.denoise import denoise
from aurora.cli.export import export
from aurora.cli.score import score
from aurora.images.codec import encode_png, read_pixels
from aurora.images.rewriting import Treatment
from aurora.inference.batch import run_batch
from aurora.inference.batch_plan import plan_batch
from aurora.inference.receipts import FILE_NAME as RECEIPTS
from aurora.networks.weights import Model, save_model
from aurora.scores.metrics import psnr

app = typer.Typer()
for command in (denoise, score, compare, export):
    app.command()(command)


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["one.safetensors", "two.safetensors"]):
        torch.manual_seed(seed)
        network = aurora.build_network("auroranet", 3, width=8)
        for parameter in network.parameters():
            parameter.data += 0.03 * torch.randn_like(parameter)
        save_model(Model(network.eval()), Path(name))


def run(*arguments):
    is_named = arguments[0] == "compare" or "-m" in arguments
    model = [] if is_named else ["--model", "one.safetensors"]
    result = CliRunner().invoke(app, [*arguments, *model])
    if result.exception and not isinstance(result.exception, AuroraError):
        raise result.exception
    return result


def put(*names, size=(20, 24)):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(60, 200, (*size, 3), np.uint8)
        Path(name).write_bytes(encode_png(pixels))


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != RECEIPTS)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    ("flags", "options"),
    [([], {}), (["--strength", "0.5"], {"strength": 0.5}), (["--ensemble"], {"ensemble": True})],
)
def test_the_command_gives_what_python_gives(flags, options):
    put("a.png")
    result = run("denoise", "a.png", "-o", "out", *flags)
    noisy = read_pixels(Path("a.png"))
    expected = aurora.load("one.safetensors").denoise(noisy, **options)
    assert np.array_equal(read_pixels(Path("out/a.png")), expected)
    assert not np.array_equal(expected, noisy)
    assert "one.safetensors" in result.stderr


def test_names_and_nesting_are_kept():
    names = ["A.PNG", "a.jpg", "my trip/夜 [1].png", "x" * 251 + ".png"]
    put(*(f"in/{name}" for name in names), "in/.hidden.png", "loose.png")
    assert run("denoise", "in", "loose.png", "./loose.png", "-o", "out").exit_code == 0
    assert set(contents("out")) == {*names, "loose.png"}


def test_bad_files_are_named_and_the_rest_are_done():
    put("in/good.png", "in/cut.png", "in/blocked/a.png", "out/blocked")
    Path("in/good.NEF").write_bytes(b"no camera made this")
    Path("in/cut.png").write_bytes(Path("in/cut.png").read_bytes()[:200])
    result = run("denoise", "in", "gone.png", "-o", "out")
    assert result.exit_code == 1
    for cause in ("cut.png: it is truncated", "NEF: it is a camera RAW", "gone.png: no such"):
        assert cause in str(result.exception)
    assert "cannot write out/blocked/a.png" in str(result.exception)
    assert set(contents("out")) == {"good.png", "blocked"}


@pytest.mark.parametrize(
    "arguments", [("in", "-o", "in"), ("in/a.png", "-o", "link"), ("alias", "-o", "in")]
)
def test_inputs_are_never_overwritten(arguments):
    put("in/a.png")
    Path("link").symlink_to("in")
    Path("alias").mkdir()
    Path("alias/a.png").symlink_to("../in/a.png")
    before = contents("in")
    assert "never overwritten" in str(run("denoise", *arguments, "--overwrite").exception)
    assert contents("in") == before


def put_view(name, seed, noise_seed=None):
    """A smooth picture, which `seed` chooses, perhaps under noise."""
    coarse = np.random.default_rng(seed).uniform(60, 200, (6, 8, 3))
    pixels = coarse.repeat(8, 0).repeat(8, 1)
    if noise_seed is not None:
        pixels += np.random.default_rng(noise_seed).normal(0, 10, pixels.shape)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(encode_png(pixels.astype(np.uint8)))


def test_results_are_kept_wherever_they_are_moved_and_whatever_the_model_is_called():
    put("in/a.png", "in/trip/b.png")
    run("denoise", "in", "-o", "first")
    shutil.copytree("first", "out")
    shutil.copytree("in", "moved")
    shutil.copy("one.safetensors", "renamed.safetensors")
    with Path("out", RECEIPTS).open("a") as receipts:
        receipts.write('\n[1]\n{"format_version": 1, "na')
    put("moved/new.png")
    result = run("denoise", "moved", "-o", "out", "-m", "renamed.safetensors")
    assert result.exit_code == 0
    assert "Denoised 1 image " in result.stderr
    assert "Kept 2 existing results;" in result.stderr
    assert "Kept 1 existing result;" in run("denoise", "in/trip", "-o", "out/trip").stderr
    assert "Kept 3 existing results;" in run("denoise", "moved", "-o", "out").stderr


def test_the_result_of_another_frame_with_the_same_name_is_not_done():
    put_view("in/a.png", 0, noise_seed=1)
    run("denoise", "in", "-o", "out")
    before, time = contents("out"), Path("in/a.png").stat().st_mtime_ns
    put_view("in/a.png", 0, noise_seed=2)
    os.utime("in/a.png", ns=(time, time))
    assert "out/a.png was made from another file" in str(
        run("denoise", "in", "-o", "out").exception
    )
    assert contents("out") == before
    assert run("denoise", "in", "-o", "out", "--overwrite").exit_code == 0
    assert contents("out") != before


@pytest.mark.parametrize(
    "other", [["-m", "two.safetensors"], ["--strength", "0.5"], ["--ensemble"]]
)
def test_the_result_of_another_model_or_strength_is_not_done(other):
    put("in/a.png")
    run("denoise", "in", "-o", "out")
    before = contents("out")
    refusal = str(run("denoise", "in", "-o", "out", *other).exception)
    assert "made otherwise, with model one.safetensors, strength 1;" in refusal
    assert contents("out") == before
    run("denoise", "in", "-o", "out", *other, "--overwrite")
    assert run("denoise", "in", "-o", "out", *other).exit_code == 0
    assert contents("out") != before


def test_an_empty_file_is_done_again_and_other_strangers_are_named():
    names = ["empty", "cut", "text", "copy", "stranger"]
    for name in names:
        put_view(f"in/{name}.png", 0, noise_seed=1)
    run("denoise", "in/empty.png", "in/cut.png", "-o", "out")
    whole = contents("out")["empty.png"]
    Path("out/empty.png").write_bytes(b"")
    Path("out/cut.png").write_bytes(whole[:500])
    Path("out/text.png").write_bytes(b"earlier")
    shutil.copy("in/copy.png", "out")
    put_view("out/stranger.png", 5)
    before = contents("out")
    refusal = str(run("denoise", "in", "-o", "out").exception)
    assert [name for name in names if f"out/{name}.png exists and is not" in refusal] == names[1:]
    assert contents("out") == before | {"empty.png": whole}
    assert run("denoise", "in", "-o", "out", "--overwrite").exit_code == 0
    assert set(contents("out").values()) == {whole}


def test_a_night_sky_without_a_receipt_is_told_from_another():
    for name, seed, noise in [("in/a", 0, 8), ("out/a", 0, 0), ("in/b", 0, 8), ("out/b", 1, 0)]:
        stars = 60 * (np.random.default_rng(seed).random((64, 64, 1)) < 0.01)
        sky = 40 + stars + np.random.default_rng(2).normal(0, noise, (64, 64, 3))
        Path(name).parent.mkdir(exist_ok=True)
        Path(f"{name}.png").write_bytes(encode_png(sky.astype(np.uint8)))
    batch = plan_batch([Path("in")], Path("out"))
    assert [item.source.name for item in batch.kept] == ["a.png"]
    assert len(batch.problems) == 1


def test_results_without_receipts_are_kept_but_never_taken_for_auroras_own():
    """Release 0.2.0 wrote no receipts, and an edited copy looks just as a result does."""
    put_view("in/a.png", 0, noise_seed=1)
    put_view("in/out/a.png", 0)
    before = contents("in")
    for _ in range(2):
        result = run("denoise", "in", "-o", "in/out")
        assert result.exit_code == 0
        assert "Kept 1 existing result (1 by an unknown model)" in result.stderr
    assert run("denoise", "in", "-o", "in/out", "--overwrite").exit_code == 1
    assert contents("in") == before


@pytest.mark.parametrize(
    ("source", "output"),
    [("ph", "ph/best"), ("ph", "link"), ("ph/IMG_1.png", "ph/best"), ("ph/best", "ph")],
)
def test_overwrite_spares_originals_among_the_inputs(source, output):
    put("ph/IMG_1.png", "ph/best/IMG_1.png")
    Path("link").symlink_to("ph/best")
    before = contents("ph")
    assert "may be an original" in str(
        run("denoise", source, "-o", output, "--overwrite").exception
    )
    assert contents("ph") == before


def test_overwrite_among_the_inputs_replaces_only_untouched_results():
    put("ph/a.png", "ph/b.png")
    run("denoise", "ph", "-o", "ph/out")
    put("ph/out/b.png")
    Path("ph/out/compare.html").write_text("the user's own")
    before = contents("ph/out")
    result = run("denoise", "ph", "-o", "ph/out", "--overwrite", "--strength", "2", "--compare")
    assert "ph/out/b.png lies among the inputs" in str(result.exception)
    after = contents("ph/out")
    assert {name for name in before if after[name] != before[name]} == {"a.png"}
    assert "compare-2.html" in after


def test_overwrite_replaces_anything_in_a_folder_apart(monkeypatch):
    put("in/a.png", "out/a.png")
    monkeypatch.chdir("in")
    arguments = ".", "-o", "../out", "-m", "../one.safetensors", "--overwrite"
    assert "Denoised 1 image" in run("denoise", *arguments).stderr


def test_a_full_disk_ends_a_batch_at_once(monkeypatch):
    put(*(f"in/{n}.png" for n in range(20)))
    calls = []

    def full(path, data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    items = plan_batch([Path("in")], Path("out")).items
    with pytest.raises(
        DiskFullError, match=r"^the disk is full: there is no room for out/.*again$"
    ):
        run_batch(items, treating(lambda pixels: calls.append(0) or pixels))
    assert len(calls) <= 4


def test_export_replaces_a_file_only_on_request():
    Path("model.onnx").write_bytes(b"deployed")
    assert "add --overwrite" in str(run("export").exception)
    assert Path("model.onnx").read_bytes() == b"deployed"
    assert run("export", "--overwrite").exit_code == 0
    assert b"restored" in Path("model.onnx").read_bytes()


def test_results_inside_the_input_folder_are_not_denoised_again():
    put("in/a.png")
    for _ in range(2):
        run("denoise", "in", "-o", "in/out")
    assert set(contents("in")) == {"a.png", "out/a.png"}


def test_two_inputs_never_share_an_output():
    put("x/a.png", "y/A.png", "y/b.png")
    message = str(run("denoise", "x", "y", "-o", "out").exception)
    assert "x/a.png" in message
    assert "y/A.png" in message
    assert set(contents("out")) == {"b.png"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "b.png"], "must be a folder"),
        (["-o", "a.png/out"], "cannot write"),
        (["-o", "out", "--device", "abacus"], "no device"),
        (["-o", "out", "--fast", "--precision", "fp32"], "--fast"),
    ],
)
def test_bad_options_leave_nothing_behind(arguments, cause):
    put("a.png")
    before = set(Path().iterdir())
    assert cause in str(run("denoise", "a.png", *arguments).exception)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("coders", [1, 3])
def test_an_interrupted_batch_leaves_whole_files_and_can_be_continued(coders):
    put(*(f"in/{n}.png" for n in range(8)))
    calls = []

    def interrupted_at_the_third(pixels):
        calls.append(pixels)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return pixels

    jobs = plan_batch([Path("in")], Path("out")).items
    with pytest.raises(KeyboardInterrupt):
        run_batch(jobs, treating(interrupted_at_the_third), coders=coders)
    assert len(contents("out")) == 2
    rest = plan_batch([Path("in")], Path("out")).items
    assert (len(rest), run_batch(rest, treating(np.copy)).faults) == (6, {})
    assert contents("out") == contents("in")


def test_progress_counts_files_and_a_refusal_by_the_model_names_the_file():
    put("in/a.png", "in/b.png")
    put("in/c.png", size=(1, 1))
    steps = []

    def halfway(part):
        part.progress(0.5)
        if len(part.pixels) == 1:
            raise AuroraError("too small")
        part.progress(1)
        return part.pixels

    items = plan_batch([Path("in")], Path("out")).items
    faults = run_batch(items, Treatment(halfway), steps.append, coders=1).faults
    assert list(faults.values()) == ["in/c.png: too small"]
    assert steps == [0.5, 1, 1.5, 2, 2.5, 3]


def test_the_before_and_after_page_keeps_names_as_text_and_earlier_pages():
    put("in/<script>x.png", os.fsdecode(b"in/caf\xe9.png"))
    for _ in range(2):
        assert run("denoise", "in", "-o", "out", "--compare").exit_code == 0
    for name in ("compare.html", "compare-2.html"):
        page = Path("out", name).read_text()
        assert "&lt;script&gt;x.png" in page
        assert page.count("data:image/png") == 4
    run("denoise", "in", "-o", "out", "--compare", "--overwrite")
    assert not Path("out/compare-3.html").exists()


def test_score_prints_only_json_and_agrees_with_denoise():
    put("n/a.png", "c/a.png")
    record = json.loads(run("score", "--noisy", "n", "--clean", "c", "--json").stdout)
    run("denoise", "n", "-o", "out")
    output, noisy, clean = (read_pixels(Path(folder, "a.png")) for folder in ("out", "n", "c"))
    assert record["psnr"] == pytest.approx(psnr(output, clean), abs=1e-3)
    assert record["input_psnr"] == psnr(noisy, clean)
    assert (record["count"], record["model"]) == (1, "one.safetensors")
    assert {"ssim", "input_ssim"} < set(record)


def test_score_names_what_it_leaves_out():
    put("n/a.png", "c/a.png", "n/alone.png", "n/small.png")
    put("c/small.png", size=(5, 5))
    result = run("score", "--noisy", "n", "--clean", "c")
    assert (result.exit_code, result.stdout.split()[:2]) == (1, ["1", "pair"])
    assert "alone.png has no partner" in str(result.exception)
    assert "small.png is 5×5" in str(result.exception)
    Path("c/a.png").write_bytes(b"")
    assert "a.png: it is empty" in str(run("score", "--noisy", "n", "--clean", "c").exception)
    assert "no pairs" in str(run("score", "--noisy", "n", "--clean", "n").exception)


def test_csv_holds_no_formulas_and_replaces_nothing_unasked():
    put(*(f"{folder}/{name}.png" for folder in "nc" for name in ("=1+1", 'a,"b"')))
    arguments = ["score", "--noisy", "n", "--clean", "c", "--csv"]
    run(*arguments, "scores.csv")
    rows = list(csv.DictReader(Path("scores.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == ["'=1+1", 'a,"b"']
    assert "--overwrite" in str(run(*arguments, "scores.csv").exception)
    assert "not a .csv" in str(run(*arguments, "n/=1+1.png", "--overwrite").exception)


def test_compare_scores_each_model_on_the_same_pairs():
    put("p/a_noisy.png", "p/a_gt.png", "p/b_noisy.png", "p/b_gt.png")
    Path("p/b_gt.png").write_bytes(b"text")
    folders = ["--noisy", "p", "--clean", "p", "--json"]
    result = run("compare", "one.safetensors", "two.safetensors", *folders)
    one, two = json.loads(result.stdout)
    assert one["psnr"] == json.loads(run("score", *folders).stdout)["psnr"] != two["psnr"]
    assert str(result.exception).count("b_gt.png") == 1
    page = Path("comparison.html").read_text()
    assert page.count("data:image/png") == 4 + 2 + 2 * 3  # the crop, what each removed, each worst
    assert f"{two['psnr']:.2f}" in page
