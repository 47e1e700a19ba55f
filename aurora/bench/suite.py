"""All rows of the benchmark, by group."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from aurora.base.errors import AuroraError, suggest
from aurora.base.hardware import resolve_device
from aurora.bench import inference
from aurora.bench.distributed import ray_rows
from aurora.bench.measure import Row
from aurora.bench.training import optimizer_rows, reader_rows, training_rows
from aurora.bench.workload import write_dataset
from aurora.data.mix import Dataset


def measure(device_name: str, full: bool, only: list[str]) -> Iterator[Row]:
    groups: dict[str, Callable[[Dataset, torch.device], Iterator[Row]]] = {
        "training": lambda dataset, device: training_rows(dataset, device, full),
        "optimizer": optimizer_rows,
        "reader": reader_rows,
        "ray": ray_rows,
        "inference": lambda _, device: inference.rows(device, quick=not full),
        "models": lambda *_: inference.measure_builtin_models(),
    }
    for name in set(only) - set(groups):
        raise AuroraError(f"the benchmark has no group '{name}'; {suggest(name, groups)}")
    device = resolve_device(device_name)
    with TemporaryDirectory() as folder:
        dataset = write_dataset(Path(folder))
        for name in only or groups:
            yield from groups[name](dataset, device)


def describe(row: Row) -> str:
    if row.ours is None or row.baseline is None:
        return f"{row.name}\n       -  {'; '.join(filter(None, [row.baseline_name, row.note]))}"
    figures = [f"{_figure(row.ours)} {row.unit}", f"{row.baseline_name} {_figure(row.baseline)}"]
    if row.ceiling_share:
        figures.append(f"{row.ceiling_share:.0%} of the ceiling")
    if row.peak_memory_mb:
        figures.append(f"peak {row.peak_memory_mb:,.0f} MB")
    details = "; ".join(filter(None, [*figures, row.note]))
    aim = f"  (aim {row.target:g}×)" if row.target else ""
    return f"{row.name}\n  {row.ratio:5.2f}×{aim}  {details}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
