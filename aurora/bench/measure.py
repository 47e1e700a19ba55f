"""Timing, peak memory, and the machine's own ceiling."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from statistics import median
from typing import TypeVar

import psutil
import torch

Name = TypeVar("Name")


@dataclass(frozen=True)
class Row:
    """One comparison. Figures that were not measured are None."""

    name: str
    unit: str
    ours: float | None = None
    baseline: float | None = None
    #: Above 1 is better, whichever way the unit runs.
    ratio: float | None = None
    baseline_name: str = ""
    #: The least ratio that is aimed for.
    target: float | None = None
    peak_memory_mb: float | None = None
    #: Useful arithmetic per second, over `matmul_rate`.
    ceiling_share: float | None = None
    note: str = ""


def seconds(work: Callable[[], object]) -> float:
    """The time that one call takes, with whatever it has queued on a GPU."""
    _wait_for_gpu()
    start = time.perf_counter()
    work()
    _wait_for_gpu()
    return time.perf_counter() - start


def interleaved(
    contenders: Mapping[Name, Callable[[], object]],
    rounds: int,
    timer: Callable[[Callable[[], object]], float] = seconds,
) -> dict[Name, float]:
    """Median seconds after one warm-up call. Taking turns spreads other load over all alike."""
    for work in contenders.values():
        work()
    laps = [{name: timer(work) for name, work in contenders.items()} for _ in range(rounds)]
    return {name: median(lap[name] for lap in laps) for name in contenders}


def peak_memory_mb(work: Callable[[], object], device: torch.device) -> float:
    """The most memory in use during one call: the GPU's tensors, or the whole process."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        work()
        return torch.cuda.max_memory_allocated(device) / 1e6

    finished = threading.Event()

    def watch() -> int:
        # The system's own high-water mark would remember the baselines that ran before.
        process = psutil.Process()
        peak = process.memory_info().rss
        while not finished.wait(0.01):
            peak = max(peak, process.memory_info().rss)
        return peak

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            work()
        finally:
            finished.set()
    return watching.result() / 1e6


@cache
def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Operations per second in a large matrix product, at best: a ceiling for convolutions."""
    size = 8192 if device.type == "cuda" else 2048
    left, right = (torch.randn(2, size, size, device=device) * 10).to(dtype)
    if dtype == torch.float32 and device.type == "cpu" and torch.backends.mkldnn.is_available():
        # Convolutions run on oneDNN. The default for fp32 products is half as fast on AMD.
        left, right = left.to_mkldnn(), right.to_mkldnn()
    multiply = torch._int_mm if dtype == torch.int8 else torch.nn.functional.linear
    return 2 * size**3 / min(seconds(lambda: multiply(left, right)) for _ in range(20))


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
