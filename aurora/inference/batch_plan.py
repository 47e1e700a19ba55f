"""Where each result of a batch goes, and what becomes of a file that is there already."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from aurora.base.errors import AuroraError, refuse
from aurora.base.partials import remove_leftovers
from aurora.images.folders import PICTURES, find_pictures
from aurora.images.formats import format_of, is_zarr
from aurora.images.rewriting import AS_INPUT, Output
from aurora.inference.likeness import is_picture, looks_restored
from aurora.inference.receipts import (
    UNNAMED,
    Method,
    Receipt,
    ReceiptReader,
    Stamp,
    hash_status,
    lock_receipts,
    write_receipt,
)


@dataclass(frozen=True)
class Item:
    """A file to restore, and where its result goes."""

    source: Path
    target: Path
    #: `hash_status(target)` when the batch was planned. A target that has changed is not replaced.
    target_status: str = ""


@dataclass(frozen=True)
class Batch:
    method: Method
    items: list[Item] = field(default_factory=list)
    #: Items whose result exists already, and is left as it is.
    kept: list[Item] = field(default_factory=list)
    #: Those of `kept` whose result has no receipt that names its method.
    unrecorded: list[Item] = field(default_factory=list)
    #: A line for each input that cannot be done.
    problems: list[str] = field(default_factory=list)


def plan_batch(
    inputs: list[Path],
    output: Path,
    overwrite: bool = False,
    method: Method = UNNAMED,
    wishes: Output = AS_INPUT,
) -> Batch:
    """A file goes to `output` under its name, and a folder's files under their paths within it."""
    if not output.is_dir() and (output.exists() or output.suffix.lower() in PICTURES):
        raise AuroraError(f"the output must be a folder, and {output} names a file")
    batch, receipts = Batch(method), cache(ReceiptReader)
    items, originals = _place(inputs, output, wishes, batch.problems), _Originals(inputs)
    for folder in {item.target.parent for item in items}:
        remove_leftovers(folder)
    for item in items:
        target = item.target
        try:
            item = replace(item, target_status=hash_status(target))
            if not _is_taken(item):
                batch.items.append(item)
                continue
            receipt = receipts(target.parent).get_receipt(target.name)
            if overwrite:
                _check_replaceable(target, receipt, originals)
                batch.items.append(item)
            else:
                if not _check_done(item, receipt, method):
                    batch.unrecorded.append(item)
                batch.kept.append(item)
        except AuroraError as error:
            batch.problems.append(f"{item.source}: {error}")
        except OSError as error:
            batch.problems.append(f"{item.source}: cannot read {error.filename}: {error.strerror}")
    return batch


def _is_taken(item: Item) -> bool:
    if is_zarr(item.source):
        return item.target.is_dir() and any(item.target.iterdir())
    return item.target.is_file() and item.target.stat().st_size > 0


