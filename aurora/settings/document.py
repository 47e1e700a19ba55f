"""From the text of `params.yaml` to plain values, as its writer meant them."""

import json
import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from aurora.base.errors import AuroraError
from aurora.noise import NOISES, Noise

MAX_BYTES = 200_000
#: Counted with every alias written out.
MAX_VALUES = 50_000
MAX_DEPTH = 20
MAX_DIGITS = 40

_TAG = "tag:yaml.org,2002:"


def read_document(data: bytes, schema: type) -> Any:
    """Where YAML would guess, `schema` decides: a folder called 2024 is text, not a number."""
    if len(data) > MAX_BYTES:
        raise AuroraError(f"has more than {MAX_BYTES:,} bytes, which no settings need")
    yaml = YAML(typ="safe", pure=True)  # DVC's parser: PyYAML would read 1e-3 as text.
    yaml.max_depth = MAX_DEPTH
    try:
        if not (root := yaml.compose(data)):
            return None
        for count, (node, expected, key) in enumerate(_walk(root, schema, ()), 1):
            if count > MAX_VALUES or len(key) > MAX_DEPTH:
                raise AuroraError(f"{key[0]}: its aliases expand to too many values")
            if isinstance(node, ScalarNode) and not node.style:
                _settle(node, _alternatives(expected), ".".join(filter(None, key)))
        return yaml.constructor.construct_document(root)
    except MaxDepthExceededError:
        raise AuroraError(f"is nested more than {MAX_DEPTH} levels deep") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise AuroraError(f"is not valid YAML: {' '.join(str(error).split())[:300]}") from None


def settings_text(path: Path) -> str:
    """In UTF-8 or, as some editors save it, UTF-16: the encodings that YAML and JSON share."""
    return (data := path.read_bytes()).decode(json.detect_encoding(data))


def _walk(
    node: Node, expected: Any, key: tuple[str, ...]
) -> Iterator[tuple[Node, Any, tuple[str, ...]]]:
    """Every node, with the type that the schema expects of it and the keys that lead to it."""
    yield node, expected, key
    if isinstance(node, SequenceNode):
        lists = [kind for kind in _alternatives(expected) if get_origin(kind) in (list, tuple)]
        for item in node.value:
            yield from _walk(item, get_args(lists[0])[0] if lists else Any, (*key, ""))
    elif isinstance(node, MappingNode):
        fields, others = _fields_of(node, _alternatives(expected)[0])
        for name, value in node.value:
            if name.tag == f"{_TAG}merge":
                yield from _walk(value, expected, (*key, ""))
                continue
            word = name.value if isinstance(name, ScalarNode) else "?"
            yield from _walk(name, str, (*key, word))
            yield from _walk(value, fields.get(word, others), (*key, word))


def _fields_of(node: MappingNode, kind: Any) -> tuple[dict[str, Any], Any]:
    """The type of each known key, and that of any other."""
    if kind is Noise:
        named = [value.value for name, value in node.value if name.value == "kind"]
        kind = next((noise for name, noise in NOISES.items() if name in named), None)
    if is_dataclass(kind):
        return get_type_hints(kind), Any
    return {}, get_args(kind)[1] if get_origin(kind) is dict else Any


def _alternatives(expected: Any) -> tuple[Any, ...]:
    return get_args(expected) if get_origin(expected) in (Union, UnionType) else (expected,)


def _settle(node: ScalarNode, expected: tuple[Any, ...], key: str) -> None:
    text, tag = node.value, str(node.tag).removeprefix(_TAG)
    literals = [type(v) for kind in expected if get_origin(kind) is Literal for v in get_args(kind)]
    kinds = {*expected, *literals}
    if NoneType in kinds and text.lower() == "none":
        raise AuroraError(f"{key}: write null for no value, or '{text}' in quotes for that word")
    if tag == "timestamp" or (str in expected and tag in ("int", "float")):
        node.tag = f"{_TAG}str"
    elif tag == "bool" and kinds & {int, float}:
        raise AuroraError(f"{key}: must be a number, not {text}")
    elif tag in ("int", "float") and len(text) > MAX_DIGITS:
        raise AuroraError(f"{key}: a number has at most {MAX_DIGITS} digits, not {len(text):,}")
    elif int in kinds and re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", text):
        raise AuroraError(f"{key}: write {text} without a point, as in {text.replace('.', '')}")
