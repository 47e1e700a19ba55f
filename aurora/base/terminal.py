"""What a stage shows while it works, and where the libraries' chatter goes instead."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from aurora.base.privacy import redact

SECONDS_BETWEEN_LINES = 20


@cache
def console() -> Console:
    """The terminal, by a descriptor of its own that `chatter_to` leaves alone."""
    stream = os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace")
    return Console(file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        console().print(redact(record.getMessage()), style=style)


def send_messages_to(handler: logging.Handler | None = None) -> None:
    """Send all of Aurora's own messages to `handler`, by default the terminal."""
    logger = logging.getLogger("aurora")
    logger.handlers, logger.propagate = [handler or _ConsoleHandler()], False
    logger.setLevel(logging.INFO)


@contextmanager
def chatter_to(log: Path) -> Iterator[None]:
    """Append to `log` whatever this process and its children print."""
    console()
    log.parent.mkdir(parents=True, exist_ok=True)
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("a") as file:
        for descriptor in originals:
            os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yield `show(done, total, detail="")`. Off a terminal, it prints a line now and then."""
    progress = Progress(
        TextColumn(title),
        BarColumn(bar_width=16),
        MofNCompleteColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        TimeRemainingColumn(compact=True),
        console=console(),
        disable=not console().is_terminal,
        refresh_per_second=2,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = progress.add_task(title, total=None, detail="starting")
    last_line = time.monotonic()

    def show(done: int, total: int, detail: str = "") -> None:
        nonlocal last_line
        progress.update(task, completed=done, total=total, detail=detail)
        if progress.disable and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            last_line, left = time.monotonic(), progress.tasks[0].time_remaining
            ending = f"  {timedelta(seconds=round(left))} left" if left else ""
            console().print(f"{title} {done}/{total}  {detail}{ending}")

    with progress:
        yield show
