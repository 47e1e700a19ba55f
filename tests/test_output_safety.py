"""Outputs survive concurrent commands, describe the input that was read, and stay private."""

import json
import os
import shutil
import stat
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import zarr
from typer.testing import CliRunner

import aurora
from aurora.base.errors import AuroraError
from aurora.base.files import file_digest
from aurora.cli import app
from aurora.images.codec import encode_png, read_pixels
from aurora.inference import Denoiser
from aurora.networks.weights import Model, save_model

MODEL = "model.safetensors"
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="changes the group of a file")


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    network = aurora.build_network("auroranet", 3, width=8)
    previous_umask = os.umask(0o022)
    save_model(Model(network.eval()), Path(MODEL))
    yield
    os.umask(previous_umask)


def run_command(*arguments):
    """Return the command's error message, or "" if it succeeded."""
    model = [MODEL] if arguments[0] == "compare" else ["--model", MODEL]
    error = CliRunner().invoke(app, [*arguments, *model]).exception
    if error and not isinstance(error, AuroraError):
        raise error
    return str(error or "")


def write_frame(name, seed, mode=0o644):
    """One frame of a burst: the same scene under noise that depends on `seed`."""
    scene = np.random.default_rng(0).uniform(60, 200, (6, 8, 3)).repeat(8, 0).repeat(8, 1)
    pixels = scene + np.random.default_rng(seed).normal(0, 10, scene.shape)
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_png(pixels.astype(np.uint8)))
    path.chmod(mode)
    return path


def is_result_of(result, source):
    expected = aurora.load(MODEL).denoise(read_pixels(Path(source)))
    return np.array_equal(read_pixels(Path(result)), expected)


def get_mode(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


def run_before_first_call(monkeypatch, owner, name, action):
    """Interleave `action` with a command, at the command's first call of `owner.name`."""
    original, pending_actions = getattr(owner, name), [action]

    def call_after_action(*arguments, **options):
        if pending_actions:
            pending_actions.pop()()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, call_after_action)


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_concurrent_runs_cannot_share_an_output_name(monkeypatch, flags):
    first, second = write_frame("card1/IMG_1.png", 1), write_frame("card2/IMG_1.png", 2)
    write_frame("card1/IMG_2.png", 3)
    errors = []

    def run_second():
        errors.append(run_command("denoise", "card2", "-o", "out", *flags))

    run_before_first_call(monkeypatch, Denoiser, "apply", run_second)
    errors.append(run_command("denoise", "card1", "-o", "out", *flags))
    assert errors[0] == ""
    assert f"{first}: another process changed out/IMG_1.png" in errors[1]
    assert is_result_of("out/IMG_1.png", second)
    assert is_result_of("out/IMG_2.png", "card1/IMG_2.png")
    assert run_command("denoise", "card2", "-o", "out") == ""
    assert "made from another file" in run_command("denoise", "card1", "-o", "out")


def test_concurrent_runs_of_one_command_both_succeed(monkeypatch):
    write_frame("in/a.png", 1)
    arguments = "denoise", "in", "-o", "out"
    run_before_first_call(monkeypatch, Denoiser, "apply", lambda: run_command(*arguments))
    assert run_command(*arguments) == ""
    assert is_result_of("out/a.png", "in/a.png")


def test_a_result_that_appears_during_planning_is_not_adopted(monkeypatch):
    write_frame("card1/a.png", 1)
    write_frame("card1/b.png", 2)
    write_frame("card2/b.png", 3)
    write_frame("out/a.png", 4)  # It has no receipt, so planning reads it before it reaches b.png.
    run_before_first_call(
        monkeypatch, np, "corrcoef", lambda: run_command("denoise", "card2", "-o", "out")
    )
    assert "out/b.png was made from another file" in run_command("denoise", "card1", "-o", "out")


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        (["score", "--noisy", "n", "--clean", "c", "--csv", "a.csv"], "a.csv"),
        (["compare", "--noisy", "n", "--clean", "c"], "comparison.html"),
        (["export", "-o", "a.safetensors"], "a.safetensors"),
    ],
)
def test_no_command_replaces_a_file_that_appears_while_it_runs(monkeypatch, arguments, output):
    write_frame("n/a.png", 1)
    write_frame("c/a.png", 2)
    run_before_first_call(
        monkeypatch, torch.nn.Module, "load_state_dict", lambda: Path(output).write_text("theirs")
    )
    assert "created by another process" in run_command(*arguments)
    assert Path(output).read_text() == "theirs"