class _Originals:
    """The places where a file may well be one of the user's own photographs."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        found = [path for path in inputs if path.exists()]
        self._folders = {path.resolve() for path in found if _is_folder(path)}
        self._around_files = {path.parent.resolve() for path in found if not _is_folder(path)}
        self._above = {
            above for path in self._folders | self._around_files for above in path.parents
        }

    def may_include(self, target: Path) -> bool:
        folder = target.parent.resolve()
        # Also as it was spelt, since the way from the inputs to it may lead through a link.
        spelt = Path(os.path.normpath(target.absolute()))
        lineage = {folder, *folder.parents, *(above.resolve() for above in spelt.parents)}
        if lineage & self._folders:
            return True
        is_near = folder in self._above or bool(lineage & self._around_files)
        return is_near and is_picture(target)


def _check_replaceable(target: Path, receipt: Receipt | None, originals: _Originals) -> None:
    is_own = receipt and receipt.method and receipt.result.matches(target)
    if not is_own and originals.may_include(target):
        raise AuroraError(
            f"{target} lies among the inputs and may be an original, so it is not replaced; "
            "move it away or choose another output folder"
        )


def _check_done(item: Item, receipt: Receipt | None, method: Method) -> bool:
    """Raise unless the target can stand as the result. Return whether its method is known."""

    def refusal(what: str) -> AuroraError:
        return AuroraError(f"{item.target} {what}; add --overwrite or choose another output folder")

    if receipt and not receipt.source.matches(item.source):
        raise refusal("was made from another file, or from this one before it changed")
    if receipt and receipt.result.matches(item.target):
        if receipt.method and receipt.method.key != method.key:
            raise refusal(f"was made otherwise, with {receipt.method.description}")
        return bool(receipt.method)
    unknown_method = Receipt(Stamp.of(item.source), Stamp.of(item.target), None)
    if not looks_restored(item.source, item.target, method.scale):
        raise refusal("exists and is not its result")
    # The receipt only saves the next run the comparison, and the directory may be read-only.
    with suppress(OSError), lock_receipts(item.target.parent):
        if hash_status(item.target) == item.target_status:
            write_receipt(item.target, unknown_method)
    return False


def _place(inputs: Iterable[Path], output: Path, wishes: Output, problems: list[str]) -> list[Item]:
    """The items that have a target to themselves. The others are added to `problems`."""
    items = []
    for path in inputs:
        try:
            items += [_renamed(item, wishes) for item in _items_for(path, output)]
        except AuroraError as error:
            problems.append(str(error))
    # IMG_1.heic and IMG_1.png would both become IMG_1.png, so the first becomes IMG_1.heic.png.
    suffixes = defaultdict(set)
    for item in items:
        suffixes[_folded(item.target)].add(item.source.suffix.lower())
    claims: dict[str, dict[Path, Item]] = defaultdict(dict)
    for item in items:
        source, target = item.source, item.target
        if len(suffixes[_folded(target)]) > 1 and source.name != target.name:
            target = target.with_name(source.name + target.suffix)
        claims[_folded(target)][Path(os.path.realpath(source))] = Item(source, target)
    groups = [list(rivals.values()) for rivals in claims.values()]
    _protect_inputs([item for rivals in groups for item in rivals])
    problems.extend(
        f"{rival.source}: another input would also become {rival.target}; "
        "rename one, or name a folder that holds both"
        for rivals in groups
        if len(rivals) > 1
        for rival in rivals
    )
    return [rivals[0] for rivals in groups if len(rivals) == 1]


def _folded(path: Path) -> str:
    """Many disks take names that differ in case or in Unicode spelling for one name."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def _renamed(item: Item, wishes: Output) -> Item:
    with suppress(AuroraError):  # The batch will say what is wrong with the file.
        name = wishes.name_for(item.source, format_of(item.source))
        return Item(item.source, item.target.with_name(name))
    return item


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_zarr(path)


def _items_for(path: Path, output: Path) -> list[Item]:
    if not path.exists():
        raise AuroraError(f"{path}: no such file or folder")
    if not _is_folder(path):
        return [Item(path, output / path.name)]
    root, results = path.resolve(), output.resolve()
    names = [source.relative_to(path) for source in find_pictures(path)]
    if root in results.parents:
        # The results of an earlier run are not inputs of this one.
        names = [name for name in names if not (root / name).is_relative_to(results)]
    if not names:
        raise AuroraError(f"{path}: there are no images in this folder")
    return [Item(path / name, output / name) for name in names]


def _protect_inputs(items: list[Item]) -> None:
    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    sources = {identity(item.source) for item in items if item.source.exists()}
    clashes = [item for item in items if item.target.exists() and identity(item.target) in sources]
    problems = [f"{item.target} is an input" for item in clashes]
    if folders := [item for item in items if is_zarr(item.source)]:
        insides = {item.source.resolve() for item in folders}
        around = {above for item in items for above in item.source.resolve().parents}
        problems += [
            f"{item.target} holds an input" for item in folders if item.target.resolve() in around
        ]
        problems += [
            f"{item.target} lies within an input"
            for item in items
            if not insides.isdisjoint(item.target.resolve().parents)
        ]
    refuse("inputs are never overwritten; choose another output folder", problems[:5])
