"""`make gpu-check`: the commands that users run, then one JSON summary.

Without a GPU the same commands run on the CPU, with few steps, so that CI can test this check.
"""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from xml.etree import ElementTree

import numpy as np
import tifffile
import torch
import typer
from skimage import data

from aurora import __version__
from aurora.base.files import read_json, write_json
from aurora.base.hardware import resolve_device
from aurora.recipes import render_recipe
from aurora.scores.metrics import psnr

CHECKOUT = Path(__file__).parents[1]
PACKAGES = ("torch", "ray", "mlflow", "dvc", "pyarrow", "numpy")
COMMAND_TIMEOUT_SECONDS = 900
#: The denoised image must gain at least this, in dB.
MIN_GAIN = 3.0
CPU_OVERLAY = {
    "prepare": {"scales": [1.0], "validation_patches": 4},
    "tune": {"trials": 1, "steps": 4, "first_check": 4},
    "train": {"steps": 10, "validate_every": 10},
    "compute": {"workers": 1},
}
#: `quick` would otherwise spend most of the CPU's time generating images.
CPU_QUICK_OVERLAY = {
    "fetch": {"datasets": ["sample"]},
    "amend_mix": {"leaves": None},
    "model": {"options": {"width": 8}},
    "train": {"steps": 200, "validate_every": 200, "patch": 16},
}


class CheckError(Exception):
    """A command failed, or its result is wrong."""


@dataclass
class Check:
    """One scenario, with a directory and a log of its own."""

    directory: Path
    log_path: Path
    on_gpu: bool
    command_seconds: dict[str, float] = field(default_factory=dict)

    def run_command(self, *command: str, directory: Path | None = None) -> str:
        """Return the standard output. Both streams are also appended to the log."""
        label, started = " ".join(command[:2]), time.monotonic()
        # The check must neither use nor write to the services that the shell points at.
        services = ("AURORA_STORAGE", "MLFLOW_", "RAY_ADDRESS")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(services)}
        with self.log_path.open("a") as log:
            print("$", *command, file=log, flush=True)
            result = subprocess.run(
                command,
                cwd=directory or self.directory,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                timeout=COMMAND_TIMEOUT_SECONDS,
            )
            log.write(result.stdout)
        self.command_seconds[label] = round(time.monotonic() - started, 1)
        require(result.returncode == 0, f"`{label}` exited with status {result.returncode}")
        return result.stdout


def require(condition: object, message: str) -> None:
    if not condition:
        raise CheckError(message)


def check_quick(check: Check) -> dict[str, Any]:
    results = _run_pipeline(check, "quick", CPU_QUICK_OVERLAY)
    clean = data.chelsea()
    noisy = np.random.default_rng(0).normal(clean, 12).round().clip(0, 255).astype(np.uint8)
    results["denoise_gain_db"] = _measure_gain(check, noisy, clean)
    results["plan"] = json.loads(check.run_command("aurora", "plan", "--json"))
    uses_gpu = results["plan"]["training"]["gpu_hours"] > 0
    require(uses_gpu == check.on_gpu, "`aurora plan` planned for another device")
    return results


def check_noisy_only(check: Check) -> dict[str, Any]:
    random = np.random.default_rng(0)
    clean = 100 + data.camera().astype(np.uint16) // 4
    (check.directory / "data/noisy").mkdir(parents=True)
    noisy = (100 + random.poisson(clean - 100)).astype(np.uint16)
    tifffile.imwrite(check.directory / "data/noisy/frame.tif", noisy)
    results = _run_pipeline(check, "noisy-only", {})
    champion = "models:/{name}@champion".format(**results["champion"])
    return results | {"denoise_gain_db": _measure_gain(check, noisy, clean, "--model", champion)}


