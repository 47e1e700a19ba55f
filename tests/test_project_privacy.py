"""A project keeps its images out of Git, and what it derives from them as private as they are."""

import os
import stat

import numpy as np
import pytest
from projects import Project

from aurora.images.codec import encode_png

IMAGES = "data/a.png", "data/noisy/IMG_1.CR3", "data/a.zarr/0/0.0", "out/a.png", "comparison.html"
GITIGNORE_OF_0_4 = (
    "__pycache__/\n/.aurora/\n/.venv/\n/build/\n/dvc_plots/\n/mlflow.db*\n/models/\n/reports/\n"
)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.run("aurora", "init", ".", "--recipe", "smoke")
    return project


def write_files(project, *names):
    for name in names:
        (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (project.folder / name).write_text(name)


def stage_all(project):
    project.run("git", "add", ".")
    return set(project.run("git", "diff", "--cached", "--name-only", "--diff-filter=A").split())


@pytest.mark.parametrize("dvc_target", ["data", "data/noisy"])
def test_git_ignores_images_and_dvc_can_add_them(project, dvc_target):
    write_files(project, *IMAGES, "mine.py")
    assert stage_all(project) == {"mine.py"}
    project.run("dvc", "add", dvc_target)
    assert stage_all(project) - {"data/.gitignore"} == {"mine.py", f"{dvc_target}.dvc"}


def test_upgrade_adds_the_rules_once_and_keeps_those_of_the_user(project):
    gitignore = project.folder / ".gitignore"
    gitignore.write_text(own_rules := GITIGNORE_OF_0_4 + "!/data/kernel.txt")
    write_files(project, "data/committed.png")
    stage_all(project)
    project.run("git", "commit", "-m", "Add an image")
    write_files(project, *IMAGES, "data/kernel.txt")
    output = project.run("aurora", "upgrade")
    assert stage_all(project) == {"data/kernel.txt"}
    assert "Git already tracks 1 file in data/" in output
    assert (upgraded := gitignore.read_text()).endswith(own_rules)
    project.run("aurora", "upgrade")
    assert gitignore.read_text() == upgraded


def test_fetch_restricts_directories_that_hold_parts_of_private_images(project):
    def get_modes():
        paths = (project.folder / name for name in ("build", "reports", ".aurora", ".dvc"))
        return {stat.S_IMODE(path.stat().st_mode) for path in paths if path.exists()}

    (project.folder / "data").mkdir()
    for seed in range(6):
        pixels = np.random.default_rng(seed).integers(0, 255, (12, 12, 3), np.uint8)
        image_path = project.folder / f"data/{'abcdef'[seed] * 3}.png"
        image_path.write_bytes(encode_png(pixels.repeat(8, 0).repeat(8, 1)))
    image_path.chmod(0o600)
    mix = {"own": {"source": "own", "noise": {"kind": "gaussian", "sigma": 25}}}
    project.configure(
        {
            "fetch": {
                "datasets": [],
                "validation_share": 0.5,
                "test_share": 0,
                "folders": {"own": {"clean": "data"}},
            },
            "mix": mix,
        }
    )
    previous_umask = os.umask(0o022)
    try:
        project.run("dvc", "repro", "fetch")
    finally:
        os.umask(previous_umask)
    assert get_modes() == {0o700}
