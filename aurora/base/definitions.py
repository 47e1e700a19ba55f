"""A digest of what a Python definition computes, from its source and that of all it refers to.

Comments, docstrings, annotations, layout, unrelated definitions and the file that a definition
stands in do not count.
"""

import ast
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.util import decode_source, resolve_name
from pathlib import Path
from typing import Any

from aurora.base.files import fingerprint

_UNCOUNTED_FIELDS = {"annotation", "returns", "ctx", "kind", "type_comment"}
#: With these, code can reach any definition of its module without naming it.
_REFLECTION = {"globals", "eval", "exec"}


@dataclass(frozen=True)
class Source:
    """The text of a module."""

    text: str
    is_package: bool = False


def find_source(folder: Path, module: str) -> Source | None:
    """The module of that dotted name under `folder`."""
    stem = folder.joinpath(*module.split("."))
    for path in (stem / "__init__.py", stem.with_suffix(".py")):
        # By the listing, since some disks would take `mine.Net` for the file mine/net.py.
        if path.is_file() and path.name in os.listdir(path.parent):  # noqa: PTH208
            return Source(decode_source(path.read_bytes()), path.name == "__init__.py")
    return None


@dataclass
class _Module:
    #: The statements that give each name its value.
    definitions: dict[str, list[ast.stmt]] = field(default_factory=lambda: defaultdict(list))
    #: The full dotted name behind each imported one. "*" has the modules of star imports.
    imports: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    #: Statements that may change anything, so they count whenever the module is used.
    effects: list[ast.stmt] = field(default_factory=list)


class Codebase:
    """The modules that `find` knows. Anything else counts by its name alone."""

    def __init__(
        self,
        find: Callable[[str], Source | None],
        is_opaque: Callable[[str], bool] = lambda dotted: False,
    ) -> None:
        self._find, self._is_opaque = find, is_opaque
        self._module = cache(self._parse)

    def digest(self, *dotted_names: str) -> str:
        seen: set[str] = set()
        counted: set[str] = set()
        pending = list(dotted_names)
        while pending:
            if (dotted := pending.pop()) not in seen:
                seen.add(dotted)
                pending += self._visit(dotted, counted)
        return fingerprint(sorted(counted))

    def _visit(self, dotted: str, counted: set[str]) -> Iterator[str]:
        """Count what `dotted` names, and yield the names that this leads to."""
        if self._is_opaque(dotted):
            return
        home, attributes = dotted, list[str]()
        while home and not self._module(home):
            home, _, last = home.rpartition(".")
            attributes.insert(0, last)
        if not (module := self._module(home) if home else None):
            counted.add(dotted)
            return
        if not attributes or attributes[0] in _REFLECTION:
            yield from (f"{home}.{name}" for name in [*module.definitions, *module.imports])
            return
        name, *rest = attributes
        yield from (".".join([origin, *rest]) for origin in module.imports.get(name, []))
        starred = filter(self._module, module.imports.get("*", []))
        yield from (f"{origin}.{'.'.join(attributes)}" for origin in starred)
        for statements in filter(None, (module.definitions.get(name), module.effects)):
            counted.add(_essence_of(tuple(statements)))
            yield from (f"{home}.{used}" for each in statements for used in _names_used(each))

    def _parse(self, name: str) -> _Module | None:
        if not (source := self._find(name)):
            return None
        tree, module = ast.parse(source.text), _Module()
        for _, bound, origin in imports_of(tree, name, source):
            module.imports[bound].append(origin)
        for statement in tree.body:
            for defined in (names := _names_defined(statement)):
                module.definitions[defined].append(statement)
            if not (names or _is_inert(statement)):
                module.effects.append(statement)
        # A decorator from the codebase may file a definition in a table that other code reads.
        own = {*module.definitions} | {
            bound
            for bound, origins in module.imports.items()
            if any(self._find(origin.rpartition(".")[0] or origin) for origin in origins)
        }
        module.effects += [
            statement
            for statement in tree.body
            for decorator in getattr(statement, "decorator_list", [])
            if any(used.split(".")[0] in own for used in _names_used(decorator))
        ]
        return module


def imports_of(tree: ast.AST, module: str, source: Source) -> Iterator[tuple[str, str, str]]:
    """For each import: what it loads, the name that it binds, and what that name stands for."""
    package = module if source.is_package else module.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                origin = alias.name if alias.asname else alias.name.split(".")[0]
                yield alias.name, alias.asname or origin, origin
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            home = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                origin = home if alias.name == "*" else f"{home}.{alias.name}"
                yield origin, alias.asname or alias.name, origin


def _names_defined(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
        case ast.Assign(targets=[ast.Name(id=name)]):
            return [name]
        case ast.Assign(targets=[ast.Tuple(elts=parts)]):
            names = [part.id for part in parts if isinstance(part, ast.Name)]
            return names if len(names) == len(parts) else []
    return []


def _is_inert(statement: ast.AST) -> bool:
    match statement:
        case ast.Import() | ast.ImportFrom() | ast.Expr(value=ast.Constant()) | ast.Pass():
            return True
        case ast.If(test=test, orelse=[]):
            return ast.unparse(test) in ("__name__ == '__main__'", "TYPE_CHECKING")
    return False


@cache
def _names_used(node: ast.AST) -> frozenset[str]:
    """With their attributes, so that `helpers.blur` does not bring in all of `helpers`."""
    attributes, root = list[str](), node
    while isinstance(root, ast.Attribute):
        attributes.insert(0, root.attr)
        root = root.value
    if isinstance(root, ast.Name):
        return frozenset([".".join([root.id, *attributes])])
    return frozenset().union(*map(_names_used, ast.iter_child_nodes(node)))


@cache
def _essence_of(statements: tuple[ast.stmt, ...]) -> str:
    return repr(_essence(list(statements)))


def _essence(node: Any) -> Any:
    """Unlike `ast.dump`, the same in every version of Python."""
    if isinstance(node, list):
        return [_essence(item) for item in node if not _is_inert(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = {n: _essence(v) for n, v in ast.iter_fields(node) if n not in _UNCOUNTED_FIELDS}
    return type(node).__name__, {n: v for n, v in fields.items() if v is not None and v != []}
