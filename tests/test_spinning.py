"""Whatever the entry, torch's threads soon sleep when they have nothing to do."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has GNU OpenMP")


def run(code, **variables):
    inherited = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment = inherited | variables
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True
    )


def test_openmp_starts_with_short_spins_in_the_served_model():
    code = "import mlflow.pyfunc.scoring_server, aurora.adapters.mlflow.served"
    assert "GOMP_SPINCOUNT = '1000'" in run(code, OMP_DISPLAY_ENV="verbose").stderr


@pytest.mark.parametrize(
    ("chosen", "spins"),
    [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, "None")],
)
def test_child_processes_inherit_it_and_the_users_choice_stands(chosen, spins):
    code = "import os, aurora; print(os.environ.get('GOMP_SPINCOUNT'))"
    assert run(code, **chosen).stdout.strip() == spins


TORCH_FIRST = """
import os, torch, numpy, aurora
threads = lambda *_: print(len(os.listdir("/proc/self/task")))
denoiser = aurora.load("builtin")
threads()
denoiser.denoise(numpy.zeros((8, 8), "u1"), progress=threads)
"""


def test_after_torch_denoising_runs_with_more_threads_than_cores():
    before, during, *_ = map(int, run(TORCH_FIRST, OMP_NUM_THREADS="1").stdout.split())
    assert during - before > os.cpu_count()
