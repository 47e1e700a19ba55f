"""The training loop, the optimiser and the shard reader, each beside its plain version."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import count, islice
from math import ceil
from statistics import fmean
from time import process_time

import torch
from torch.utils.flop_counter import FlopCounterMode

from aurora.base.hardware import has_fast_bf16, keep_freed_memory
from aurora.bench import plain
from aurora.bench.measure import Row, interleaved, matmul_rate, peak_memory_mb
from aurora.bench.workload import make_job, make_unet_job
from aurora.data.feed import BLOCK_PIXELS, Batch
from aurora.data.mix import Dataset, unit_floats
from aurora.data.reader import WINDOW_SHARDS, PatchReader
from aurora.data.shards import Shard
from aurora.training.config import Job
from aurora.training.learner import initial_network
from aurora.training.loop import STEPS_PER_LOOK, Training
from aurora.training.optimizers import build_optimizer, flatten
from aurora.training.team import Team

CPU = torch.device("cpu")
PLAIN, LOOP, LOADER = "plain PyTorch", "per-parameter loop", "per-patch DataLoader"
TUNED, STEP_ALONE = "tuned PyTorch", "the step alone"
LOOPS: dict[str, plain.Loop] = {PLAIN: plain.train, TUNED: plain.train_tuned}
#: By the batch's size and its patches' side.
GPU_TARGETS = {(128, 41): {PLAIN: 4.5, TUNED: 1.2}, (16, 32): {PLAIN: 15.0, TUNED: 2.0}}
#: The whole loop may take 15% longer than the step alone.
LOOP_TARGET = 0.87
#: The U-Net's batch size and patch size, by device type.
UNET_BATCHES = {"cpu": (8, 64), "cuda": (32, 128)}
NO_GPU = "not measured on a GPU"


def training_rows(dataset: Dataset, device: torch.device, full: bool) -> Iterator[Row]:
    if device == CPU:
        for batch_size, patch in [(16, 32), (16, 41)] + [(128, 41)] * full:
            name = f"Training in bf16, {batch_size} of {patch}×{patch}, CPU"
            if has_fast_bf16(CPU):
                yield from _race(name, make_job(dataset, batch_size, patch), CPU, {PLAIN: 2.2})
            else:
                yield Row(name, "patches/s", target=2.2, note="this CPU has no bf16")
        name = "Training in fp32, 16 of 32×32, CPU"
        yield from _race(name, make_job(dataset, 16, 32, "fp32"), CPU, {PLAIN: 1})
    for (batch_size, patch), targets in GPU_TARGETS.items():
        name = f"Training, {batch_size} of {patch}×{patch}, GPU"
        if device == CPU:
            for baseline, target in targets.items():
                yield Row(name, "patches/s", baseline_name=baseline, target=target, note=NO_GPU)
        else:
            job = make_job(dataset, batch_size, patch)
            yield from _race(name, job, device, targets | {STEP_ALONE: LOOP_TARGET}, compiled=True)
    batch_size, patch = UNET_BATCHES[device.type]
    name = (
        f"Training the U-Net, {batch_size} of {patch}×{patch}, {'CPU' if device == CPU else 'GPU'}"
    )
    yield from _race(
        name, make_unet_job(batch_size, patch), device, {PLAIN: 2, STEP_ALONE: LOOP_TARGET}
    )


def _race(
    name: str, job: Job, device: torch.device, targets: dict[str, float], compiled: bool = False
) -> list[Row]:
    """A row for each baseline in `targets`."""
    settings, look = job.train, STEPS_PER_LOOK[device.type]
    # Aurora makes the noise for a block of steps at once, so a shorter lap might miss that cost.
    lap = look * ceil(BLOCK_PIXELS[device.type] / (look * settings.batch_size * settings.patch**2))
    training = Training(job, Team(device), compiled=compiled)
    waits: list[float] = []
    with ExitStack() as stack:
        run = stack.enter_context(closing(training.run()))

        def ours() -> None:
            looks = [next(run)]
            while looks[-1].step % lap:
                looks.append(next(run))
            waits.append(fmean(progress.data_wait for progress in looks))

        shape = settings.batch_size, job.dataset.manifest.channels, settings.patch, settings.patch
        clean = torch.rand(shape, device=device).contiguous(memory_format=torch.channels_last)
        labels = torch.zeros(settings.batch_size, device=device)
        batch = Batch(clean + torch.randn_like(clean) / 20, clean, labels, labels)

        def take_steps_alone() -> None:
            for step in range(look):
                training.learner.step(batch, step)

        contenders: dict[str, Callable[[], object]] = {"ours": ours}
        for baseline in targets:
            if baseline == STEP_ALONE:
                contenders[baseline] = take_steps_alone
            else:
                take = stack.enter_context(plain.training_process(LOOPS[baseline], job, device))
                contenders[baseline] = partial(take, look)
        laps = interleaved(contenders, rounds=5)
        memory = peak_memory_mb(lambda: next(run), device)
        if device.type == "cuda":  # A graph's memory is set aside, and never counts as in use.
            memory = torch.cuda.memory_reserved(device) / 1e6
    times = {who: seconds / (lap if who == "ours" else look) for who, seconds in laps.items()}
    ceiling = matmul_rate(device, torch.bfloat16 if training.learner.bf16 else torch.float32)
    return [
        replace(
            _rate_row(name, "patches/s", settings.batch_size, times, baseline, target),
            peak_memory_mb=memory,
            ceiling_share=settings.batch_size
            * _operations_per_patch(job)
            / times["ours"]
            / ceiling,
            note=f"waiting for data {fmean(waits[1:]):.1%}",
        )
        for baseline, target in targets.items()
    ]


def _operations_per_patch(job: Job) -> int:
    network, side = initial_network(job), job.train.patch
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, network.channels, side, side)).sum().backward()
    return counter.get_total_flops()


def optimizer_rows(dataset: Dataset, device: torch.device) -> Iterator[Row]:
    job = make_job(dataset, 16, 32)
    if device == CPU:
        yield _optimizer_row("GPF step, CPU", job, CPU, target=2)
        yield Row("GPF step, GPU", "steps/s", target=5, note=NO_GPU)
    else:
        yield _optimizer_row("GPF step, GPU", job, device, target=5)


def _optimizer_row(name: str, job: Job, device: torch.device, target: float) -> Row:
    separate, joined = (list(initial_network(job).to(device).parameters()) for _ in range(2))
    ours = build_optimizer([{"params": [flatten(joined)]}], job.optimizer)
    theirs = plain.LoopGPF(separate, job.optimizer)
    for one, other in zip(separate, joined, strict=True):
        one.grad = torch.randn_like(one) / job.optimizer.beta
        other.grad.copy_(one.grad)  # type: ignore[union-attr]
    times = interleaved({"ours": ours.step, LOOP: theirs.step}, rounds=200)
    return _rate_row(name, "steps/s", 1, times, LOOP, target)


def reader_rows(dataset: Dataset, device: torch.device) -> Iterator[Row]:
    """Timed in processor seconds, so that the loading threads count against the one core."""
    block, blocks, size = 512, 96, 32
    shards = dataset.manifest.sources[dataset.sources[0]].train
    cases = {"streaming": shards, "in memory": shards[: 2 * WINDOW_SHARDS]}
    threads = torch.get_num_threads()
    keep_freed_memory()
    torch.set_num_threads(1)
    with ThreadPoolExecutor(1) as loaders:

        def read(part: list[Shard]) -> Iterator[torch.Tensor]:
            reader = PatchReader(dataset.store, part, size=size, seed=0, loaders=loaders)
            for start in count(0, block):
                yield unit_floats(torch.from_numpy(reader.read(start, block)["clean"]))

        streams = {case: read(part) for case, part in cases.items()}
        streams[LOADER] = plain.batches(dataset, block, size)
        times = interleaved(
            {name: partial(_consume, stream, blocks) for name, stream in streams.items()},
            rounds=5,
            timer=_processor_seconds,
        )
    torch.set_num_threads(threads)
    for case in cases:
        name, pair = f"Shard reader, {case}, one core", times | {"ours": times[case]}
        yield _rate_row(name, "patches/s", block * blocks, pair, LOADER, target=10)


def _consume(stream: Iterator[object], items: int) -> None:
    deque(islice(stream, items), maxlen=0)


def _processor_seconds(work: Callable[[], object]) -> float:
    started = process_time()
    work()
    return process_time() - started


def _rate_row(
    name: str, unit: str, amount: int, times: dict[str, float], baseline: str, target: float
) -> Row:
    ours, theirs = amount / times["ours"], amount / times[baseline]
    return Row(name, unit, ours, theirs, ours / theirs, baseline, target)
