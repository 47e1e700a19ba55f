"""The weights file: safetensors, with a description of the model in its header."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from aurora.base.errors import AuroraError
from aurora.base.files import whole_file
from aurora.base.own_code import OwnCode, is_reference
from aurora.images.scaling import Scaling
from aurora.networks import Network, build_network

FORMAT_VERSION = 4
#: What the models of earlier formats were, though their descriptions do not say so.
_IMPLIED = {"scale": 1, "symmetric": True, "code": None, "scaling": Scaling().to_json()}
#: How much of each training image's SHA-256 the provenance keeps.
IMAGE_DIGITS = 12

#: Given the `module:Name` and the digest that a file names, the code that may be run for it.
FindCode = Callable[[str, str], OwnCode]


@dataclass(frozen=True)
class Model:
    """A network with the story of its weights."""

    network: Network
    #: The degradation that it undoes, such as "denoise" or "gaussian-25".
    task: str = "denoise"
    #: JSON values that say how it was trained.
    provenance: dict[str, Any] = field(default_factory=dict)
    #: The network reads an image that has been enlarged this many times.
    scale: int = 1
    #: Whether it also suits a flipped or rotated image. A model for one motion blur does not.
    symmetric: bool = True
    scaling: Scaling = field(default_factory=Scaling)


def snapshot(network: Network) -> dict[str, torch.Tensor]:
    """A copy of the network's tensors, on the CPU and in the layout that files use."""
    return {
        name: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in network.state_dict().items()
    }


def weights_digest(network: Network) -> str:
    return hashlib.sha256(save(snapshot(network))).hexdigest()


def save_model(model: Model, path: Path) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "network": model.network.name,
        "code": model.network.code and model.network.code.digest,
        "channels": model.network.channels,
        "options": model.network.options,
        "task": model.task,
        "scale": model.scale,
        "symmetric": model.symmetric,
        "scaling": model.scaling.to_json(),
        "provenance": model.provenance,
    }
    state = snapshot(model.network)
    with whole_file(path) as partial:
        # One header entry, because safetensors writes several in no fixed order.
        partial.write_bytes(save(state, {"aurora": json.dumps(description, sort_keys=True)}))


def read_weights(path: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """A file's description and tensors. Nothing is unpickled or imported."""
    importing = "`aurora import` makes a model of a state dict"
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        if path.suffix.lower() in (".pth", ".pt", ".ckpt", ".bin"):
            raise AuroraError(f"{path} is not an Aurora model; {importing}") from error
        raise AuroraError(f"{path} is not a whole safetensors file ({error})") from error
    if "aurora" not in header:
        raise AuroraError(f"{path} was not written by Aurora; {importing}")
    with _blaming(path):
        description = _IMPLIED | json.loads(header["aurora"])
        if description["format_version"] > FORMAT_VERSION:
            raise AuroraError(
                f"{path} has format version {description['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}; upgrade Aurora"
            )
    return description, state


def load_model(path: Path, find_code: FindCode | None = None) -> Model:
    """The model in a weights file, in evaluation mode. The file alone never gets code run."""
    description, state = read_weights(path)
    with _blaming(path):
        if is_reference(kind := description["network"]):
            if not find_code:
                raise AuroraError(f"{path} needs the project's own network {kind}")
            kind = find_code(kind, description["code"])
        with torch.random.fork_rng(devices=[]):
            network = build_network(kind, description["channels"], **description["options"])
        network.load_state_dict(state)
        facts = {name: description[name] for name in ("task", "provenance", "scale", "symmetric")}
        return Model(network.eval(), scaling=Scaling.from_json(description["scaling"]), **facts)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise AuroraError(f"{path} is damaged: its tensors and description disagree") from error
