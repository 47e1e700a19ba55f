"""What made a version: recorded when it is registered, and read back with its gaps named."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import safe_open

from aurora.adapters.mlflow import summaries, versions
from aurora.adapters.mlflow.alias_moves import moves
from aurora.adapters.mlflow.champion import CONTEST_TAG
from aurora.adapters.mlflow.circumstances import circumstances_of
from aurora.adapters.mlflow.connection import explained
from aurora.base.errors import AuroraError
from aurora.base.files import read_json
from aurora.data.catalogue import Entry
from aurora.sources.licences import sources_of

FORMAT_VERSION = 1
#: What `aurora show` gives besides the weights' own description. Earlier releases lack some.
_RECORDED = "params", "images", "commit", "uncommitted", "hardware", "cost"


def new_lineage(run_id: str, params: str, images: list[Entry]) -> dict[str, Any]:
    rows = [
        {
            **{key: getattr(image, key) for key in ("source", "name", "scene", "split")},
            "sha256": {side: Path(name).stem for side, name in image.files.items()},
        }
        for image in images
    ]
    known = {"params": params, "images": rows, **circumstances_of(run_id)}
    return {"format_version": FORMAT_VERSION, **known}


def lineage_of(address: str) -> dict[str, Any]:
    """All that is known of a version, as JSON values. `not_recorded` names the rest."""
    with explained():
        version = versions.find_version(address)
        name, number, family = version.name, int(version.version), versions.versions(version.name)
        with versions.downloaded(version) as path, safe_open(path, "np") as file:
            header = json.loads(file.metadata()["aurora"])
        recorded = _recorded(version)
        held = [alias for alias, holder in versions.aliases(name).items() if holder == number]
        provenance, summary = header["provenance"], summaries.summary_of(version.tags)
        parent = _elder(provenance, "parent", "model", "start_from")
        teacher = _elder(provenance, "teacher", "train", "teacher")
    facts = {
        "name": name,
        "version": number,
        "aliases": held,
        "weights": version.tags[versions.WEIGHTS_TAG],
        **{key: header[key] for key in ("network", "options", "channels", "task")},
        "scaling": header.get("scaling"),
        "aurora_version": provenance.get("aurora_version"),
        **summary,
        "contest": version.tags.get(CONTEST_TAG),
        "settings": provenance.get("settings"),
        **sources_of(provenance),
        "parent": parent,
        "teacher": teacher,
        **{key: recorded.get(key) for key in (*_RECORDED, "workers", "threads")},
        "history": [asdict(m) for m in moves(family) if number in (m.version, m.previous)],
    }
    return facts | {"not_recorded": [key for key in _RECORDED if facts[key] is None]}


def _recorded(version: Any) -> dict[str, Any]:
    listed = versions.files_at(version.source).list_artifacts()
    if not any(file.path == versions.LINEAGE_IN_MODEL for file in listed):
        return circumstances_of(version.run_id)
    with versions.downloaded(version, versions.LINEAGE_IN_MODEL) as path:
        if (recorded := read_json(path))["format_version"] > FORMAT_VERSION:
            raise AuroraError("this version was registered by a newer release; upgrade Aurora")
    return recorded


def _elder(provenance: dict[str, Any], role: str, section: str, key: str) -> dict[str, Any] | None:
    """What the setting said, and where this registry has those very weights."""
    if not (reference := provenance.get("settings", {}).get(section, {}).get(key)):
        return None
    digest = provenance.get(role, {}).get("weights")
    found = [v for v in versions.versions() if v.tags[versions.WEIGHTS_TAG] == digest]
    address = f"models:/{found[0].name}/{found[0].version}" if found else None
    return {key: reference, "weights": digest, "address": address}
