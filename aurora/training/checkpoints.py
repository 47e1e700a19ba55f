"""Checkpoints: one safetensors file each, named by its step and its checksum."""

import hashlib
import json
import logging
from dataclasses import dataclass, field

import torch
from safetensors.torch import load, save
from torch import Tensor

from aurora.base.errors import AuroraError
from aurora.base.stores import Store
from aurora.training.validation import Score

FORMAT_VERSION = 1
#: The newest, and one to fall back on.
KEPT = 2

logger = logging.getLogger(__name__)


@dataclass
class History:
    """The loss of every step so far, and the scores by step. Its length is the data position."""

    losses: list[float] = field(default_factory=list)
    scores: dict[int, Score] = field(default_factory=dict)

    @property
    def step(self) -> int:
        return len(self.losses)

    @property
    def best_step(self) -> int:
        return max(self.scores, key=lambda step: self.scores[step].value)


@dataclass(frozen=True)
class Checkpoint:
    history: History
    #: Named groups of tensors: "network", "average", "optimizer" and "best".
    tensors: dict[str, dict[str, Tensor]]
    #: The path or address of the file that it was read from.
    location: str = ""


def save_checkpoint(store: Store, checkpoint: Checkpoint) -> str:
    """Return the path or address of the new file."""
    history = checkpoint.history
    scores = {step: score.record() for step, score in history.scores.items()}
    header = json.dumps({"format_version": FORMAT_VERSION, "scores": scores}).encode()
    tensors = {
        f"{group}/{name}": tensor
        for group, members in checkpoint.tensors.items()
        for name, tensor in members.items()
    }
    tensors["header"] = torch.frombuffer(bytearray(header), dtype=torch.uint8)
    tensors["losses"] = torch.tensor(history.losses)
    data = save(tensors)
    name = f"step-{history.step:09}-{_checksum(data)}.safetensors"
    store.write(name, data)
    for old in [other for other in _names(store) if other <= name][:-KEPT]:
        store.delete(old)
    return f"{store}/{name}"


def latest_checkpoint(store: Store) -> Checkpoint | None:
    """The newest checkpoint that is whole."""
    for name in reversed(_names(store)):
        data = store.read(name)
        if _checksum(data) in name:
            return _decode(data, f"{store}/{name}")
        logger.warning("checkpoint %s/%s is corrupted; discarding it", store, name)
        store.delete(name)
    return None


def _decode(data: bytes, location: str) -> Checkpoint:
    tensors = load(data)
    header = json.loads(tensors.pop("header").numpy().tobytes())
    if header["format_version"] > FORMAT_VERSION:
        raise AuroraError(f"checkpoint {location} is from a newer release; upgrade Aurora")
    scores = {int(step): Score.from_record(score) for step, score in header["scores"].items()}
    checkpoint = Checkpoint(History(tensors.pop("losses").tolist(), scores), {}, location)
    for key, tensor in tensors.items():
        group, name = key.split("/", 1)
        checkpoint.tensors.setdefault(group, {})[name] = tensor
    return checkpoint


def _names(store: Store) -> list[str]:
    return [name for name in store.names() if name.startswith("step-")]


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
