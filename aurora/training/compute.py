"""The machines that a run asks for. None of this is part of a run's key."""

from dataclasses import dataclass, field, replace
from typing import Literal

from aurora.base.errors import AuroraError
from aurora.base.field_limits import bounded
from aurora.training.config import MIN_NORM_BATCH, TrainSettings
from aurora.training.machines import NODES_VARIABLE, PERHAPS_MORE, Node

#: Compiling takes about a minute, which a GPU earns back in this many steps.
STEPS_TO_REPAY_COMPILING = 5000
#: More cores than these do not speed up a worker.
MAX_THREADS, MAX_THREADS_WITH_GPU = 16, 4
#: With fewer pixels than these, most of a GPU's step is a cost that sharing does not lessen.
PIXELS_WORTH_A_GPU = 32 * 32**2
#: The bounds of `tune.trials: auto`.
MIN_AUTO_TRIALS, MAX_AUTO_TRIALS = 4, 256


@dataclass(frozen=True, kw_only=True)
class ComputeSettings:
    device: Literal["auto", "cpu", "cuda"]
    workers: int | tuple[int, int] | Literal["auto"]
    threads: int | Literal["auto"]
    compile: bool | Literal["auto"]
    trials_per_gpu: int = bounded(ge=1)
    max_restarts: int = bounded(ge=0)
    checkpoint_seconds: float = bounded(ge=0)
    patience_seconds: float = bounded(gt=0)
    cuda_graph: bool = True
    repeatable: bool = True

    def __post_init__(self) -> None:
        low, high = self.worker_range(automatic=1)
        if not 1 <= low <= high:
            raise ValueError("workers must be auto, at least 1, or [least, most]")
        if self.threads != "auto" and self.threads < 1:
            raise ValueError("threads must be auto or at least 1")

    def worker_range(self, automatic: int) -> tuple[int, int]:
        workers = automatic if self.workers == "auto" else self.workers
        return workers if isinstance(workers, tuple) else (workers, workers)

    def compiles(self, gpu: bool, steps: int) -> bool:
        return gpu and steps >= STEPS_TO_REPAY_COMPILING if self.compile == "auto" else self.compile


def check_batch(train: TrainSettings, workers: int) -> None:
    """Refuse a batch that is spread too thin for batch norm."""
    if (thinnest := train.thinnest_batch(workers)) < MIN_NORM_BATCH:
        raise AuroraError(
            f"train.batch_size: {train.batch_size} over {workers} worker(s) leaves batch norm "
            f"{thinnest} patches, and it needs {MIN_NORM_BATCH}; raise train.batch_size or "
            "train.micro_batch, lower compute.workers, or on GPUs set train.sync_norm"
        )


@dataclass(frozen=True)
class Plan:
    """What each worker or trial gets, and how many there are."""

    least: int
    most: int
    threads: int
    gpus: float
    #: What is left unused or taken on trust, and what to do about it.
    notes: tuple[str, ...] = field(default=(), compare=False)
    #: Whether the workers time their all-reduce first, and release nodes that do not help.
    measures_network: bool = field(default=False, compare=False)