def check_unit_tests(check: Check) -> dict[str, Any]:
    report = check.directory / "junit.xml"
    process_count = min(6, (os.cpu_count() or 1) // 2) if check.on_gpu else 0
    options = ["-p", "no:cacheprovider", f"--numprocesses={process_count}", f"--junitxml={report}"]
    check.run_command("pytest", "tests/test_gpu.py", *options, directory=CHECKOUT)
    (suite,) = ElementTree.parse(report).getroot()
    counts = {name: int(suite.attrib[name]) for name in ("tests", "skipped")}
    require(counts["skipped"] < counts["tests"] or not check.on_gpu, "every test was skipped")
    return counts


def check_benchmark(check: Check) -> dict[str, Any]:
    groups = ["training", "optimizer", "inference"] if check.on_gpu else ["optimizer"]
    output = check.run_command("aurora", "bench", "--json", *(f"--only={g}" for g in groups))
    return {"rows": [row for row in json.loads(output) if row["ratio"]]}


def _run_pipeline(check: Check, recipe: str, cpu_overlay: dict[str, Any]) -> dict[str, Any]:
    check.run_command("aurora", "init", ".", "--recipe", recipe)
    if not check.on_gpu:
        params = render_recipe(recipe, CPU_OVERLAY, cpu_overlay)
        (check.directory / "params.yaml").write_text(params)
    check.run_command("dvc", "repro")
    log, device = check.log_path.read_text(), "GPU" if check.on_gpu else "CPU"
    require(f"{device} worker(s)" in log, f"training did not run on a {device}")
    require("Training without" not in log, "training fell back to a slower step")
    versions = json.loads(check.run_command("aurora", "models", "--json"))
    champions = [row for row in versions if "champion" in row["aliases"]]
    require(champions, "no version has the alias champion")
    return {
        "champion": {key: champions[0][key] for key in ("name", "version")},
        "trial_count": len(read_json(check.directory / "build/search.json")["trials"]),
        "validation": read_json(check.directory / "build/history.json")["validations"][-1],
    }


def _measure_gain(check: Check, noisy: np.ndarray, clean: np.ndarray, *options: str) -> float:
    tifffile.imwrite(check.directory / "noisy.tif", noisy)
    device = "--device=cuda" if check.on_gpu else "--device=cpu"
    check.run_command("aurora", "denoise", "noisy.tif", "-o", "out", device, *options)
    result = tifffile.imread(check.directory / "out/noisy.tif")
    gain = psnr(result / 255, clean / 255) - psnr(noisy / 255, clean / 255)
    require(gain >= MIN_GAIN, f"denoising gained {gain:.2f} dB, less than {MIN_GAIN}")
    return round(gain, 2)


def run_check(
    function: Callable[[Check], dict[str, Any]], log_directory: Path, on_gpu: bool
) -> dict[str, Any]:
    name = function.__name__.removeprefix("check_").replace("_", "-")
    (log_path := log_directory / f"{name}.log").write_text("")
    with TemporaryDirectory() as directory:
        check = Check(Path(directory), log_path, on_gpu)
        try:
            outcome = {"passed": True, **function(check)}
        except (CheckError, subprocess.TimeoutExpired) as error:
            outcome = {"passed": False, "error": f"{error}; see {log_path}"}
    print(f"{name}: {outcome.get('error', 'passed')}", flush=True)
    return {"name": name, "command_seconds": check.command_seconds, **outcome}


def main(
    output_directory: Annotated[Path, typer.Argument()] = Path(".aurora/gpu-check"),
) -> None:
    """Run every check, and write summary.json and the logs to OUTPUT_DIRECTORY."""
    started, device = time.monotonic(), resolve_device()
    on_gpu = device.type == "cuda"
    output_directory.mkdir(parents=True, exist_ok=True)
    # Without a GPU, one check already occupies the cores.
    with ThreadPoolExecutor(None if on_gpu else 1) as pool:
        concurrent = check_quick, check_noisy_only, check_unit_tests
        checks = list(pool.map(lambda f: run_check(f, output_directory, on_gpu), concurrent))
    checks.append(run_check(check_benchmark, output_directory, on_gpu))  # with the GPU to itself
    versions = {"aurora": __version__, "python": platform.python_version()}
    versions |= {package: version(package) for package in PACKAGES}
    summary = {
        "passed": all(check["passed"] for check in checks),
        "gpu": torch.cuda.get_device_name(device) if on_gpu else None,
        "gpu_count": torch.cuda.device_count() if on_gpu else 0,
        "versions": versions
        | {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()},
        "seconds": round(time.monotonic() - started),
        "checks": checks,
    }
    write_json(output_directory / "summary.json", summary)
    print(f"The summary is in {output_directory / 'summary.json'}")
    sys.exit(not summary["passed"])


if __name__ == "__main__":
    typer.run(main)
