"""The rules that keep a project's images out of Git."""

from pathlib import Path

from aurora.base.revision import git

#: A plain `/data/` would hide the file that `dvc add data/noisy` writes, which DVC then refuses.
IMAGE_RULES = """\
# Images stay out of Git. To version them, run `dvc add data`.
/data/**
!/data/**/
!/data/**/*.dvc
!/data/**/*.py
!/data/**/.gitignore
/clean/
/denoised/
/out/
/comparison*.html
"""
_MAIN_RULE = "/data/**"


def add_image_rules(gitignore: bytes) -> bytes:
    """They go first, since a later rule wins and the user's own must keep their effect."""
    if _MAIN_RULE.encode() in gitignore.split():
        return gitignore
    return IMAGE_RULES.encode() + b"\n" + gitignore.removeprefix(b"\xef\xbb\xbf")


def count_tracked_images(project: Path) -> int:
    """Files in data/ that were added to Git before the rules applied, and so remain tracked."""
    arguments = "ls-files", "--cached", "--ignored", "--exclude-standard", "-z", "--", "data"
    return git(*arguments, root=project).stdout.count("\0")
