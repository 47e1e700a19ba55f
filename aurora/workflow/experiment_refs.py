"""Recording a run where `dvc exp show` and `dvc exp apply` find it: a commit under refs/exps."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from aurora.base.errors import AuroraError
from aurora.base.revision import git

_IDENTITY = ["-c", "user.name=aurora", "-c", "user.email=aurora@localhost"]


def head_commit(root: Path) -> str:
    return _git(root, "rev-parse", "--verify", "HEAD")


def record_experiment(root: Path, baseline: str, name: str, files: list[Path]) -> None:
    """Commit the project's tracked files, with `files` in place of its own of those names.

    Neither the workspace nor Git's index is touched.
    """
    prefix = _git(root, "rev-parse", "--show-prefix")
    with TemporaryDirectory() as folder:
        index = Path(folder, "index")
        _git(root, "read-tree", baseline, index=index)
        _git(root, "add", "--update", index=index)
        for path in files:
            entry = f"100644,{_git(root, 'hash-object', '-w', str(path))},{prefix}{path.name}"
            _git(root, "update-index", "--add", "--cacheinfo", entry, index=index)
        tree = _git(root, "write-tree", index=index)
    commit = _git(root, *_IDENTITY, "commit-tree", tree, "-p", baseline, "-m", name)
    # Named by its content, so that a run which is repeated is listed once.
    short = "-".join([*re.findall(r"[A-Za-z0-9]+", name[:80]), tree[:6]])
    _git(root, "update-ref", f"refs/exps/{baseline[:2]}/{baseline[2:]}/{short}", commit)


def _git(root: Path, *arguments: str, index: Path | None = None) -> str:
    done = git(*arguments, root=root, **({"GIT_INDEX_FILE": str(index)} if index else {}))
    if done.returncode:
        said = " ".join(done.stderr.split())
        raise AuroraError(f"experiments need a Git repository with a commit, and Git says: {said}")
    return done.stdout.rstrip("\n")
