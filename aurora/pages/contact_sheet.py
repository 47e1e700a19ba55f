"""A set's crops as one picture, for places that show no HTML."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from aurora.images.pixels import with_channels
from aurora.scores.crops import CROP_SIZE
from aurora.scores.scoring import Crop, SetScores
from aurora.scores.unreferenced import AgreementScores, Glimpse

CELL, GAP, CAPTION = 2 * CROP_SIZE, 8, 22


def crops_png(scores: SetScores | AgreementScores) -> bytes:
    """A row for each crop, in which each pixel is shown as a square."""
    row_height = CAPTION + CELL + GAP
    sheet = Image.new("RGB", (3 * (CELL + GAP) + GAP, len(scores.crops) * row_height), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for row, cells in enumerate(map(_cells, scores.crops)):
        for column, (caption, pixels) in enumerate(cells):
            left, top = GAP + column * (CELL + GAP), row * row_height
            pen.text((left, top + 4), caption, "black", font)
            doubled = with_channels(pixels, 3).repeat(2, axis=0).repeat(2, axis=1)
            sheet.paste(Image.fromarray(doubled), (left, top + CAPTION))
    file = io.BytesIO()
    sheet.save(file, "PNG")
    return file.getvalue()


def _cells(crop: Crop | Glimpse) -> list[tuple[str, np.ndarray]]:
    if isinstance(crop, Glimpse):
        return [("noisy", crop.before), ("denoised", crop.after), ("removed", crop.removed)]
    seen = ", seen in training" if crop.score.seen_in_training else ""
    return [
        (f"noisy, {crop.score.input_psnr:.2f} dB", crop.before),
        (f"denoised, {crop.score.psnr:.2f} dB{seen}", crop.after),
        ("reference", crop.reference),
    ]
