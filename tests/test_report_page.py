"""The training report and the contact sheet."""

import io
import re
from base64 import b64decode
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from aurora.data.catalogue import Entry
from aurora.images.pixels import to_unit
from aurora.networks import build_network
from aurora.networks.weights import Model
from aurora.pages import plots, published
from aurora.pages.contact_sheet import crops_png
from aurora.pages.report import write_report
from aurora.scores.scoring import Example, score_set

HOSTILE = '<img src=x onerror="alert(1)">'
PROVENANCE = {
    "key": "abc",
    "data_hash": "def",
    "sources": [HOSTILE],
    "credits": ["Photographs by the test"],
    "optimizer": {"name": "gpf", "lr": 0.003},
    "steps": 10,
    "validation_psnr": 31.0,
    "validation_input_psnr": 30.0,
}
BEST = {"lr": 0.01, "alpha": 0.1, "beta": 20.0}


def model(task="denoise"):
    return Model(build_network("auroranet", 3, width=8), task, PROVENANCE)


def scored(name, count, channels=3, seen=False):
    noisy, clean = np.random.default_rng(0).integers(0, 255, (2, 12, 12, channels), np.uint8)
    examples = [Example(f"{HOSTILE} {n}", noisy, clean, seen) for n in range(count)]
    return score_set(SimpleNamespace(restore=lambda noisy, *_: to_unit(noisy)), name, examples)


def history(steps, steps_per_epoch):
    return {
        "steps_per_epoch": steps_per_epoch,
        "batches": [{"step": n, "loss": 1 / n, "lr": 0.1} for n in range(1, steps + 1)],
        "validations": [{"step": steps, "psnr": 31.0, "input_psnr": 30.0}],
        "best_step": steps,
    }


def trial(status, psnr, **settings):
    return {"number": 0, **BEST, "steps": 5, "psnr": psnr, "status": status, **settings}


def drawn(draw, record):
    axes = Figure().subplots()
    draw(axes, record)
    return axes


def test_a_long_run_gives_one_small_page_with_names_as_text(tmp_path):
    trials = [trial("finished", 31.0), trial("diverged", None, lr=1.0, beta=5.0)]
    sets = [scored("cc15/test", 15), scored("polyu/test", 2, seen=True)]
    search = {"best": BEST, "trials": trials}
    write_report(tmp_path / "report.html", model(), sets, history(500_000, 7000.5), search)
    page = (tmp_path / "report.html").read_text()
    assert len(page) < 500_000
    assert HOSTILE not in page
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:"}
    for text in ("&lt;img", "seen in training", "on 2 of 100", "all 100 crops", "CC15 informed"):
        assert text in page
    charts = re.findall(r"image/svg\+xml;base64,([^\"]*)", page)
    assert [b"diverged" in b64decode(chart) for chart in charts] == [False] * 3 + [True]


def test_one_step_and_no_search_give_the_same_page_every_time(tmp_path):
    sets = [scored("sample/validation", 1, channels=1)]
    for name in ("a.html", "b.html"):
        write_report(tmp_path / name, model(), sets, history(1, 50), {"best": BEST, "trials": []})
    page = (tmp_path / "a.html").read_text()
    assert page == (tmp_path / "b.html").read_text()
    assert "search was turned off" in page
    assert "seen in training" not in page


def test_the_data_is_summarised_by_source_and_split(tmp_path):
    places = [("a", "train"), ("a", "train"), ("b", "train"), ("c", "test")]
    catalogue = [
        Entry(HOSTILE, str(number), scene, split, {}, 48, 48, False, ["grouped"] * (scene == "a"))
        for number, (scene, split) in enumerate(places)
    ]
    search = {"best": BEST, "trials": []}
    write_report(
        tmp_path / "a.html", model(), [scored("a/test", 1)], history(1, 50), search, catalogue
    )
    page = (tmp_path / "a.html").read_text()
    assert HOSTILE not in page
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    assert "3 (2) 0 (0) 1 (1)" in text
    assert ": 2 grouped." in text


def test_only_like_is_compared_with_like():
    sets = [scored("cc15/test", 15), scored("polyu/test", 24), scored("set12/test", 12, channels=1)]
    whole = {name: entry.whole for name, entry in published.entries(model(), sets).items()}
    assert whole == {"cc15": True, "polyu": False}
    assert published.entries(model(), [scored("polyu/all", 100), *sets])["polyu"].whole
    assert not published.entries(model(), [scored("polyu/validation", 12)])
    assert list(published.entries(model("gaussian-25"), sets)) == ["set12"]
    assert not published.entries(model("gaussian-50"), sets)
    assert not published.entries(model(), [scored("cc15/test", 15, channels=1)])


def test_each_epoch_is_the_mean_of_its_batches():
    [line] = drawn(plots.loss_per_epoch, history(5, 2)).lines
    expected = [[1, (1 + 1 / 2) / 2], [2, (1 / 3 + 1 / 4) / 2], [2.5, 1 / 5]]
    np.testing.assert_allclose(line.get_xydata(), expected)


@pytest.mark.parametrize(
    ("other", "axes_shown"),
    [
        ({"lr": 0.1, "beta": 5.0}, ("lr·α", "β")),
        ({"lr": 0.1}, ("learning", "validation")),
        ({"beta": 5.0}, ("β", "validation")),
    ],
)
@pytest.mark.parametrize("first", [("finished", 31.0), ("diverged", None)])
def test_the_landscape_shows_the_settings_that_were_varied(other, axes_shown, first):
    trials = [trial(*first), trial("diverged", None, **other)]
    axes = drawn(plots.search_landscape, {"best": BEST, "trials": trials})
    assert axes.get_xlabel().startswith(axes_shown[0])
    assert axes.get_ylabel().startswith(axes_shown[1])
    assert "diverged" in axes.get_legend_handles_labels()[1]


def test_the_contact_sheet_shows_the_crops():
    scores = scored("set", 2, channels=1)
    sheet = np.array(Image.open(io.BytesIO(crops_png(scores))))
    assert np.array_equal(sheet[22:46:2, 8:32:2, :1], scores.crops[0].before)
