"""The names of registered models. Only models for the same job share one."""

from dataclasses import dataclass
from typing import Self

from aurora.networks import NETWORKS
from aurora.networks.weights import Model

DEFAULT_MODEL_NAME = "auroranet"
#: On a registered model: the formatted `Purpose` of its first version.
PURPOSE_TAG = "aurora.purpose"


@dataclass(frozen=True)
class Purpose:
    network: str
    channels: int
    task: str

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model.network.name, model.network.channels, model.task)

    def __str__(self) -> str:
        """Such as auroranet for colour, auroranet-grey-gaussian-25 or unet-2-channels."""
        words = [
            short_name(self.network),
            {1: "grey", 3: ""}.get(self.channels, f"{self.channels}-channels"),
            self.task * (self.task != "denoise"),
        ]
        return "-".join(filter(None, words))


def strip_network(purpose: str) -> str:
    """Return the channels and task of a formatted `Purpose`: "grey" for "diva-a-grey"."""
    # A built-in network's name may contain hyphens. A custom one's is an identifier.
    names = [name for name in NETWORKS if f"{purpose}-".startswith(f"{name}-")]
    network = max(names, key=len, default=purpose.partition("-")[0])
    return purpose[len(network) + 1 :]


def short_name(network: str) -> str:
    """A project's own network goes by its class alone, since its file may move."""
    return network.rpartition(":")[2].lower()
