"""The settings that decide what training computes. `params.yaml` explains each of them."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from aurora.base.errors import AuroraError
from aurora.base.field_limits import bounded
from aurora.base.files import fingerprint
from aurora.base.own_code import OwnCode
from aurora.data.mix import Dataset
from aurora.networks import NETWORKS
from aurora.networks.weights import Model, weights_digest
from aurora.noise.own import OwnNoise
from aurora.training import edits
from aurora.training.losses import LOSSES, Loss, own_loss

#: Part of every run's key. Raise it when a release computes something else than the last.
TRAINING_VERSION = 1
#: Batch norm's statistics are too noisy to train on with fewer patches than this.
MIN_NORM_BATCH = 4


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    network: str
    options: dict[str, Any]
    start_from: str | None


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    name: Literal["gpf", "sgd", "adam", "adamw"]
    lr: float = bounded(gt=0)
    alpha: float = bounded(gt=0)
    beta: float = bounded(gt=0)
    momentum: float = bounded(ge=0, lt=1)
    projection: Literal["arctan", "tanh", "log"]
    placement: Literal["velocity", "gradient"]
    weight_decay: float = bounded(ge=0)
    basis: Literal["taps", "cosine"] = "taps"


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    steps: int = bounded(ge=1, le=10**9)
    batch_size: int = bounded(ge=1, le=2**20)
    micro_batch: int = bounded(ge=1)
    patch: int = bounded(ge=8)
    loss: str
    schedule: Literal["cosine", "linear", "hold", "steps"]
    warmup_steps: int = bounded(ge=0)
    ema: float = bounded(ge=0, lt=1)
    freeze_norm_after: float = bounded(ge=0, le=1)
    sync_norm: bool
    precision: Literal["auto", "bf16", "fp32"]
    validate_every: int = bounded(ge=1)
    seed: int = bounded(ge=0, lt=2**63)
    teacher: str | None = None
    teacher_ensemble: bool = False

    def __post_init__(self) -> None:
        if self.teacher_ensemble and not self.teacher:
            raise ValueError("teacher_ensemble needs a teacher; name one, or turn it off")

    def thinnest_batch(self, workers: int) -> int:
        """The fewest patches from which batch norm would take its statistics."""
        thinnest = self.batch_size // workers // self.passes(workers)
        return thinnest * workers if self.sync_norm else thinnest

    def passes(self, workers: int) -> int:
        """How many gradients each worker accumulates for one step."""
        return -(-self.batch_size // (workers * self.micro_batch))


@dataclass(frozen=True)
class Teacher:
    """The model that `train.teacher` names."""

    #: If its network is a project's own. Before `model`, which needs it in order to be unpickled.
    code: OwnCode | None
    model: Model


@dataclass(frozen=True)
class Job:
    """One training run. It says nothing of machines, so any number of workers can do it."""

    dataset: Dataset
    model: ModelSettings
    optimizer: OptimizerSettings
    train: TrainSettings
    #: The network and the loss, if they are the project's own, by their names in the settings.
    #: Before `start`, whose class a worker may not be able to unpickle without it.
    own_code: dict[str, OwnCode] = field(default_factory=dict)
    #: The configured network, holding the weights that `model.start_from` names.
    start: Model | None = field(default=None, compare=False)
    #: Whether those weights were trained with other options.
    start_differs: bool = False
    teacher: Teacher | None = field(default=None, compare=False)
    #: The parts of the library that had been edited when this job was made.
    edited: dict[str, str] = field(default_factory=edits.edited_parts)

    @property
    def loss(self) -> Loss:
        name = self.train.loss
        return own_loss(self.own_code[name]) if name in self.own_code else LOSSES[name]

    @property
    def is_equivariant(self) -> bool:
        """Whether the configured network is."""
        name = self.model.network
        kind = self.own_code[name].load() if name in self.own_code else NETWORKS[name]
        return kind.is_equivariant

    def settings(self) -> dict[str, Any]:
        sections = {name: asdict(getattr(self, name)) for name in ("model", "optimizer", "train")}
        # So that a run from before these settings keeps its key.
        if self.optimizer.basis == "taps":
            del sections["optimizer"]["basis"]
        if not self.train.teacher:
            del sections["train"]["teacher"], sections["train"]["teacher_ensemble"]
        mix = {name: part.settings() for name, part in self.dataset.mix.items()}
        return sections | {"mix": mix}

    def definition(self) -> dict[str, Any]:
        """The settings, with the project's code named by what it computes, not by its place."""
        text = json.dumps(self.settings())
        noises = (part.noise for part in self.dataset.mix.values())
        for code in [*self.own_code.values(), *(n.code for n in noises if isinstance(n, OwnNoise))]:
            text = text.replace(json.dumps(code.reference), json.dumps(code.digest))
        return json.loads(text)

    @property
    def key(self) -> str:
        """Equal for two jobs only if one may continue from the other's checkpoints."""
        start = weights_digest(self.start.network) if self.start else None
        teacher = self.teacher and weights_digest(self.teacher.model.network)
        # Left out when they are empty, so that the runs of earlier releases keep their keys.
        rare = filter(None, [self._used(self.edited), self.start_differs, teacher])
        return fingerprint(TRAINING_VERSION, self.definition(), self.dataset.digest, start, *rare)

    def require_same_code(self) -> None:
        """A worker that starts after an edit must not write under the key from before it."""
        if self._used(edits.edited_parts()) != self._used(self.edited):
            raise AuroraError("Aurora's code changed during the run; run `dvc repro` again")

    def _used(self, edited: dict[str, str]) -> dict[str, str]:
        noises = (part.noise for part in self.dataset.mix.values())
        return edits.only(edits.parts_used(self.model.network, self.train.loss, noises), edited)
