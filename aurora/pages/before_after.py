"""A page on which a slider wipes between photographs and their denoised versions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from aurora.base.files import create_output
from aurora.images.codec import ImageFile, open_image
from aurora.images.folders import files_of
from aurora.images.formats.vips import as_vips
from aurora.images.preview import Preview
from aurora.images.ranges import find_range
from aurora.images.tone import ToneCurve
from aurora.inference.batch_plan import Item
from aurora.pages.render import data_uri, write_page
from aurora.scores.crops import detailed_area

MAX_IMAGES = 12
DETAIL_SIZE, OVERVIEW_SIZE = 320, 480


def write_before_after(
    path: Path, items: Sequence[Item], description: str, overwrite: bool
) -> None:
    """Show a few of `items`, spread evenly, from their files on disk, which lie under the page."""
    shown = items[:: -(-len(items) // MAX_IMAGES)]
    views = {item.target.relative_to(path.parent): _view(item) for item in shown}
    sources = (
        file for item in shown for file in (item.source, *files_of(item.source), item.target)
    )
    with create_output(path, overwrite, sources) as staged:
        write_page(
            staged, "before_after.html", views=views, total=len(items), description=description
        )


def is_before_after(path: Path) -> bool:
    """Whether `path` holds such a page, and not a file of the user's with the same name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return "<title>Before and after · Aurora</title>".encode() in file.read(4096)


def _view(item: Item) -> dict[str, Any]:
    with open_image(item.source) as source:
        before, preview = _first_page(source, source.curve)
    with open_image(item.target) as target:
        after, converted = _first_page(target, source.curve if target.is_linear else None)
    height, width = before.shape[:2]
    rows, columns = detailed_area(before, DETAIL_SIZE)
    step = max(max(height, width) // (2 * OVERVIEW_SIZE), 1)
    overview = as_vips(preview(before[::step, ::step])).thumbnail_image(OVERVIEW_SIZE, size="down")
    detail = preview(before[rows, columns])
    return {
        "size": (width, height),
        "box": (columns.start, rows.start, detail.shape[1], detail.shape[0]),
        "overview": data_uri(overview.jpegsave_buffer(Q=85, keep="none"), "image/jpeg"),
        "before": detail,
        "after": (preview if after.dtype == before.dtype else converted)(after[rows, columns]),
    }


def _first_page(file: ImageFile, curve: ToneCurve | None) -> tuple[np.ndarray, Preview]:
    pixels, rgb = file.read(0, curve), file.layouts[0].rgb
    value_range = find_range([pixels], pixels.dtype, file.stated, rgb, headroom=False)
    return pixels, Preview.of(pixels, value_range, rgb)
