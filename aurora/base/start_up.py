"""Starting and ending sooner, in a process that is Aurora's own: a command or a stage."""

import atexit
import gc


def collect_garbage_seldom() -> None:
    """Call this before importing torch or MLflow.

    They make a million objects that live for ever, which Python would otherwise search for cycles
    over and over while importing, and again on exit.
    """
    young, middle, _ = gc.get_threshold()  # Young cycles may hold tensors, so those stay as prompt.
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)


def collect_garbage_on_exit() -> None:
    """For a library that complains, on exit, of objects that were not freed."""
    atexit.unregister(gc.freeze)
