"""Which edits start a new run, and which leave finished work finished."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from aurora.base.definitions import Codebase, Source
from aurora.base.project import PACKAGE
from aurora.training import edits

MAIN = """
import helpers
from torch.nn import ReLU as Activation
from .unused import nothing
SCALE = 2

def loss(output, clean):
    return helpers.size(Activation()(output - clean)) * SCALE
"""
HELPERS = "def size(x):\n    return x.abs().sum()\n"


def digest(main=MAIN, helpers=HELPERS, module="main"):
    sources = {module: Source(main), "helpers": Source(helpers)}
    return Codebase(sources.get).digest(f"{module}.loss")


@pytest.mark.parametrize(
    "change",
    [
        {"module": "moved.elsewhere"},
        {"main": MAIN.replace("clean):", 'clean: "Tensor") -> float:\n    "Why."  # and how\n')},
        {"main": MAIN + "\nclass Another:\n    size = SCALE\n"},
        {"main": MAIN + "\nif __name__ == '__main__':\n    print(loss)\n"},
        {"helpers": HELPERS + "def other():\n    return 1\n"},
    ],
)
def test_edits_that_compute_the_same(change):
    assert digest(**change) == digest()


@pytest.mark.parametrize(
    "change",
    [
        {"main": MAIN.replace("output - clean", "clean - output")},
        {"main": MAIN.replace("SCALE = 2", "SCALE = 2.0")},
        {"main": MAIN.replace("ReLU as", "GELU as")},
        {"main": MAIN + "SCALE += 1\n"},
        {"main": MAIN + "helpers.size = abs\n"},
        {"main": MAIN + "@helpers.size\ndef filed_in_a_table(): ...\n"},
        {"helpers": HELPERS.replace("abs", "square")},
    ],
)
def test_edits_that_compute_something_else(change):
    assert digest(**change) != digest()


def test_star_imports_and_reflection_are_followed():
    for main in ("from helpers import *\nloss = size", "import helpers\nloss = globals()['x']"):
        assert digest(main) != digest(main, HELPERS.replace("abs", "square"))


def test_the_training_code_is_declared_as_released():
    assert edits.edited_parts() == {}, (
        "Run `python -m aurora.training.edits`. If training now computes something else, "
        "raise TRAINING_VERSION as well."
    )


KEY = """
import pickle, sys
from pathlib import Path
from jobs import smooth_dataset, tiny_job
print(tiny_job(smooth_dataset(Path("shards"))).key)
if not Path("job").exists():
    Path("job").write_bytes(pickle.dumps(tiny_job(smooth_dataset(Path("shards")))))
pickle.loads(Path("job").read_bytes()).require_same_code()
"""


def test_in_a_checkout_only_an_edit_of_what_a_run_uses_gives_it_another_key(tmp_path):
    copy = tmp_path / "aurora"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("*.safetensors"))

    def run():
        script = f"import sys; sys.path[:0] = {[str(tmp_path), str(Path(__file__).parent)]}" + KEY
        return subprocess.run(
            [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
        )

    def edit(name, old, new):
        text = (copy / name).read_text()
        assert old in text
        (copy / name).write_text(text.replace(old, new))

    (copy / "training/losses.py").rename(copy / "training/criteria.py")
    for path in copy.rglob("*.py"):
        path.write_text(path.read_text().replace("training.losses", "training.criteria") + "# so\n")
    (copy / "networks/deep.py").write_text(
        "from .dncnn import DnCNN\nclass Deep(DnCNN): name = 'x'"
    )
    edit("networks/__init__.py", "__all__ =", "from .deep import Deep\n__all__ =")
    edit("networks/__init__.py", "    AuroraNet,\n", "    AuroraNet,\n    Deep,\n")
    edit("training/criteria.py", "NEGLIGIBLE_ERROR = 4e-5", "NEGLIGIBLE_ERROR = 1")  # balanced
    harmless = run()
    assert (harmless.stdout.strip(), harmless.returncode) == ("92f9e513fb004e83", 0), (
        harmless.stderr
    )

    edit("training/criteria.py", ".square().sum() / 2", ".square().sum() / 3")
    spoilt = run()
    assert len(spoilt.stdout.strip()) == 16
    assert spoilt.stdout != harmless.stdout
    assert "code changed during the run" in spoilt.stderr
