"""Bringing a project's own copies of the pipeline's files up to the installed release."""

import hashlib
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from aurora.base.errors import AuroraError
from aurora.base.files import fingerprint, read_json, whole_file
from aurora.base.project import CODE, NOISE_FILES
from aurora.workflow.gitignore import add_image_rules
from aurora.workflow.scaffold import back_up, pipeline_files

#: The fingerprints of each file as earlier releases wrote it. Any other content is the user's.
_EARLIER_FILES = Path(__file__).with_name("earlier_files.json")
#: The stages that take long, and that an upgrade must therefore not make DVC run again.
_COSTLY_STAGES = "tune", "train"


@dataclass
class Upgrade:
    replaced: list[str] = field(default_factory=list)
    #: Where the former content of each file that the user had edited is.
    backups: dict[str, Path] = field(default_factory=dict)
    has_new_ignore_rules: bool = False


def upgrade_project(project: Path) -> Upgrade:
    """Safe to repeat. Settings, stored runs and the registry need no change."""
    files, earlier, upgrade = pipeline_files(), read_json(_EARLIER_FILES), Upgrade()
    stages = _load(files["dvc.yaml"], "dvc.yaml")["stages"]
    found = {name: _text_of(project / name) for name in files}
    files["dvc.yaml"] = _with_own_stages(files["dvc.yaml"], found["dvc.yaml"])
    upgrade.replaced = [name for name, text in files.items() if found[name] != text]

    if lock := _text_of(project / "dvc.lock"):
        content = _load(lock, "dvc.lock")
        if _carry_over(content, stages, files, upgrade.replaced):
            _write(project / "dvc.lock", _dump(content))
    for name in upgrade.replaced:
        if found[name] and fingerprint(found[name]) not in earlier.get(name, []):
            upgrade.backups[name] = back_up(project, name)
        _write(project / name, files[name])
    upgrade.has_new_ignore_rules = _update_gitignore(project / ".gitignore")
    return upgrade


def require_current_stages(purpose: str) -> None:
    """Refuse early what an earlier release's stage files would fail at after the training."""
    for name in ("pipelines/train.py", "pipelines/evaluate.py"):
        if fingerprint(_text_of(Path(name))) in read_json(_EARLIER_FILES)[name]:
            raise AuroraError(f"{name} is too old for {purpose}; run `aurora upgrade`")


def _update_gitignore(path: Path) -> bool:
    current = path.read_bytes() if path.is_file() else b""
    if (updated := add_image_rules(current)) != current:
        with whole_file(path) as partial:
            partial.write_bytes(updated)
    return updated != current


def _with_own_stages(template: str, current: str) -> str:
    """The new `dvc.yaml`, with the stages and sections that the user added to theirs."""
    new, old = _load(template, "dvc.yaml"), _load(current, "dvc.yaml")
    stages = {name: v for name, v in old.get("stages", {}).items() if name not in new["stages"]}
    sections = {name: value for name, value in old.items() if name not in new}
    new["stages"].update(stages)
    new.update(sections)
    return _dump(new) if stages or sections else template


def _carry_over(lock: Any, stages: Any, files: dict[str, str], replaced: list[str]) -> bool:
    """Record the costly stages as done by the new files, which compute what the old ones did.

    Their settings and data stay as recorded, so DVC still reruns one that was out of date. Without
    this, a clone that has the outputs but not the checkpoints would train again.
    """
    changed = False
    for stage in _COSTLY_STAGES:
        locked = lock.get("stages", {}).get(stage, {})
        known = {dependency["path"]: dependency for dependency in locked.get("deps", [])}
        script, code = f"pipelines/{stage}.py", (CODE / f"{stage}.json").as_posix()
        if known and (script in replaced or code not in known):
            # What `fetch` writes for a project with no code or kernels of its own.
            absent = {code: "{}\n", NOISE_FILES.as_posix(): "[]\n"}
            known = {path: _locked(path, text) for path, text in absent.items()} | known
            known[script] = _locked(script, files[script])
            locked["deps"] = [known[p] for p in sorted(stages[stage]["deps"]) if p in known]
            changed = True
    return changed


def _locked(path: str, text: str) -> dict[str, Any]:
    digest = hashlib.md5(data := text.encode(), usedforsecurity=False).hexdigest()
    return {"path": path, "hash": "md5", "md5": digest, "size": len(data)}


def _text_of(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""


def _load(text: str, name: str) -> Any:
    try:
        return YAML().load(text) or {}
    except YAMLError as error:
        raise AuroraError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None


def _dump(content: Any) -> str:
    yaml, text = YAML(), StringIO()
    yaml.indent(sequence=4, offset=2)
    yaml.width = 200
    yaml.dump(content, text)
    return text.getvalue()


def _write(path: Path, text: str) -> None:
    with whole_file(path) as partial:
        partial.write_bytes(text.encode())
