"""HEIC, read by libheif and libde265. The only good encoder, x265, is under the GPL."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pi_heif

from aurora.images.formats import Format
from aurora.images.formats.boxes import boxes_of, check_heif
from aurora.images.metadata import Metadata
from aurora.images.page import Contents, Page


def read(path: Path, kind: Format, resources: ExitStack) -> Contents:
    data = path.read_bytes()
    lost = check_heif(data)
    _check_item_types(data)
    images = _images(data)
    pages = [
        Page(
            image.size[0],
            image.size[1],
            3 if image.mode.startswith("RGB") else 1,
            np.dtype(np.uint16 if image.info["bit_depth"] > 8 else np.uint8),
            "rgb" if image.mode.startswith("RGB") else "grey",
            partial(_decode, data, index),
            alpha=image.has_alpha,
            premultiplied=image.premultiplied_alpha,
        )
        for index, image in enumerate(images)
    ]
    info = images[0].info
    code = info.get("nclx_profile")
    cicp = code and (code["color_primaries"], code["transfer_characteristics"])
    metadata = Metadata.of(info.get("icc_profile"), info["exif"], info.get("xmp"), cicp)
    return Contents(pages, metadata, lost=lost, has_main_page=True)


def _check_item_types(data: bytes) -> None:
    """pi-heif crashes the process on an item's type or content type that is not UTF-8."""
    listing = dict(boxes_of(dict(boxes_of(data))[b"meta"][4:]))[b"iinf"]
    for _, item in boxes_of(listing[8 if listing[0] else 6 :]):
        item[10 if item[0] > 2 else 8 :].decode()


def _images(data: bytes) -> list[pi_heif.HeifImage]:
    """Upright, with the main one first."""
    file = pi_heif.open_heif(data, convert_hdr_to_8bit=False)
    return sorted(file, key=lambda image: not image.info["primary"])


def _decode(data: bytes, index: int) -> np.ndarray:
    # Opened anew, because an image keeps its pixels for as long as it lives.
    return np.atleast_3d(np.array(_images(data)[index]))
