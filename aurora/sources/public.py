"""The public research sets, downloaded from pinned commits and checked against `public.tsv`."""

from pathlib import Path

from aurora.base.files import file_digest
from aurora.data.catalogue import Found
from aurora.images.pairs import find_pairs
from aurora.sources.downloading import download, pinned_bytes
from aurora.sources.listing import public_rows

_POLYU = "PolyU (Xu, Li, Liang, Zhang and Zhang, 2018), for non-commercial use only."
_BSD = "Berkeley Segmentation Dataset (Martin et al., 2001)"
CREDITS = {
    "polyu": _POLYU,
    "polyu-full": _POLYU,
    "cc15": "CC15 (Nam, Hwang, Matsushita and Kim, 2016), for research only.",
    "bsd400": f"{_BSD}, cut by Chen and Pock, for research only.",
    "cbsd432": f"{_BSD}, for research only.",
    "bsd68": f"{_BSD}, chosen by Roth and Black (2005), for research only.",
    "cbsd68": f"{_BSD}, chosen by Roth and Black (2005), for research only.",
    "set12": "Set12 (Zhang et al., 2017), for research only.",
}
PAIRED = {"polyu", "polyu-full", "cc15"}


def find_public(name: str, downloads: Path) -> list[Found]:
    rows = {downloads / r["file"]: r for r in public_rows() if r["file"].startswith(f"{name}/")}
    missing = {
        path: row
        for path, row in rows.items()
        if not path.exists() or file_digest(path) != row["sha256"]
    }
    download(name, CREDITS[name], missing, pinned_bytes)

    def found(name: str, clean: Path, noisy: Path | None = None) -> Found:
        return Found(name, rows[clean]["scene"] or name, rows[clean]["split"], clean, noisy)

    if name not in PAIRED:
        return [found(path.stem, path) for path in rows]
    pairs, _ = find_pairs(downloads / name, downloads / name)
    return [found(pair.name, pair.clean, pair.noisy) for pair in pairs if pair.clean in rows]
