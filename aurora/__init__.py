"""Train, compare and ship image denoisers."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from aurora.base.spinning import limit_spinning
from aurora.base.start_up import collect_garbage_seldom

if TYPE_CHECKING:
    from aurora.base.errors import AuroraError
    from aurora.networks import AuroraNet, Network, build_network
    from aurora.noise import Noise
    from aurora.sensing import Measurements, measure
    from aurora.training.gpf import GPF
    from aurora.workflow.reconstruction import reconstruct
    from aurora.workflow.references import load

# Every entry passes through here, and as a rule before it imports torch.
limit_spinning()
if "DVC_STAGE" in os.environ:
    collect_garbage_seldom()

__version__ = "0.5.0"
__all__ = [
    "GPF",
    "AuroraError",
    "AuroraNet",
    "Measurements",
    "Network",
    "Noise",
    "build_network",
    "load",
    "measure",
    "reconstruct",
]

# Imported on first use: torch takes a second to load, and `aurora --help` has no need of it.
_MODULE_OF = {
    "GPF": "aurora.training.gpf",
    "AuroraError": "aurora.base.errors",
    "AuroraNet": "aurora.networks",
    "Network": "aurora.networks",
    "Noise": "aurora.noise",
    "build_network": "aurora.networks",
    "load": "aurora.workflow.references",
    "Measurements": "aurora.sensing",
    "measure": "aurora.sensing",
    "reconstruct": "aurora.workflow.reconstruction",
}


def __getattr__(name: str) -> Any:
    if name == "project":  # The first import of every stage file of releases 0.1 and 0.2.
        raise ImportError(
            "this project's stage files are from an earlier release; run `aurora upgrade`"
        )
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'aurora' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
