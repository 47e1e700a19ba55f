"""The whole of `params.yaml`. Each section is defined beside the code that uses it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from aurora.base import project
from aurora.base.errors import AuroraError, suggest
from aurora.base.field_limits import bounded
from aurora.base.own_code import OwnCode, is_reference
from aurora.data.catalogue import load_catalogue
from aurora.data.channels import channels_for
from aurora.data.mix import Ingredient, scale_of, task_of
from aurora.data.patches import PrepareSettings
from aurora.networks import Network, build_network
from aurora.networks.purpose import Purpose
from aurora.noise import Noise
from aurora.search.space import TuneSettings
from aurora.sources.gather import FetchSettings
from aurora.training.compute import ComputeSettings, check_batch
from aurora.training.config import ModelSettings, OptimizerSettings, TrainSettings
from aurora.training.losses import LOSSES

FORMAT_VERSION = 1
#: A checkpoint of so many would take 4 GB.
MAX_PARAMETERS = 250_000_000
#: Widths and depths up to this fit any machine.
MODEST_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    noise: Noise | None
    whole_sets: list[str]


@dataclass(frozen=True, kw_only=True)
class RegisterSettings:
    name: str | None = bounded(pattern=r"^[\w.-]+$")
    promote: bool


@dataclass(frozen=True, kw_only=True)
class Settings:
    format: int
    fetch: FetchSettings
    prepare: PrepareSettings
    mix: dict[str, Ingredient]
    model: ModelSettings
    optimizer: OptimizerSettings
    tune: TuneSettings
    train: TrainSettings
    evaluate: EvaluateSettings
    register: RegisterSettings
    compute: ComputeSettings

    def __post_init__(self) -> None:
        sources = {f"mix.{name}.source": [part.source] for name, part in self.mix.items()}
        for key, names in (sources | {"evaluate.whole_sets": self.evaluate.whole_sets}).items():
            for name in set(names) - set(self.fetch.names):
                raise AuroraError(
                    f"{key}: '{name}' is not fetched; {suggest(name, self.fetch.names)}"
                )
        for name in self.evaluate.whole_sets:
            if name in self.fetch.folders and not self.fetch.folders[name].clean:
                raise AuroraError(
                    f"evaluate.whole_sets: {name} has no clean pictures; remove it, and score it "
                    "with `aurora compare --noisy`"
                )
        if not any(part.weight for part in self.mix.values()):
            raise AuroraError("mix: nothing to train on; give an ingredient a weight above 0")
        scale_of(self.noises)
        if self.train.patch > self.prepare.patch:
            raise AuroraError(
                f"train.patch: {self.train.patch} is larger than the stored patches; "
                f"raise prepare.patch from {self.prepare.patch}"
            )
        if self.train.sync_norm and self.compute.device == "cpu":
            raise AuroraError("train.sync_norm: needs GPUs; turn it off or change compute.device")
        check_batch(self.train, self.compute.worker_range(automatic=1)[1])
        self._check_loss()
        self._check_network()

    @cached_property
    def own_code(self) -> dict[str, OwnCode]:
        """The network and the loss, if they are the project's own."""
        found = {}
        for key, name in {
            "model.network": self.model.network,
            "train.loss": self.train.loss,
        }.items():
            if is_reference(name):
                with _under(key):
                    found[name] = OwnCode.read(name)
        return found

    @property
    def channels(self) -> int:
        """For `auto`, those of the images that `fetch` last found; and colour before it has run."""
        found = project.code_folders()[0] / project.LEARNING_CATALOGUE
        is_needed = self.prepare.channels == "auto" and found.is_file()
        return channels_for(load_catalogue(found) if is_needed else [], self.prepare.channels)

    def network(self, channels: int | None = None, /, **options: Any) -> Network:
        """The configured network, untrained. The arguments replace what the settings have."""
        kind = self.own_code.get(self.model.network, self.model.network)
        with torch.random.fork_rng(devices=[]):
            return build_network(kind, channels or self.channels, **(options or self.model.options))

    def _check_loss(self) -> None:
        loss, own = self.train.loss, self.own_code.get(self.train.loss)
        with _under("train.loss"):
            if own and not callable(own.load()):
                raise AuroraError(f"{loss} must be a function of the output and the clean patches")
            if not own and loss not in LOSSES:
                raise AuroraError(f"there is no loss '{loss}'; {suggest(loss, LOSSES)}")

    def _check_network(self) -> None:
        if "channels" in self.model.options:
            raise AuroraError("model.options.channels: no such setting; set prepare.channels")
        listed = (v if isinstance(v, list) else [v] for v in self.model.options.values())
        sizes = [size for values in listed for size in values if isinstance(size, int)]
        # A large one is built without memory, so that it is refused and not attempted. That takes
        # torch a second to set up, and a project's own code may not allow it.
        weightless = max(sizes, default=0) > MODEST_SIZE and self.model.network not in self.own_code
        with _under("model"), torch.device("meta") if weightless else nullcontext():
            if (size := sum(p.numel() for p in self.network().parameters())) > MAX_PARAMETERS:
                raise AuroraError(
                    f"these options make {size:,} parameters, and the limit is {MAX_PARAMETERS:,}"
                )

    @property
    def model_name(self) -> str:
        purpose = Purpose(self.model.network, self.channels, task_of(self.mix))
        return self.register.name or str(purpose)

    @property
    def noises(self) -> list[Noise | None]:
        """Every degradation that a stage applies, and None for each source of real pairs."""
        own = [part.noise for part in self.mix.values()]
        return [*own, self.evaluate.noise] if self.evaluate.noise else own

    @property
    def test_noise(self) -> Noise | None:
        """What is added to clean test images."""
        trained_with = (part.noise for part in self.mix.values() if part.noise and part.weight)
        return self.evaluate.noise or next(trained_with, None)


@contextmanager
def _under(key: str) -> Iterator[None]:
    try:
        yield
    except AuroraError as error:
        raise AuroraError(f"{key}: {error}") from None
