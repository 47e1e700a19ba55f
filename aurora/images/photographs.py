"""Whether an image is treated as a photograph. This alone selects the built-in model."""

import numpy as np

from aurora.images.extent import NO_DATA
from aurora.images.metadata import Metadata
from aurora.images.page import Page
from aurora.images.planes import sampled
from aurora.images.ranges import LEAST_FILL

#: Formats for viewing, in which instruments do not store measurements.
DISPLAY_FORMATS = ("JPEG", "WebP", "AVIF", "HEIC")
#: A block of this side has negative light if its mean is below this fraction of the highlights.
BLOCK_SIDE, NEGATIVE_FRACTION = 16, -0.03


def is_display_referred(page: Page, format_name: str, metadata: Metadata) -> bool:
    """Whether the file declares that the page's integers are encoded for a screen."""
    is_color = page.space != "grey"
    # Scanners and microscope software attach gray profiles to measurements too.
    has_color_space = is_color and (page.dtype == np.uint8 or bool(metadata.icc or metadata.cicp))
    return page.dtype.kind == "u" and (has_color_space or format_name in DISPLAY_FORMATS)


def is_photograph_array(pixels: np.ndarray, rgb: bool) -> bool:
    """For H×W×C pixels without alpha.

    The model for photographs removes more noise from color and from ordinary 8-bit gray than the
    range-free one. It cannot represent negative light, and it darkens few counts.
    """
    sample = sampled(pixels)
    if rgb and pixels.shape[2] == 3:
        return pixels.dtype.kind == "u" or not _has_negative_light(sample)
    if pixels.dtype != np.uint8 or pixels.shape[2] != 1:
        return False
    # Without the extreme values, which may be those of a border or a saturated area.
    values = sample[(sample > sample.min()) & (sample < sample.max())]
    return bool(values.size and np.ptp(np.quantile(values, [0.01, 0.99])) >= LEAST_FILL * 255)


def _has_negative_light(pixels: np.ndarray) -> bool:
    """As signed data has, and colors outside the gamut. Noise around black averages out."""
    values = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0).clip(-NO_DATA, NO_DATA)
    height, width = (min(BLOCK_SIDE, side) for side in values.shape[:2])
    rows, columns = len(values) // height, values.shape[1] // width
    blocks = values[: rows * height, : columns * width].reshape(rows, height, columns, width, 3)
    darkest = np.quantile(blocks.mean((1, 3)).min(-1), 0.05)
    return bool(darkest < NEGATIVE_FRACTION * np.quantile(np.abs(values), 0.99))
