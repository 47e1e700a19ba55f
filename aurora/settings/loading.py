"""From YAML to checked settings."""

from collections.abc import Mapping
from inspect import signature
from pathlib import Path
from typing import Any

from aurora.base.errors import AuroraError, suggest
from aurora.base.own_code import OwnCode, is_reference
from aurora.base.project import project_root
from aurora.noise import NOISES, Noise
from aurora.noise.own import OwnNoise, noise_class
from aurora.settings.document import MAX_BYTES, read_document
from aurora.settings.mistakes import checked
from aurora.settings.schema import FORMAT_VERSION, Settings


def load_settings(path: Path = Path("params.yaml")) -> Settings:
    try:
        with path.open("rb") as file:
            return parse_settings(read_document(file.read(MAX_BYTES + 1), Settings))
    except FileNotFoundError:
        raise AuroraError(f"there is no {path}; make a project with `aurora init DIR`") from None
    except AuroraError as error:
        raise AuroraError(f"{path}: {error}") from None


def parse_settings(content: Any) -> Settings:
    if not isinstance(content, Mapping):
        raise AuroraError("holds no settings; restore them with `aurora recipe quick`")
    # First, since another format's keys would all be reported as mistakes.
    if (version := content.get("format", FORMAT_VERSION)) not in (FORMAT_VERSION, "1"):
        raise AuroraError(
            f"format: this release reads {FORMAT_VERSION}, not {version!s:.40}; upgrade Aurora"
        )
    content = dict(content)
    if isinstance(mix := content.get("mix"), Mapping):
        content["mix"] = {name: _with_noise(part, f"mix.{name}") for name, part in mix.items()}
    if "evaluate" in content:
        content["evaluate"] = _with_noise(content["evaluate"], "evaluate")
    return checked(Settings, content)


def _with_noise(section: Any, key: str) -> Any:
    """`section` with its noise built, since the `kind` decides which other keys there are."""
    if not isinstance(section, Mapping) or section.get("noise") is None:
        return section
    return {**section, "noise": _noise(section["noise"], f"{key}.noise")}


def _noise(content: Any, key: str) -> Noise:
    if not isinstance(content, Mapping):
        raise AuroraError(f"{key}: must be like {{kind: gaussian, sigma: 25}}, not {content!r:.40}")
    options = dict(content)
    if (kind := options.pop("kind", None)) is None:
        raise AuroraError(f"{key}.kind: is missing; add it")
    if is_reference(kind):
        return _own_noise(kind, options, key)
    if str(kind) not in NOISES:
        raise AuroraError(f"{key}.kind: there is no '{kind}'; {suggest(str(kind), NOISES)}")
    if "folder" in signature(NOISES[kind]).parameters:
        options["folder"] = project_root()
    return checked(NOISES[kind], options, key)


def _own_noise(reference: str, options: dict[str, Any], key: str) -> Noise:
    try:
        code = OwnCode.read(reference)
        kind = noise_class(code)
    except AuroraError as error:
        raise AuroraError(f"{key}.kind: {error}") from None
    with code.blamed():
        has_fields = "__dataclass_fields__" in vars(kind)
        noise = checked(kind, options, key) if has_fields else kind(**options)
    return OwnNoise(code=code, options=options, noise=noise)
