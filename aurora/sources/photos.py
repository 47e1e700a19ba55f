"""`photos`: freely licensed photographs, shrunk so that little of their own noise is left."""

from io import BytesIO
from pathlib import Path

from PIL import Image

from aurora.data.catalogue import Found
from aurora.sources.downloading import download, mirror, pinned_bytes
from aurora.sources.listing import Row, public_rows

CREDIT = (
    "Photographs from CLIC 2025 (Unsplash License), Gianni Rosato's GB82 and Buddies of Budgie "
    "(CC0), and DreamBooth (Ruiz et al., 2023; CC BY 4.0), shrunk."
)


def find_photos(downloads: Path) -> list[Found]:
    rows = {downloads / row["file"]: row for row in public_rows("photos.tsv")}
    download("photos", CREDIT, {p: row for p, row in rows.items() if not p.exists()}, _shrunk)
    return [Found(path.stem, path.stem, row["split"], path) for path, row in rows.items()]


def _shrunk(row: Row) -> bytes:
    if mirror():  # which holds them at this size already
        return pinned_bytes(row)
    original = Image.open(BytesIO(pinned_bytes(row | {"sha256": row["original_sha256"]})))
    size = int(row["width"]), int(row["height"])
    small = original.convert("RGB").resize(size, Image.Resampling.LANCZOS)
    small.save(file := BytesIO(), "WEBP", lossless=True)
    return file.getvalue()
