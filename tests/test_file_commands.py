"""What `aurora denoise` does about formats and ranges."""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from picture_files import by_pillow, dng, exposed, saved, scene
from PIL import Image
from typer.testing import CliRunner

import aurora
from aurora.cli.denoise import app
from aurora.images.codec import encode_png, read_pixels
from aurora.images.folders import find_images
from aurora.images.formats import UNREAD


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def run(*options):
    result = CliRunner().invoke(app, ["denoise", "in", "-o", "out", "-m", "builtin", *options])
    if result.exception and not isinstance(result.exception, aurora.AuroraError):
        raise result.exception
    return result.stderr + str(result.exception or "")


def results():
    return {path.name for path in Path("out").glob("[!.]*")}


def test_a_result_is_named_for_its_format_and_twins_both_have_one():
    for name, kind in {"a.gif": "GIF", "b.gif": "GIF", "b.png": "PNG", "c.heic": "JPEG"}.items():
        saved(Path("in", name), by_pillow(scene(), kind))
    saved(Path("in/b.DNG"), dng(exposed(scene(3, np.float32))))
    saved(Path(os.fsdecode(b"in/caf\xe9?.ppm")), by_pillow(scene(), "PPM"))
    said = run("--compare")
    assert results() == {
        "a.png",
        "b.gif.png",
        "b.png",
        "b.tif",
        "c.heic",
        os.fsdecode(b"caf\xe9?.ppm"),
        "compare.html",
    }
    assert "in/a.gif, in/b.gif: GIF is written as 8-bit PNG" in said
    assert "Kept 6 existing results" in run()
    assert [path.name for path in find_images(Path("in"))][:3] == ["a.gif", "b.png", "c.heic"]


def test_format_and_quality():
    saved(Path("in/a.png"), encode_png(scene()))
    run("--format", "WEBP", "--quality", "80")
    assert Image.open("out/a.webp").format == "WEBP"
    assert "made otherwise, with model builtin, strength 1, quality 80" in run("--format", "webp")
    assert "did you mean 'tiff'" in run("--format", "tif2")
    assert "PNG is lossless" in run("--format", "png", "--quality", "80")
    assert results() == {"a.webp"}


def test_a_given_range_is_used_and_recorded():
    pixels = scene(1, np.uint16) // 100 + 500
    tifffile.imwrite("in/a.tif", pixels[..., 0])
    assert "the lower first" in run("--range", "9", "1")
    run("--range", "-100", "1500")
    expected = aurora.load("builtin").denoise(pixels, value_range=(-100, 1500))
    assert np.array_equal(read_pixels(Path("out/a.tif")), expected)
    assert "made otherwise" in run()


def test_no_picture_is_passed_over_in_silence():
    for suffix in UNREAD:
        saved(Path("in/a" + suffix), b"made by another program")
    saved(Path("in/notes.txt"), b"no picture")
    said = run()
    assert f"{len(UNREAD)} inputs could not be denoised" in said
    assert "in/a.czi: it is a Zeiss file, which Aurora does not read; export it as OME-TIFF" in said
