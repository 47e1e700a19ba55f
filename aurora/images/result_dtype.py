"""The dtype of a result file: the one requested, or floats where integers would lose the signal."""

import numpy as np

from aurora.base.errors import AuroraError
from aurora.images.codec import ImageFile
from aurora.images.conversion import NUMERIC_FORMATS, can_store
from aurora.images.formats import Format
from aurora.images.page import Page
from aurora.images.rounding import has_few_counts

#: The noise of a stack is measured on at most this many evenly spaced pages.
SAMPLED_PAGES = 5
#: Up to this value, float32 resolves 1/128 of a count.
MAX_FLOAT32_COUNT = 2**17


def select_result_dtype(
    file: ImageFile, kind: Format, requested: str, is_denoised: bool
) -> tuple[np.dtype | None, str]:
    """The dtype of a result in the format `kind` if it is not the file's, and a note for the user.

    `requested` is one of `conversion.DTYPES`.
    """
    first = file.pages[0]
    if requested == "auto" and is_denoised:
        return _select_for_few_counts(file, kind)
    if requested in ("auto", "same"):
        return None, ""
    dtype = np.dtype(requested)
    if not can_store(kind, dtype) and (dtype != first.dtype or kind is not file.kind):
        raise AuroraError(f"a {kind.name} result cannot be {dtype}; add --format tiff")
    if dtype == first.dtype:
        return None, ""
    if any(map(_depends_on_white, file.pages)):
        raise AuroraError(
            "its values are inverted or premultiplied, so their dtype cannot change; "
            "leave out --dtype"
        )
    return dtype, ""


def _select_for_few_counts(file: ImageFile, kind: Format) -> tuple[np.dtype | None, str]:
    first = file.pages[0]
    if first.dtype.kind == "f" or not file.is_measurement(first):
        return None, ""
    pages = [page for page in file.pages if page.dtype == first.dtype]
    indices = np.unique(np.linspace(0, len(pages) - 1, SAMPLED_PAGES).round().astype(int))
    magnitudes = []

    def read_page(index: int) -> np.ndarray:
        pixels = file.shown(pages[index])
        magnitudes.append(max(-float(pixels.min()), float(pixels.max())))
        return pixels

    # Backwards, so that the first page is still decoded when it is denoised.
    if not has_few_counts(map(read_page, indices[::-1])):
        return None, ""
    is_fixed = kind is file.kind and file.contents.depends_on_dtype
    if kind.name not in NUMERIC_FORMATS or is_fixed or any(map(_depends_on_white, pages)):
        advice = "; --format tiff gives floats" * (kind.name not in NUMERIC_FORMATS)
        return None, f"it has few counts, so it was rounded to keep local means{advice}"
    dtype = np.dtype(np.float32 if max(magnitudes) <= MAX_FLOAT32_COUNT else np.float64)
    return dtype, f"it has few counts, so the result is {dtype}; --dtype same keeps {first.dtype}"


def _depends_on_white(page: Page) -> bool:
    return page.negative or page.premultiplied
