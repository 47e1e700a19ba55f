"""`public.tsv`: each public image's file, scene, split, checksum and origin."""

import csv
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def public_rows(table: str = "public.tsv") -> list[Row]:
    with Path(__file__).with_name(table).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def public_scenes() -> dict[str, str]:
    """The scene of each file that shares one with others, by the file's SHA-256."""
    return {row["sha256"]: row["scene"] for row in public_rows() if row["scene"]}
