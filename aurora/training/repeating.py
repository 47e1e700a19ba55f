"""What makes a step come out the same every time, so that a resumed run equals an unbroken one."""

import torch


def choose_algorithms(repeatable: bool, unknown_operations: bool) -> None:
    """Set how this process computes on GPUs: repeatably, or by whatever is timed as fastest."""
    # Even among repeatable algorithms, a timing may pick another in the next process.
    torch.backends.cudnn.benchmark = not repeatable
    torch.backends.cudnn.deterministic = repeatable
    # Of Aurora's own operations only the convolutions vary, and the wider switch slows others.
    torch.use_deterministic_algorithms(repeatable and unknown_operations, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
