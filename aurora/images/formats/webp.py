"""WebP, written by Pillow, which stores metadata as it is given."""

import io
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from aurora.images.formats import Format
from aurora.images.formats.vips import bands, field, load, metadata_of, page_of
from aurora.images.metadata import Metadata, signature_in
from aurora.images.page import Change, Contents, Plain, animation_error


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    data = path.read_bytes()
    header = load("webp", data)
    if (field(header, "n-pages") or 1) > 1:
        raise animation_error()
    page, metadata = page_of(header, lambda: bands(load("webp", data))), metadata_of(header)
    return Contents([page], metadata, partial(_rewrite, metadata), lost=signature_in(data))


def write(pages: Iterator[Plain], target: Path, metadata: Metadata, quality: int | None) -> None:
    _rewrite(metadata, (page.pixels for page in pages), target, Change(quality=quality))


def _rewrite(metadata: Metadata, pages: Iterator[np.ndarray], target: Path, change: Change) -> None:
    kept = {
        "icc_profile": metadata.profile(),
        "exif": metadata.exif,
        "xmp": metadata.unsigned().xmp,
    }
    [stored] = pages
    # Lossless unless asked: at any quality, lossy WebP halves the resolution of colour.
    # Without loss, `quality` and `method` set only the effort.
    lossless = {"lossless": True, "quality": 25, "method": 1}
    coding = {"quality": change.quality, "method": 3} if change.quality else lossless
    image = Image.fromarray(stored[..., 0] if stored.shape[2] == 1 else stored)
    image.save(new := io.BytesIO(), "WEBP", exact=True, **coding, **kept)
    target.write_bytes(new.getbuffer())
