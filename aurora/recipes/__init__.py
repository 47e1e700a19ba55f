"""Recipes: small overlays on `defaults.yaml`, which holds and explains every setting.

The repository's own `params.yaml` is what `aurora recipe quick` writes; it is never edited by hand.
"""

from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from aurora.base.errors import AuroraError, suggest
from aurora.base.yaml_text import settings_yaml

DEFAULT_RECIPE = "quick"
_FOLDER = Path(__file__).parent
_DEFAULTS = _FOLDER / "defaults.yaml"
#: Mappings whose keys are the user's to choose. An overlay replaces these whole.
_OPEN_MAPPINGS = {"mix", "folders", "options", "noise"}


def recipes() -> dict[str, str]:
    """Each recipe's name, with the first line of its file."""
    paths = sorted(set(_FOLDER.glob("*.yaml")) - {_DEFAULTS})
    return {path.stem: path.read_text("utf-8").splitlines()[0].lstrip("# ") for path in paths}


def render_recipe(name: str, *overlays: dict[str, Any]) -> str:
    """The text of a complete, commented `params.yaml`."""
    if name not in recipes():
        raise AuroraError(f"there is no recipe '{name}'; {suggest(name, recipes())}")
    settings = YAML().load(_DEFAULTS)
    for overlay in (*_overlays_of(name), *overlays):
        _merge(settings, overlay)
    return settings_yaml(settings)


def _overlays_of(name: str) -> list[dict[str, Any]]:
    """Those of the recipe that it `extends`, if any, and then its own."""
    own = YAML().load(_FOLDER / f"{name}.yaml") or {}
    return [*_overlays_of(own.pop("extends")), own] if "extends" in own else [own]


def _merge(settings: MutableMapping[str, Any], overlay: dict[str, Any]) -> None:
    for key, value in overlay.items():
        if key == "amend_mix":
            _amend(settings["mix"], value)
        elif isinstance(value, dict) and key in settings and key not in _OPEN_MAPPINGS:
            _merge(settings[key], value)
        else:
            settings[key] = value


def _amend(mix: MutableMapping[str, Any], changes: dict[str, Any]) -> None:
    """Add ingredients, change some of their settings, or remove those that are null."""
    _merge(mix, changes)
    for name in [name for name, part in mix.items() if part is None]:
        del mix[name]
