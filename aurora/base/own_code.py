"""A class or function from the project's folder, named in the settings as `module:Name`.

Its source is read once, and is what runs from then on: here, on workers that cannot see the
project, and in the served model. So an edit in mid-run changes nothing in that run.
"""

import ast
import json
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib import import_module
from importlib.abc import ExecutionLoader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from pathlib import Path
from typing import Any, Self

from aurora.base.definitions import Codebase, Source, find_source, imports_of
from aurora.base.errors import AuroraError, suggest
from aurora.base.project import code_folders

FORMAT_VERSION = 1
_REFERENCE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")


def is_reference(name: object) -> bool:
    return isinstance(name, str) and ":" in name


@dataclass(frozen=True)
class OwnCode:
    reference: str
    #: Changes when what the definition computes does, and only then.
    digest: str
    #: Its module, and those of the project that this imports.
    sources: dict[str, Source] = field(repr=False, compare=False)
    #: Where they were read, for tracebacks and `__file__`.
    folder: str = field(default="", compare=False)

    @classmethod
    def read(cls, reference: str) -> Self:
        if not _REFERENCE.fullmatch(reference):
            raise AuroraError(
                f"write '{reference}' as module:Name, such as mine:Net for Net in mine.py"
            )
        module, name = reference.split(":")
        for folder in code_folders():
            if module in (sources := _collect(folder, module)):
                digest = Codebase(sources.get).digest(f"{module}.{name}")
                return cls(reference, digest, sources, str(folder))
        raise AuroraError(f"there is no {_file_of(module, Source(''))} in the project")

    @classmethod
    def from_json(cls, text: str) -> Self:
        content = json.loads(text)
        if content["format_version"] > FORMAT_VERSION:
            raise AuroraError("this model's code was stored by a newer release; upgrade Aurora")
        sources = {module: Source(**source) for module, source in content["sources"].items()}
        return cls(content["reference"], content["digest"], sources)

    def to_json(self) -> str:
        content = {name: value for name, value in asdict(self).items() if name != "folder"}
        return json.dumps({"format_version": FORMAT_VERSION, **content})

    @property
    def outside_imports(self) -> set[str]:
        """The top-level names of the other modules that it imports."""
        return {
            loaded.split(".")[0]
            for module, source in self.sources.items()
            for loaded, _, _ in imports_of(ast.parse(source.text), module, source)
        } - set(self.sources)

    def load(self) -> Any:
        module_name, name = self.reference.split(":")
        _importer.offer(self)
        with self.blamed():
            module = import_module(module_name)
        if not hasattr(module, name):
            defined = [n for n, value in vars(module).items() if callable(value)]
            raise AuroraError(f"{module_name} has no '{name}'; {suggest(name, defined)}")
        return getattr(module, name)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Report a failure in the block by the line of the project's code that it came from."""
        try:
            yield
        except AuroraError:
            raise
        except Exception as error:
            files = {str(Path(self.folder, _file_of(*item))) for item in self.sources.items()}
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
            place = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
            cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
            raise AuroraError(f"{self.reference} fails{place}: {cause}") from error

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Whatever follows this in a pickle may be an instance of the project's classes."""
        self.__dict__.update(state)
        _importer.offer(self)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _collect(folder: Path, first: str) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    pending = [first]
    while pending:
        module = pending.pop()
        # In a checkout, Aurora lies in the project's folder too.
        if not module or module in sources or module.split(".")[0] == "aurora":
            continue
        pending.append(module.rpartition(".")[0])
        try:
            if source := find_source(folder, module):
                sources[module] = source
                tree = ast.parse(source.text, _file_of(module, source))
                pending += [loaded for loaded, _, _ in imports_of(tree, module, source)]
        except (SyntaxError, ValueError, ImportError, OSError) as error:
            raise AuroraError(f"cannot read the module {module}: {error}") from error
    parents = {name.rsplit(".", n)[0] for name in sources for n in range(1, name.count(".") + 1)}
    return dict.fromkeys(parents, Source("", is_package=True)) | sources


def _file_of(module: str, source: Source) -> str:
    return module.replace(".", "/") + ("/__init__.py" if source.is_package else ".py")


class _Importer(MetaPathFinder, ExecutionLoader):
    """Serves the project's modules from memory, one version of each at a time."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._paths: dict[str, str] = {}

    def offer(self, code: OwnCode) -> None:
        if any(self._sources.get(name, new) != new for name, new in code.sources.items()):
            # What was made from the former version keeps working, since it holds its own globals.
            for name in self._sources:
                sys.modules.pop(name, None)
            self._sources = {}
        for name in code.sources.keys() - self._sources.keys():
            self._make_way(name)
            self._paths[name] = str(Path(code.folder, _file_of(name, code.sources[name])))
        self._sources |= code.sources
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def _make_way(self, name: str) -> None:
        location = getattr(sys.modules.get(name), "__file__", None) or ""
        installed = {"site-packages", "dist-packages"} & set(Path(location).parts)
        if installed or name in sys.stdlib_module_names:
            raise AuroraError(f"the project's module {name} has a library's name; rename it")
        sys.modules.pop(name, None)  # The user's own import of it may be of another version.

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return spec_from_loader(fullname, self) if fullname in self._sources else None

    def get_filename(self, fullname: str) -> str:
        return self._paths[fullname]

    def is_package(self, fullname: str) -> bool:
        return self._sources[fullname].is_package

    def get_source(self, fullname: str) -> str:
        return self._sources[fullname].text


_importer = _Importer()
