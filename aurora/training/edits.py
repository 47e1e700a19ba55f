"""How the training code here differs from the release's.

Every release with one `TRAINING_VERSION` computes the same, however its code is arranged, so an
upgrade continues and reuses runs. `released.json` has the digest of each part as it was released.
A part that no longer matches was edited, and the runs that use it get keys of their own.

`python -m aurora.training.edits` declares that the code as it stands is the release's.
"""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from aurora.base.definitions import Codebase, Source, find_source
from aurora.base.files import read_json, write_json
from aurora.base.project import PACKAGE
from aurora.networks import NETWORKS
from aurora.noise import NOISES, Noise
from aurora.training.losses import LOSSES

RELEASED = Path(__file__).with_name("released.json")
LOOP, SEARCH = "loop", "search"

_TABLES: dict[str, dict[str, Any]] = {"network": NETWORKS, "loss": LOSSES, "noise": NOISES}
_ENTRY_POINTS = {
    LOOP: ["aurora.training.loop.Training"],
    SEARCH: ["aurora.search.trials.Search", "aurora.search.space.trial_job"],
}


def parts_used(network: str, loss: str, noises: Iterable[Noise | None]) -> set[str]:
    return {LOOP, f"network {network}", f"loss {loss}", *(f"noise {n.kind}" for n in noises if n)}


@cache
def library() -> Codebase:
    def is_opaque(dotted: str) -> bool:
        """Plumbing, and the tables, of which a run uses only the rows that its settings name."""
        in_table = {"NETWORKS", "LOSSES", "NOISES"} & set(dotted.split("."))
        return bool(in_table) or dotted.startswith(("aurora.base.", f"{__spec__.name}."))

    def find(module: str) -> Source | None:
        return find_source(PACKAGE.parent, module) if module.split(".")[0] == "aurora" else None

    return Codebase(find, is_opaque)


def digests() -> dict[str, str]:
    rows = {
        f"{table} {name}": [f"{row.__module__}.{row.__qualname__}"]
        for table, members in _TABLES.items()
        for name, row in members.items()
    }
    return {part: library().digest(*names) for part, names in (_ENTRY_POINTS | rows).items()}


@cache
def edited_parts() -> dict[str, str]:
    """The digest of each part that is not as released, when this process first looked."""
    released = read_json(RELEASED)
    return {part: digest for part, digest in digests().items() if digest != released.get(part)}


def only(parts: set[str], edits: dict[str, str]) -> dict[str, str]:
    return {part: digest for part, digest in edits.items() if part in parts}


if __name__ == "__main__":
    write_json(RELEASED, digests())
