"""Errors that the user can mend, and the way that they are shown."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from aurora.base.privacy import redact

#: In words, since many libraries pass on only the text of an error. The last is SQLite's.
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")
#: Windows has no SIGHUP.
_TERMINATION_SIGNALS = (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM))


class AuroraError(Exception):
    """A fault in the input or the surroundings. The message names the cause and the fix."""


class DiskFullError(AuroraError):
    """Whatever is written next would fail too, so nothing goes on or tries again."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Advice for someone who wrote `word` where one of `choices` belongs."""
    known = list(choices)
    if close := get_close_matches(word.lower(), known, n=1):
        return f"did you mean '{close[0]}'?"
    return f"choose from {', '.join(known)}"


def refuse(heading: str, problems: Iterable[str]) -> None:
    """Raise one error that lists all of `problems`, so that one attempt finds every fault."""
    if listed := list(problems):
        raise AuroraError("\n  ".join([f"{heading}:", *listed]))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """`error`, and the errors that led to it."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        yield error
        seen.append(error)
        error = error.__cause__ or error.__context__


def is_full_disk(error: BaseException) -> bool:
    return any(words in str(cause) for cause in causes(error) for words in _NO_ROOM)


@contextmanager
def naming_full_disk(path: Path | None = None) -> Iterator[None]:
    """Raise DiskFullError for a full disk, whichever library met it, and however it says so."""
    try:
        yield
    except AuroraError:
        raise
    except Exception as error:
        if not is_full_disk(error):
            raise
        place = path or getattr(error, "filename2", None) or getattr(error, "filename", None)
        what = f"there is no room for {place}" if place else "a file could not be written"
        raise DiskFullError(f"the disk is full: {what}; free some space and run again") from error


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with a plain message, keeping tracebacks for Aurora's own faults."""
    try:
        with _unwinding_on_termination(), _repeating_lost_interrupts(), naming_full_disk():
            yield
    except AuroraError as error:
        sys.exit(f"error: {redact(str(error))}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)


@contextmanager
def _repeating_lost_interrupts() -> Iterator[None]:
    """Python drops an exception that is raised in a finalizer, even if it stands for Ctrl-C."""
    previous = sys.unraisablehook

    def hook(lost: "sys.UnraisableHookArgs") -> None:
        if issubclass(lost.exc_type, KeyboardInterrupt | SystemExit):
            # Later, or it would be raised in this hook and dropped again.
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        else:
            previous(lost)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """Let SIGTERM and a closed terminal run the `finally` blocks, which remove unfinished files."""
    _replace_handlers(signal.SIG_DFL, _unwind)
    try:
        yield
    finally:
        _restore_handlers()


def _unwind(number: int, frame: object) -> None:
    _restore_handlers()  # A second signal ends the process at once.
    sys.exit(128 + number)


def _restore_handlers() -> None:
    _replace_handlers(_unwind, signal.SIG_DFL)


def _replace_handlers(old: Any, new: Any) -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    for number in _TERMINATION_SIGNALS:
        if signal.getsignal(number) is old:
            signal.signal(number, new)


# A forked worker that hangs in native code must still die when its pool terminates it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_handlers)
