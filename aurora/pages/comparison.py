"""Several models on the same pairs, side by side."""

from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from aurora.pages.render import write_page
from aurora.scores.differences import Ranking
from aurora.scores.scoring import REMOVED_GAIN, SetScores
from aurora.scores.unreferenced import AgreementScores

NOISE_LEVELS = {2: ("Noisier", "Cleaner"), 3: ("Noisiest", "Middle", "Cleanest")}


def write_comparison(path: Path, ranking: Ranking[SetScores]) -> None:
    """Each of the models is named after its reference, and all cover the same images."""
    from aurora.pages import plots  # Matplotlib is slow to load.

    models = ranking.models
    points = {
        f"{number}": (scores.megapixels_per_second, scores.summary()["psnr"])
        for number, scores in enumerate(models, 1)
    }
    write_page(
        path,
        "comparison.html",
        levels=_by_noise_level(models),
        speed_chart=plots.chart(plots.quality_against_speed, points),
        **_side_by_side(ranking),
    )


def write_agreement(path: Path, ranking: Ranking[AgreementScores]) -> None:
    """The same for noisy images without references."""
    write_page(path, "agreement.html", **_side_by_side(ranking))


def _side_by_side(ranking: Ranking[Any]) -> dict[str, Any]:
    return {
        "models": ranking.models,
        "ranking": ranking,
        "removed_gain": REMOVED_GAIN,
        "crop_rows": list(zip(*(scores.crops for scores in ranking.models), strict=True)),
        "image_rows": list(zip(*(scores.images for scores in ranking.models), strict=True)),
    }


def _by_noise_level(models: list[SetScores]) -> list[dict[str, Any]]:
    """Each model's mean gain, on equal groups of images from the noisiest to the cleanest."""
    noisy = np.array([image.input_psnr for image in models[0].images])
    titles = NOISE_LEVELS.get(min(len(noisy), max(NOISE_LEVELS)), ("All",))
    return [
        {
            "title": title,
            "count": len(group),
            "range": (noisy[group[0]], noisy[group[-1]]),
            "gains": [fmean(scores.images[place].gain for place in group) for scores in models],
        }
        for title, group in zip(titles, np.array_split(noisy.argsort(), len(titles)), strict=True)
    ]