def plan_training(compute: ComputeSettings, train: TrainSettings, nodes: list[Node]) -> Plan:
    """Fit the workers to `nodes`, or say why they can never fit."""
    gpus = int(_uses_gpus(compute, nodes))
    if train.sync_norm and not gpus:
        raise AuroraError("train.sync_norm: needs GPUs, and there are none; turn it off")
    trusted = _taken_on_trust(compute, nodes, gpus)
    supply, asked = nodes + trusted, _least_threads(compute)
    room = _room(supply, asked, gpus)
    fewest_patches = 1 if train.sync_norm else MIN_NORM_BATCH
    worth_a_gpu = max(fewest_patches, -(-PIXELS_WORTH_A_GPU // train.patch**2))
    useful = train.batch_size // worth_a_gpu if gpus else min(2, train.batch_size // fewest_patches)
    least, most = compute.worker_range(max(1, min(room, useful)))
    if room < least:
        needs = f"{asked} CPU core(s)" + " and a GPU" * gpus
        raise AuroraError(
            f"compute.workers: there can never be more than {room} worker(s) with {needs} each, "
            f"and {least} are asked for; lower compute.workers, or add machines "
            f"(on a cluster, to {NODES_VARIABLE} too)"
        )
    check_batch(train, most)

    notes = _passed_over_gpus(compute, nodes)
    if trusted:
        notes.append(f"It relies on the cluster to add room for {trusted[0].count} worker(s).")
    if gpus and compute.workers == "auto" and most < room:
        notes.append(
            f"Training uses {most} of {room} GPUs, since a GPU is worth adding for every "
            f"{worth_a_gpu} patches of this size. To use all, raise train.batch_size to "
            f"{worth_a_gpu * room}, lower train.steps to suit, and search again."
        )
    threads = _threads(compute, supply, min(most, room), gpus)
    return Plan(
        least,
        most,
        threads,
        gpus,
        tuple(notes),
        measures_network=compute.workers == "auto" and most > 1,
    )


def count_trials(compute: ComputeSettings, nodes: list[Node]) -> int:
    """Return the value of `tune.trials: auto`: two for each GPU, since half run at a time."""
    gpu_count = _room(nodes, _least_threads(compute), 1) if _uses_gpus(compute, nodes) else 0
    return min(max(MIN_AUTO_TRIALS, 2 * gpu_count), MAX_AUTO_TRIALS)


def plan_search(compute: ComputeSettings, trials: int, nodes: list[Node]) -> Plan:
    gpus: float = int(_uses_gpus(compute, nodes))
    supply, asked = nodes + _taken_on_trust(compute, nodes, int(gpus)), _least_threads(compute)
    # With all trials at once, none would learn from another.
    wanted = min(max(2, trials // 2), trials)
    if gpus:
        # Ray fills one card before it starts on the next, so share only if all can be filled.
        cards = sum(node.gpus * node.count for node in supply)
        filled = min(wanted, _room(supply, asked, 1 / compute.trials_per_gpu)) // cards
        gpus = 1 / max(1, filled)
    at_once = max(1, min(_room(supply, asked, gpus), wanted))
    notes = tuple(_passed_over_gpus(compute, nodes))
    return Plan(1, at_once, _threads(compute, supply, at_once, gpus), gpus, notes)


def _uses_gpus(compute: ComputeSettings, nodes: list[Node]) -> bool:
    if compute.device == "cpu":
        return False
    available = any(node.gpus for node in nodes)
    fault = next((node.fault for node in nodes if node.fault), None)
    if fault and (available or compute.device == "cuda"):  # Ray would hand out the bad one too
        raise AuroraError(f"{fault}. Mend that, hide the GPU from Ray, or set compute.device: cpu")
    if compute.device == "cuda" and not available and PERHAPS_MORE not in nodes:
        raise AuroraError("compute.device: there is no GPU to be had; use auto, or add GPU nodes")
    if compute.device == "auto" and PERHAPS_MORE in nodes and not _room(nodes, 1, 0):
        raise AuroraError(
            "the cluster has no workers yet, and does not say what it can supply; set "
            f"{NODES_VARIABLE}, such as 8x6cpu+1gpu, or set compute.device and compute.workers"
        )
    return available or compute.device == "cuda"


def _passed_over_gpus(compute: ComputeSettings, nodes: list[Node]) -> list[str]:
    faults = [node.fault for node in nodes if node.fault and compute.device == "auto"]
    return [f"Using CPUs, since {fault}." for fault in faults[:1]]


def _taken_on_trust(compute: ComputeSettings, nodes: list[Node], gpus: int) -> list[Node]:
    """The smallest nodes that would make up the workers asked for, if more nodes may come."""
    threads = _least_threads(compute)
    missing = compute.worker_range(automatic=1)[1] - _room(nodes, threads, gpus)
    return [Node(threads, gpus, missing)] if PERHAPS_MORE in nodes and missing > 0 else []


def _least_threads(compute: ComputeSettings) -> int:
    return 1 if compute.threads == "auto" else compute.threads


def _room(nodes: list[Node], threads: int, gpus: float) -> int:
    """How many processes of this size the nodes can hold."""
    return sum(
        node.count * min(node.cpus // threads, round(node.gpus / gpus) if gpus else node.cpus)
        for node in nodes
    )


def _threads(compute: ComputeSettings, nodes: list[Node], processes: int, gpus: float) -> int:
    if compute.threads != "auto":
        return compute.threads

    def fits(threads: int) -> bool:
        # Cores must not keep a node's GPUs from being filled, or more nodes would be taken.
        return _room(nodes, threads, gpus) >= processes and all(
            _room([one], threads, gpus) >= min(processes, _room([one], 1, gpus))
            for one in (replace(node, count=1) for node in nodes if gpus)
        )

    useful = range(1, (MAX_THREADS_WITH_GPU if gpus else MAX_THREADS) + 1)
    return max(filter(fits, useful), default=1)
