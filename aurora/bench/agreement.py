"""`python -m aurora.bench.agreement NOISY CLEAN REF...`: does agreement rank models as PSNR does?

Agreement sees the noisy pictures alone. Both scores are taken on the same tiles.
"""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated

import torch
import typer
from scipy.ndimage import gaussian_filter
from scipy.stats import spearmanr
from torch import Tensor

from aurora.base.errors import exit_on_error
from aurora.base.hardware import has_fast_bf16
from aurora.bench.local_run import examples_in
from aurora.data.noise_profiles import measure_noise, sample_tiles
from aurora.images.pixels import to_unit
from aurora.networks.channels import answer_to
from aurora.networks.weights import Model
from aurora.pages.markdown import markdown_table
from aurora.scores.agreement import Answer, Unreferenced, decibels, unchanged
from aurora.scores.scoring import Example
from aurora.workflow.references import resolve

BLURS = 0.5, 0.8, 1.1, 1.5, 2.2
TILE = 128


def _blurred(width: float, tiles: Tensor) -> Tensor:
    return torch.from_numpy(gaussian_filter(tiles.numpy(), width, axes=(2, 3)))


@torch.no_grad()
def _denoised(model: Model, tiles: Tensor) -> Tensor:
    with torch.autocast("cpu", torch.bfloat16, enabled=has_fast_bf16(tiles.device)):
        return answer_to(model, tiles.contiguous(memory_format=torch.channels_last), rgb=True)


def _tiles(example: Example, most: int) -> tuple[Unreferenced, Unreferenced]:
    """With the measured noise, and with the clean picture as their other exposure."""
    sides = to_unit(example.noisy), to_unit(example.clean)
    noisy, clean = (torch.from_numpy(sample_tiles(side, TILE, most)) for side in sides)
    profile = torch.from_numpy(measure_noise(sides[0], example.rgb))
    return Unreferenced.of_single(noisy, profile.expand(len(noisy), -1)), Unreferenced(noisy, clean)


def main(
    noisy: Path,
    clean: Path,
    models: Annotated[list[str], typer.Argument(metavar="REF...")],
    tiles: Annotated[int, typer.Option(min=1, help="Of 128×128, from each picture.")] = 16,
) -> None:
    """Score the models, several blurs and the noisy input by true PSNR and by agreement."""
    estimated, true = zip(*(_tiles(e, tiles) for e in examples_in(noisy, clean)), strict=True)
    answers: dict[str, Answer] = {"noisy input": unchanged}
    answers |= {f"blur {width}": partial(_blurred, width) for width in BLURS}
    answers |= {ref: partial(_denoised, resolve(ref)[0]) for ref in models}
    scores = {
        name: [
            fmean(float(decibels(picture.errors(answer).mean())) for picture in pictures)
            for pictures in (true, estimated)
        ]
        for name, answer in answers.items()
    }
    ranked = sorted(scores.items(), key=lambda row: row[1], reverse=True)
    rows = [[name, f"{psnr:.2f}", f"{agreement:.3f}"] for name, (psnr, agreement) in ranked]
    print(markdown_table(["Model", "PSNR", "Agreement"], rows))
    chosen = max(scores.values(), key=lambda pair: pair[1])
    print(
        f"Spearman's correlation is {spearmanr(list(scores.values())).statistic:.2f}. "
        f"Agreement's choice is {ranked[0][1][0] - chosen[0]:.2f} dB behind the best."
    )


if __name__ == "__main__":
    with exit_on_error():
        typer.run(main)
