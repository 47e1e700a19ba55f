"""Recording work as a CUDA graph, whose replay costs the host one call in place of thousands."""

import gc
import pickle
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

#: Work on tensors that stay in place. It takes and returns nothing, so that it can be replayed.
Work = Callable[[], None]


def can_record(device: torch.device) -> bool:
    return device.type == "cuda"


def require_no_host_state(work: Work, objects: list[object]) -> None:
    """Run `work`, which calls `objects`, and refuse it if it does what a replay would leave out."""
    before = _host_state(objects)
    work()
    if _host_state(objects) != before:
        raise RuntimeError("the network or the loss counts, or draws random numbers, in Python")


def recorded(work: Work, device: torch.device) -> Work:
    """A replay of `work`, which must have run before, and runs once more here."""
    stream, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    torch.cuda.synchronize(device)
    try:
        # This also goes back to the usual stream after a failed capture, which torch does not.
        with torch.cuda.stream(stream):
            # A capture that breaks off can leave torch's allocator and generator unusable, so the
            # usual cause is looked for first. This call also sets the libraries up for the stream.
            with _refusing_to_wait():
                work()
            gc.collect()  # Freeing an earlier trial's graph during the capture would break it.
            # The feed's threads may pin memory meanwhile, which the default mode forbids.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                work()
    finally:
        torch.cuda.synchronize(device)
    return graph.replay


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Raise an error for `item()`, or for anything else that makes the host wait for the GPU."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _host_state(objects: list[object]) -> bytes:
    attributes = [value for one in objects for value in getattr(one, "__dict__", {}).values()]
    numbers = [value for value in attributes if isinstance(value, int | float)]
    # A buffer that is assigned anew at each step would be read from its old place for ever.
    buffers = [id(b) for one in objects if isinstance(one, nn.Module) for b in one.buffers(False)]
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()
    return pickle.dumps([numbers, buffers, generators])
