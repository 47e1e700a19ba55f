"""Moving a finished result into place, while other processes may change its input or its target."""

from pathlib import Path

from aurora.base.errors import AuroraError
from aurora.base.files import replace_path
from aurora.base.permissions import restrict_permissions
from aurora.images.folders import content_digest, files_of
from aurora.inference.batch_plan import Item
from aurora.inference.receipts import (
    Method,
    Receipt,
    Stamp,
    hash_status,
    lock_receipts,
    write_receipt,
)


def stamp_source(source: Path) -> Stamp:
    try:
        return Stamp.of(source)
    except OSError as error:
        raise AuroraError(f"{source}: cannot read it: {error.strerror}") from error


def commit_result(item: Item, source_stamp: Stamp, method: Method, staged: Path) -> None:
    """Rename `staged` to `item.target` and record it. `source_stamp` predates the decoding."""
    restrict_permissions([staged, *staged.rglob("*")], [item.source, *files_of(item.source)])
    # Decoders open a file by name, some more than once, so the result may mix two versions of it.
    if not item.source.exists() or Stamp.of(item.source) != source_stamp:
        raise AuroraError("it changed while it was being read, so no result was written; run again")
    digest = content_digest(staged)
    with lock_receipts(item.target.parent):
        if hash_status(item.target) == item.target_status:
            replace_path(staged, item.target)
            result_stamp = Stamp(digest, hash_status(item.target))
            write_receipt(item.target, Receipt(source_stamp, result_stamp, method))
            return
    if not item.target.exists() or content_digest(item.target) != digest:
        raise AuroraError(
            f"another process changed {item.target} during this run, so it was not replaced; "
            "choose another output directory"
        )
