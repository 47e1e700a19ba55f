"""`python -m aurora.bench.n2v NOISY CLEAN`: the recipe `noisy-only` beside CAREamics' Noise2Void.

Both learn from the noisy pictures alone, on one thread, and in bf16 where the processor has it.
The clean pictures only score them, and that time is not counted. CAREamics is not a dependency:
run this with a Python that has both.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import torch
import typer

from aurora.base.errors import AuroraError, exit_on_error
from aurora.base.hardware import has_fast_bf16, keep_freed_memory
from aurora.bench.local_run import examples_in, kept_models, true_psnr
from aurora.images.ranges import ValueRange
from aurora.scores.scoring import Example

#: How often CAREamics' network is scored, in seconds of its training.
SCORE_EVERY = 20


@dataclass
class Curve:
    """True PSNR by processor time."""

    name: str
    points: dict[float, float] = field(default_factory=dict)
    _start: float = field(default_factory=time.process_time)

    @property
    def seconds(self) -> float:
        return time.process_time() - self._start

    def add(self, score: Callable[[], float]) -> None:
        """The clock stands still meanwhile."""
        seconds = self.seconds
        self.points[seconds] = score()
        print(f"{self.name}  {seconds:5.0f} s  {self.points[seconds]:.2f} dB", flush=True)
        self._start = time.process_time() - seconds


@dataclass(frozen=True)
class _Normalised:
    """CAREamics' network, with the scaling that it was trained on."""

    network: torch.nn.Module
    mean: float
    deviation: float

    @torch.no_grad()
    def restore(self, pixels: np.ndarray, value_range: ValueRange, rgb: bool) -> np.ndarray:
        scaled = (torch.from_numpy(pixels[..., 0].astype(np.float32)) - self.mean) / self.deviation
        result = self.network.eval()(scaled[None, None])[0, 0] * self.deviation + self.mean
        self.network.train()
        return value_range.to_unit(result[..., None].numpy())


def aurora_curve(noisy: Path, examples: list[Example], pretrained: bool) -> Curve:
    # From nothing, it takes the rate of the other recipes and longer.
    scratch = {"model": {"start_from": None}, "optimizer": {"lr": 0.002}, "train": {"steps": 1000}}
    curve = Curve("Aurora" if pretrained else "Aurora from scratch")
    for model in kept_models("noisy-only", {"noisy": str(noisy)}, {} if pretrained else scratch):
        curve.add(lambda: true_psnr(model, examples))  # noqa: B023
    return curve


def careamics_curve(examples: list[Example], seconds: float) -> Curve:
    """Its defaults, with the patch and batch sizes of its examples."""
    careamics, factories = import_module("careamics"), import_module("careamics.config.factories")
    callback: Any = import_module("lightning.pytorch").Callback
    precision = "bf16-mixed" if has_fast_bf16(torch.device("cpu")) else "32-true"
    config = factories.create_advanced_n2v_config(
        *("n2v", "array", "YX", (64, 64), 16),
        num_epochs=10**6,
        num_workers=0,  # so that this process's time is all of it
        trainer_params={"precision": precision, "accelerator": "cpu"},
        seed=1,
    )
    curve = Curve("CAREamics")

    class Scoring(callback):
        def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
            trainer.should_stop = curve.seconds >= seconds
            if trainer.should_stop or curve.seconds >= max(curve.points, default=0) + SCORE_EVERY:
                scaling = trainer.datamodule.config.normalization
                model = _Normalised(module, scaling.input_means[0], scaling.input_stds[0])
                curve.add(lambda: true_psnr(model, examples))

    with TemporaryDirectory() as folder:
        options = {"work_dir": folder, "callbacks": [Scoring()], "enable_progress_bar": False}
        pictures = [example.noisy[..., 0] for example in examples]
        careamics.CAREamist(config, **options).train(train_data=pictures)
    return curve


def verdict(ours: Curve, theirs: Curve) -> str:
    when, best = max(theirs.points.items(), key=lambda point: point[1])
    reached = min((at for at, psnr in ours.points.items() if psnr >= best), default=None)
    end, final = max(ours.points.items())
    by_then = max(psnr for at, psnr in theirs.points.items() if at <= max(end, min(theirs.points)))
    return (
        f"{theirs.name} is best after {when:.0f} s, with {best:.2f} dB. {ours.name} "
        + (f"has that after {reached:.0f} s" if reached else "never has that")
        + f", and ends after {end:.0f} s with {final:.2f} dB, when {theirs.name} has {by_then:.2f}."
    )


def main(
    noisy: Path,
    clean: Path,
    seconds: Annotated[float, typer.Option(help="How long CAREamics trains.")] = 360,
) -> None:
    """Train Aurora and CAREamics' N2V on grey noisy pictures, and score them as they learn."""
    if not find_spec("careamics"):
        print("Skipped: CAREamics is not installed beside Aurora")
        return
    examples = examples_in(noisy, clean)
    if any(example.noisy.shape[2] != 1 for example in examples):
        raise AuroraError("this benchmark takes grey pictures")
    torch.set_num_threads(1)
    keep_freed_memory()  # Aurora's loop does, and it speeds up any training.
    theirs = careamics_curve(examples, seconds)
    for pretrained in (True, False):
        print(verdict(aurora_curve(noisy.resolve(), examples, pretrained), theirs), flush=True)


if __name__ == "__main__":
    with exit_on_error():
        typer.run(main)
