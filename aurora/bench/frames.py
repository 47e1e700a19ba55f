"""`python -m aurora.bench.frames CLEAN`: the recipe `frames` beside training on clean targets.

The middle of each picture, in grey, is a scene. Its frames have photon noise that is smeared along
the rows. Both trainings see the same frames, and are scored on scenes that neither has seen.
"""

from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer
from scipy.signal import lfilter

from aurora.base.errors import AuroraError, exit_on_error
from aurora.bench.local_run import kept_models, true_psnr
from aurora.images.codec import encode_png, read_pixels
from aurora.images.folders import find_images
from aurora.images.pixels import from_unit, to_unit
from aurora.scores.scoring import Example
from aurora.workflow.references import resolve

FRAMES, SIDE = 8, 256
TRAINED_ON, SCORED_ON = 8, 4
PHOTONS_AT_WHITE, SMEAR = 40, 0.6


def _scene(path: Path) -> np.ndarray:
    """It leaves room for the noise, since a mean of clipped frames is not the clean picture."""
    grey = to_unit(read_pixels(path)).mean(2, keepdims=True)
    top, left = (max(0, length - SIDE) // 2 for length in grey.shape[:2])
    return 0.05 + 0.65 * grey[top : top + SIDE, left : left + SIDE]


def _frame(scene: np.ndarray, random: np.random.Generator) -> np.ndarray:
    noise = random.poisson(scene * PHOTONS_AT_WHITE) / PHOTONS_AT_WHITE - scene
    return from_unit(scene + lfilter([1 - SMEAR], [1, -SMEAR], noise, axis=1), np.uint8)


def main(clean: Path, steps: Annotated[int | None, typer.Option(min=1)] = None) -> None:
    """Train on eight simulated frames of each scene, with and without their clean picture."""
    if len(paths := find_images(clean)) < (needed := TRAINED_ON + SCORED_ON):
        raise AuroraError(f"this benchmark takes {needed} pictures")
    scenes = list(map(_scene, paths[:: len(paths) // needed][:needed]))
    random = np.random.default_rng(0)
    examples = [Example("", _frame(s, random), from_unit(s, np.uint8)) for s in scenes[TRAINED_ON:]]
    print(f"built-in  {true_psnr(resolve('builtin')[0], examples):.2f} dB")
    with TemporaryDirectory() as folder:
        for number, scene in enumerate(scenes[:TRAINED_ON]):
            for frame in range(FRAMES):
                sides = {"noisy": _frame(scene, random), "clean": from_unit(scene, np.uint8)}
                for side, pixels in sides.items():
                    path = Path(folder, side, f"scene{number}", f"{frame}.png")
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(encode_png(pixels))
        overlay = {"fetch": {"test_share": 0}, "train": {"steps": steps} if steps else {}}
        for name, targets in {"frames": True, "clean": f"{folder}/clean"}.items():
            source = {"noisy": f"{folder}/noisy", name: targets}
            (model,) = deque(kept_models("frames", source, overlay), maxlen=1)
            print(f"{name:8}  {true_psnr(model, examples):.2f} dB", flush=True)


if __name__ == "__main__":
    with exit_on_error():
        typer.run(main)
