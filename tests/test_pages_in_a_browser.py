"""The report and the comparison, as Chromium lays them out."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from types import SimpleNamespace

import numpy as np
import pytest
from test_report_page import BEST, HOSTILE, history, model, trial

from aurora.images.pixels import to_unit
from aurora.pages.comparison import write_comparison
from aurora.pages.report import write_report
from aurora.scores.differences import Rival, rank
from aurora.scores.scoring import Example, score_set

#: Added to a copy of the page, to write what the browser made of it into the document.
SURVEY = """<script>addEventListener("load", () => {
  const root = document.documentElement, images = [...document.images];
  const found = {
    text: document.body.innerText,
    images: images.length,
    broken: images.filter(image => !image.naturalWidth || !image.width).length,
    overflows: root.scrollWidth > root.clientWidth,
    highlighted: document.querySelectorAll("tr.best").length,
  };
  document.body.textContent = "SURVEY" + JSON.stringify(found) + "SURVEY";
})</script>"""
QUIET = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def opened(page, width):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    page.write_text(page.read_text() + SURVEY)
    options = [f"--user-data-dir={page.parent}/profile", f"--window-size={width},900"]
    options += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [chromium, *QUIET, *options, "--dump-dom", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    survey = SimpleNamespace(**json.loads(unescape(re.search(r"SURVEY(\{.*\})SURVEY", shown)[1])))
    assert (survey.broken, survey.overflows) == (0, False)
    assert HOSTILE in survey.text
    return survey


def scored(name, keeps):
    """By a model that keeps a share of each image's noise."""
    random, shares = np.random.default_rng(0), iter(keeps)
    noises = [random.normal(0, 0.02 * n, (24, 24, 3)).astype(np.float32) for n in range(1, 5)]
    clean = np.full((24, 24, 3), 128, np.uint8)
    examples = [Example(f"{HOSTILE} {n}", to_unit(clean) + x, clean) for n, x in enumerate(noises)]

    def restore(noisy, *_):
        grey = to_unit(clean[:1, :1])
        return grey + next(shares) * (noisy - grey) if noisy.shape == clean.shape else noisy

    return score_set(SimpleNamespace(restore=restore), name, examples)


@pytest.mark.parametrize(
    ("keeps", "verdict", "width"),
    [([0.45, 0.55, 0.48, 0.51], "No winner", 500), ([0.3, 0.31, 0.29, 0.3], "new is better", 1200)],
)
def test_the_comparison(tmp_path, keeps, verdict, width):
    ranking = rank([scored("old", [0.5] * 4), scored("new", keeps)])
    write_comparison(tmp_path / "page.html", ranking)
    survey = opened(tmp_path / "page.html", width)
    assert survey.highlighted == (verdict != "No winner")
    for text in (verdict, "Removed by model 2", "Worst cases", "Noisiest", "Quality against speed"):
        assert text in survey.text


def test_the_report(tmp_path):
    crops = scored("own/validation", [0.5] * 4)
    lead = rank([crops, scored("other", [0.6, 0.61, 0.62, 0.6])]).differences[1]
    rivals = [Rival("The built-in model", 30.0, replace(lead, mean=1.5))]
    search = {"best": BEST, "trials": [trial("finished", 31.0)]}
    write_report(tmp_path / "page.html", model(), [crops], history(40, 9), search, [], rivals)
    survey = opened(tmp_path / "page.html", 1200)
    assert survey.images == 4 * 3 + 4
    assert re.search(r"This model\s+31\.50\s+The built-in model\s+30\.00\s+\+1\.50", survey.text)
    assert "4 crops" in survey.text
    assert "published" not in survey.text
