"""Restoring many files, while keeping the network busy."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from typing import Any

import numpy as np

from aurora.base.errors import AuroraError, DiskFullError
from aurora.images.rewriting import AS_INPUT, Output, Part, Treatment, rewrite_file
from aurora.inference.batch_plan import Item
from aurora.inference.commit import commit_result, stamp_source
from aurora.inference.receipts import UNNAMED, Method

#: Larger files go one at a time, since a page takes about four times its size in memory.
LARGE_FILE_BYTES = 64_000_000

#: A page that awaits the network, and where its answer goes.
_Request = tuple[Part, Future[np.ndarray]]


@dataclass(frozen=True)
class Outcome:
    faults: dict[Item, str] = field(default_factory=dict)
    #: What the user should know of each result.
    notes: dict[Item, list[str]] = field(default_factory=dict)


def run_batch(
    items: list[Item],
    treatment: Treatment,
    progress: Callable[[float], None] = lambda files: None,
    coders: int = 2,
    method: Method = UNNAMED,
    output: Output = AS_INPUT,
) -> Outcome:
    """Do `items`. `progress` is told the files done, and `method` describes `treatment`.

    Each of the `coders` threads takes a file from reading to writing, so one decodes or encodes
    while the network works for another, and no more than that many pages are in memory. The
    network stays on the calling thread, where Ctrl-C reaches it.
    """
    # None says that an item has ended.
    requests: SimpleQueue[_Request | DiskFullError | None] = SimpleQueue()
    stopped: Future[Any] = Future()
    large_file = Lock()
    fractions: dict[Item, float] = {}
    ended, files_done = 0, 0.0

    def ask(part: Part) -> np.ndarray:
        answer: Future[np.ndarray] = Future()
        requests.put((part, answer))
        wait([answer, stopped], return_when=FIRST_COMPLETED)
        if not answer.done():
            raise CancelledError
        return answer.result()

    def report(item: Item, fraction: float) -> None:
        nonlocal files_done
        files_done += fraction - fractions.get(item, 0)
        fractions[item] = fraction
        progress(round(files_done, 2))

    def do(item: Item) -> list[str] | str:
        try:
            with large_file if _is_large(item.source) else nullcontext():
                asking = replace(treatment, apply=ask)
                commit = partial(commit_result, item, stamp_source(item.source), method)
                return rewrite_file(
                    item.source, item.target, asking, output, partial(report, item), commit
                )
        except DiskFullError as error:
            requests.put(error)
            return str(error)
        except AuroraError as error:
            return str(error)
        except OSError as error:
            return f"{item.source}: cannot write {item.target}: {error.strerror}"
        finally:
            requests.put(None)

    def serve(request: _Request | DiskFullError | None) -> None:
        nonlocal ended
        if isinstance(request, DiskFullError):
            raise request
        if request is None:
            ended += 1
            return
        part, answer = request
        try:
            answer.set_result(treatment.apply(part))
        except AuroraError as error:
            answer.set_exception(error)

    with ThreadPoolExecutor(coders) as pool:
        try:
            results = pool.map(do, items)
            while ended < len(items):
                serve(requests.get())
            progress(len(items))
            outcomes = dict(zip(items, results, strict=True))
            return Outcome(
                {item: fault for item, fault in outcomes.items() if isinstance(fault, str)},
                {item: notes for item, notes in outcomes.items() if isinstance(notes, list)},
            )
        finally:
            stopped.set_result(None)
            pool.shutdown(cancel_futures=True)


def _is_large(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and path.stat().st_size > LARGE_FILE_BYTES)
