"""A `params.yaml` that trains a registered version again."""

from typing import Any

from ruamel.yaml import YAML

from aurora.base.errors import AuroraError
from aurora.base.yaml_text import settings_yaml
from aurora.recipes import DEFAULT_RECIPE, render_recipe

#: Recorded with a noise to tell its files apart, but not settings.
_DERIVED = "digest", "files"


def params_for(lineage: dict[str, Any]) -> str:
    """With the search's winner in place of the search, and what could move since then pinned."""
    if not (trained := lineage["settings"]):
        raise AuroraError("this version was imported, so no settings train it")
    content = YAML().load(lineage["params"] or render_recipe(DEFAULT_RECIPE))
    for section in ("model", "optimizer", "train"):
        content[section].update(_changes(content[section], trained[section]))
    content["optimizer"]["basis"] = trained["optimizer"].get("basis", "taps")
    content["tune"]["enabled"] = False
    if (parent := lineage["parent"]) and parent["address"]:
        content["model"]["start_from"] = parent["address"]
    if (teacher := lineage["teacher"]) and teacher["address"]:
        content["train"]["teacher"] = teacher["address"]
    # Batch norm and the order of patches depend on the workers, and rounding on the threads.
    content["compute"].update({key: lineage[key] for key in ("workers", "threads") if lineage[key]})

    notes = [f"Trains {lineage['name']} version {lineage['version']} again, from the same images."]
    if not lineage["params"]:
        content["mix"] = {name: _as_setting(part) for name, part in trained["mix"].items()}
        content["fetch"]["datasets"] = sorted({part["source"] for part in trained["mix"].values()})
        notes.append("Its release did not record fetch, prepare or compute; fill those in first.")
    return "".join(f"# {note}\n" for note in notes) + settings_yaml(content)


def _changes(written: dict[str, Any], trained: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in trained.items() if written.get(key) != value}


def _as_setting(part: dict[str, Any]) -> dict[str, Any]:
    noise = part["noise"] and {k: v for k, v in part["noise"].items() if k not in _DERIVED}
    return part | {"noise": noise}
