"""Checking values against a dataclass, with one line for each mistake."""

from collections.abc import Mapping
from dataclasses import fields
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from aurora.base.errors import AuroraError, suggest

Checked = TypeVar("Checked")

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)


def checked(kind: type[Checked], content: Any, key: str = "") -> Checked:
    """An instance of the dataclass `kind`. `key` is where `content` stands in the settings."""
    try:
        return _adapter(kind).validate_python(content)
    except ValidationError as error:
        problems = _explain(kind, error.errors(), content)
        lines = (f"{'.'.join(filter(None, [key, at]))}: {text}" for at, text in problems.items())
        raise AuroraError("\n  ".join(lines)) from None


def _adapter(kind: Any) -> TypeAdapter[Any]:
    # As a union, since pydantic takes no config for a dataclass by itself.
    return TypeAdapter(kind | None, config=_CONFIG)


def _explain(kind: type, errors: list[Any], content: Any) -> dict[str, str]:
    missing = {error["loc"] for error in errors if error["type"] == "missing"}
    problems: dict[str, str] = {}
    expectations: dict[str, str] = {}
    for error in sorted(errors, key=lambda error: error["type"] == "missing"):
        key, (*parent, last) = _dotted(error["loc"], content), error["loc"] or ("",)
        if error["type"] == "unexpected_keyword_argument":
            absent = {place[-1]: place for place in missing if list(place[:-1]) == parent}
            advice = suggest(str(last), known) if (known := _keys_of(kind, parent)) else "remove it"
            # A misspelt key is also a missing one; say it once.
            missing -= {place for name, place in absent.items() if f"'{name}'" in advice}
            problems[key] = f"no such setting; {advice}"
        elif error["type"] == "missing" and isinstance(last, str):
            if error["loc"] in missing:
                problems[f"{key}.{last}".lstrip(".")] = "is missing; add it"
        elif error["type"] == "value_error":
            problems[key] = str(error["ctx"]["error"])
        else:
            expected = error["msg"].replace("Input should", "must").split(", unable")[0]
            first = expectations.setdefault(key, expected)
            if first != expected and error["type"] == "literal_error":  # a number, or `auto`
                problems.pop(key)
                expected = f"{first} or {error['ctx']['expected']}"
            problems.setdefault(key, f"{expected}, not {error['input']!r:.80}")
    return problems


def _dotted(location: tuple[str | int, ...], content: Any) -> str:
    """The path as the user wrote it, without the names that pydantic gives a union's members."""
    keys = []
    for key in location:
        if isinstance(content, Mapping) and key in content:
            keys.append(str(key))
            content = content[key]
    return ".".join(keys)


def _keys_of(kind: Any, location: list[Any]) -> list[str]:
    """The keys that belong in the mapping at `location`."""
    for key in location:
        kind = get_args(kind)[1] if get_origin(kind) is dict else get_type_hints(kind)[key]
        kind = get_args(kind)[0] if get_origin(kind) is UnionType else kind
    return [field.name for field in fields(kind) if field.init]
