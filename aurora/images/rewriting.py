"""Putting new pixels into image files, a page at a time, and keeping all else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from aurora.base.errors import AuroraError, naming_full_disk
from aurora.base.files import replace_path
from aurora.base.partials import scratch_folder
from aurora.images import page as limits
from aurora.images.codec import ImageFile, open_image, open_unnamed
from aurora.images.conversion import NUMERIC_FORMATS, Conversion, Output, check_sides, pages_for
from aurora.images.page import Change, check_size
from aurora.images.result_dtype import select_result_dtype
from aurora.images.treating import Part, Progress, Treatment, Work

__all__ = ["Output", "Part", "Treatment", "rewrite_encoded", "rewrite_file"]

AS_INPUT = Output()


def rewrite_file(
    source: Path,
    target: Path,
    treatment: Treatment,
    output: Output = AS_INPUT,
    progress: Progress = lambda fraction: None,
    commit: Callable[[Path], None] | None = None,
) -> list[str]:
    """Write `target` whole or not at all. Return what the user should know of the result.

    `commit` receives the finished result and moves it to `target`, in place of a plain rename.
    """
    with open_image(source, treatment.linear) as file, _writing(target):
        with scratch_folder(target.parent) as folder:
            staged = folder / ("new.zarr" if source.is_dir() else "new")
            notes = _write(file, staged, treatment, output, progress)
            if commit:
                commit(staged)
            else:
                replace_path(staged, target)
        return notes


def rewrite_encoded(
    data: bytes,
    treatment: Treatment,
    output: Output = AS_INPUT,
    on_notes: Callable[[list[str]], None] = lambda notes: None,
) -> bytes:
    """`rewrite_file` for a file in memory, whose pages therefore share one limit."""
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "old"), Path(folder, "new")
        source.write_bytes(data)
        with open_unnamed(source, treatment.linear) as file, _writing(target):
            total = sum(page.width * page.height for page in file.contents.pages)
            if file.pages[1:] and total * treatment.scale**2 > limits.MAX_PIXELS:
                raise AuroraError(
                    f"its pages have {total * treatment.scale**2 / 1e6:,.1f} megapixels together, "
                    f"past the limit of {limits.MAX_PIXELS // 10**6}; send fewer at a time"
                )
            on_notes(_write(file, target, treatment, output, lambda fraction: None))
        return target.read_bytes()


def _write(
    file: ImageFile, target: Path, treatment: Treatment, output: Output, progress: Progress
) -> list[str]:
    contents, kind = file.contents, output.format_for(file.kind)
    for page in contents.pages:
        check_size(page.width, page.height, page.channels + page.alpha, treatment.scale)
    pages = pages_for(kind, contents, file.pages)
    check_sides(kind, pages, treatment.scale)
    lost, notes = list(contents.lost), list(contents.notes)
    if treatment.linear is None and file.looks_linear() and treatment.trusts_looks():
        file.is_linear = True
        notes.append("its noise is that of linear light, so it took a tone curve; see --no-linear")
    new_dtype, dtype_note = select_result_dtype(file, kind, output.dtype, treatment.denoises > 0)
    work, quality = Work(file, treatment, progress, new_dtype), output.quality_for(kind)
    notes += filter(None, dict.fromkeys([*(work.select_model(p).note for p in pages), dtype_note]))
    can_rewrite = kind is file.kind and (new_dtype is None or kind.name in NUMERIC_FORMATS)
    if can_rewrite and contents.rewrite:
        dtypes = {} if new_dtype is None else {pages[0].dtype: new_dtype}
        change = Change(treatment.scale, quality, dtypes)
        contents.rewrite(work.treated(list(contents.pages)), target, change)
    else:
        results = [work.get_result_page(page) for page in pages]
        conversion, first = Conversion(kind, contents, results), results[0]
        dtype, levels = conversion.dtype_for(first), None
        if dtype != first.dtype:
            levels = work.levels(first)
            notes.append(f"its values from {levels} fill {8 * dtype.itemsize} bits")
        treated = zip(results, work.treated(pages), strict=True)
        plain = (conversion.plain(page, stored, levels) for page, stored in treated)
        kind.code.write(plain, target, conversion.metadata, quality)
        lost += contents.attached
        if len(pages) < len(file.pages):
            lost.append("its further pictures, which --format tiff keeps")
        if kind is not file.kind and not output.format:
            notes.append(f"{file.format} is written as {8 * dtype.itemsize}-bit {kind.name}")
    return notes + [f"the result is without {part}" for part in lost]


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        with naming_full_disk(target):
            yield
    except AuroraError:
        raise
    except OSError as error:
        raise AuroraError(f"cannot write {target}: {error.strerror or error}") from error
    except MemoryError as error:
        raise AuroraError("there is too little memory for it") from error
    except Exception as error:  # The libraries raise errors of every class.
        raise AuroraError(f"its result could not be made: {error}".strip()) from error