@pytest.mark.parametrize("is_renamed", [False, True])
def test_an_input_replaced_during_inference_leaves_no_stale_result(monkeypatch, is_renamed):
    source, newer = write_frame("in/a.png", 1), write_frame("newer.png", 2)
    replace_input = os.replace if is_renamed else shutil.copyfile
    run_before_first_call(monkeypatch, Denoiser, "apply", lambda: replace_input(newer, source))
    error = run_command("denoise", "in", "-o", "out")
    assert run_command("denoise", "in", "-o", "out") == ""
    assert is_result_of("out/a.png", source)
    assert "in/a.png: it changed while it was being read" in error
    [receipt] = map(json.loads, Path("out/.aurora-receipts").read_text().strip().splitlines())
    assert receipt["source"]["sha256"] == file_digest(source)


@pytest.mark.parametrize(
    ("input_mode", "umask", "expected_mode"),
    [
        (0o600, 0o022, 0o600),
        (0o400, 0o002, 0o600),
        (0o640, 0o022, 0o640),
        (0o604, 0o022, 0o600),
        (0o755, 0o022, 0o644),
        (0o666, 0o077, 0o600),
    ],
)
def test_results_are_no_more_readable_than_inputs(input_mode, umask, expected_mode):
    write_frame("in/a.png", 1, input_mode)
    write_frame("in/public.png", 2)
    os.umask(umask)
    assert run_command("denoise", "in", "-o", "out", "--format", "jpeg", "--compare") == ""
    assert get_mode("out/a.jpg") == get_mode("out/compare.html") == expected_mode
    assert get_mode("out/public.jpg") == 0o666 & ~umask


def test_unfinished_results_are_private(monkeypatch):
    write_frame("a.png", 1, 0o600)
    modes = []

    def record_modes():
        modes.extend(map(get_mode, Path("out").glob(".partial-*")))

    run_before_first_call(monkeypatch, Denoiser, "apply", record_modes)
    run_command("denoise", "a.png", "-o", "out")
    assert modes == [0o700]


@requires_root
def test_group_permissions_apply_to_the_group_of_the_input():
    for name, group_id in [("a", 4001), ("b", 4002)]:
        os.chown(write_frame(f"in/{name}.png", 1, 0o640), -1, group_id)
    run_command("denoise", "in", "-o", "out", "--compare")
    assert (Path("out/a.png").stat().st_gid, get_mode("out/a.png")) == (4001, 0o640)
    assert get_mode("out/compare.html") == 0o600


def test_an_acl_mask_is_not_taken_for_group_permissions():
    # user::rw-, user:4001:r--, group::---, mask::r--, other::---, which `stat` shows as 0640.
    entries = [(0x01, 6, -1), (0x02, 4, 4001), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(write_frame("a.png", 1), "system.posix_acl_access", acl)
    except (AttributeError, OSError):
        pytest.skip("needs POSIX ACLs")
    run_command("denoise", "a.png", "-o", "out")
    assert (get_mode("a.png"), get_mode("out/a.png")) == (0o640, 0o600)


def test_a_private_zarr_gives_a_private_result():
    group = zarr.open_group("a.zarr", mode="w", zarr_format=2)
    group.create_array("0", data=read_pixels(write_frame("a.png", 1))[..., 0])
    axes = [{"name": name, "type": "space"} for name in "yx"]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [{"path": "0"}]}]
    Path("a.zarr").chmod(0o700)
    assert run_command("denoise", "a.zarr", "-o", "out") == ""
    assert {get_mode(path) for path in Path("out").rglob("[!.]*")} == {0o600, 0o700}


def test_comparisons_and_reconstructions_are_as_private_as_their_inputs():
    write_frame("n/a.png", 1)
    write_frame("c/a.png", 2, 0o600)
    assert run_command("compare", "--noisy", "n", "--clean", "c") == ""
    mix = {"all": {"weight": 1, "noise": {"kind": "gaussian", "sigma": [0, 55]}}}
    network = aurora.load(MODEL).model.network
    save_model(Model(network, provenance={"settings": {"mix": mix}}), Path(MODEL))
    assert run_command("reconstruct", "c/a.png", "-o", "r.png", "--iterations", "1") == ""
    assert get_mode("comparison.html") == get_mode("r.png") == 0o600


WITHOUT_POSIX_APIS = """
import os, platform, signal, sys
import filelock, torch, typer  # They choose their implementation by the real platform.
platform.uname()  # It is cached, and has a Windows implementation.
del os.uname, os.register_at_fork, os.getsid, os.chown, signal.SIGHUP, signal.pthread_sigmask
from aurora.base.termination import children_deaf_to_sigterm
from aurora.cli import main
with children_deaf_to_sigterm():
    main()
"""


def test_denoise_needs_no_api_that_windows_lacks():
    write_frame("a.png", 1, 0o600)
    arguments = "denoise", "a.png", "-o", "out", "--model", MODEL
    subprocess.run([sys.executable, "-c", WITHOUT_POSIX_APIS, *arguments], check=True)
    assert is_result_of("out/a.png", "a.png")
