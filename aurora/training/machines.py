"""The machines that there are to be had: this one, or those that a cluster declares."""

import logging
import re
from dataclasses import dataclass

from aurora.base.errors import AuroraError
from aurora.base.gpus import local_gpu_faults

#: Names what a cluster can supply.
NODES_VARIABLE = "AURORA_NODES"
_GROUP = re.compile(r"(?P<count>[1-9]\d*)x(?P<cpus>[1-9]\d*)cpus?(?:\+(?P<gpus>\d+)gpus?)?")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Node:
    cpus: int
    #: Those on which an operation runs.
    gpus: int
    #: How many such nodes there are, or can be.
    count: int = 1
    #: Why the GPUs that it offers are not counted.
    fault: str = ""


#: Among the nodes of a cluster that does not say how far it can grow.
PERHAPS_MORE = Node(0, 0, count=0)


def this_machine(cpus: int) -> Node:
    faults = local_gpu_faults()
    if faults and all(faults):
        return Node(cpus, 0, fault=f"this machine cannot use its GPU: {faults[0]}")
    for fault in filter(None, faults):
        logger.warning("Leaving a GPU out: %s", fault)
    return Node(cpus, faults.count(""))


def declared_nodes(text: str) -> list[Node]:
    groups = [_GROUP.fullmatch(part) for part in "".join(text.lower().split()).split(",") if part]
    if not all(groups):
        raise AuroraError(
            f"{NODES_VARIABLE}: cannot read '{text}'; write 8x6cpu+1gpu for up to 8 nodes with "
            "6 cores and a GPU each, and commas between kinds of node"
        )
    return [Node(int(g["cpus"]), int(g["gpus"] or 0), int(g["count"])) for g in groups if g]
