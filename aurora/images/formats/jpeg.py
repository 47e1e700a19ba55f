"""JPEG. libvips codes the pixels; metadata and attachments pass to the new file unchanged.

Asked to keep EXIF itself, libvips would rebuild it, losing maker notes and tags unknown to it.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pyvips
import simplejpeg

from aurora.base.errors import AuroraError
from aurora.images.formats import Format
from aurora.images.formats.jpeg_segments import Wrapping, segments_for
from aurora.images.formats.vips import as_vips, bands, load, metadata_of, page_of
from aurora.images.metadata import SIGNATURE, Metadata
from aurora.images.page import Change, Contents, Plain

#: The first that stays within `MOST_ERROR` is taken. A picture that is still noisy needs more.
QUALITIES = (97, 99, 100)
#: A mean squared error of 45 dB.
MOST_ERROR = 255**2 / 10**4.5
#: It is measured on about this many rows of blocks.
SAMPLED_BANDS, BLOCK = 16, 8
#: Below this quality, colour is stored at half the resolution, as cameras do.
FULL_COLOUR = 90
#: Slips of some phones and webcams. libjpeg's other warnings mean that pixels are missing.
HARMLESS = re.compile("extraneous bytes|Invalid SOS parameters|unknown JFIF revision")


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    data = path.read_bytes()
    wrapping = Wrapping.of(data)
    if wrapping.bits != 8:
        raise AuroraError(f"it is a {wrapping.bits}-bit JPEG; convert it to a 16-bit TIFF")
    header = load("jpeg", data)
    return Contents(
        [page_of(header, partial(_decode, data))],
        metadata_of(header),
        partial(_rewrite, wrapping),
        lost=[SIGNATURE] if wrapping.was_signed else [],
        attached=["what follows its picture, such as a gain map or a video"] * wrapping.has_trailer,
    )


def write(pages: Iterator[Plain], target: Path, metadata: Metadata, quality: int | None) -> None:
    [page] = pages
    wrapping = Wrapping(segments_for(metadata, grey=page.space == "grey"))
    target.write_bytes(wrapping.around(_encode(page.pixels, quality)))


def _rewrite(wrapping: Wrapping, pages: Iterator[np.ndarray], target: Path, change: Change) -> None:
    [stored] = pages
    target.write_bytes(wrapping.around(_encode(stored, change.quality)))


def _encode(stored: np.ndarray, quality: int | None) -> bytes:
    image, quality = as_vips(stored), quality or _quality_for(stored)
    if image.bands == 4:
        image = image.copy(interpretation="cmyk")
    halved = "on" if quality < FULL_COLOUR else "off"
    return image.jpegsave_buffer(Q=quality, subsample_mode=halved, keep="none")


def _quality_for(stored: np.ndarray) -> int:
    step = BLOCK * max(len(stored) // (BLOCK * SAMPLED_BANDS), 1)
    sample = stored[np.arange(len(stored)) % step < BLOCK]
    for quality in QUALITIES[:-1]:
        error = np.subtract(_decode(_encode(sample, quality)), sample, dtype=np.float32)
        if np.square(error).mean() <= MOST_ERROR:
            return quality
    return QUALITIES[-1]


def _decode(data: bytes) -> np.ndarray:
    try:
        return bands(load("jpeg", data, fail_on="warning"))
    except pyvips.Error:
        if not HARMLESS.search(_first_warning(data)):
            raise
    return bands(load("jpeg", data))


def _first_warning(data: bytes) -> str:
    # libvips has the text too, but in one log that any thread may clear at any moment.
    try:
        simplejpeg.decode_jpeg(data, "GRAY", strict=True)
    except ValueError as warning:
        return str(warning)
    return ""
