"""Restricting derived files to the users who can read their sources."""

import logging
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger(__name__)

_WORLD_READABLE = stat.S_IRGRP | stat.S_IROTH

#: A group ID and a POSIX ACL, which together decide whom a mode's group bits apply to.
_GroupClass = tuple[int, bytes]


def restrict_permissions(paths: Iterable[Path], sources: Iterable[Path]) -> None:
    """Deny access to `paths` to each class of users that cannot read all of `sources`.

    Permissions are only removed, so the umask still applies. The owner's are unchanged.
    """
    # One entry for each kind of source that is not world-readable. None means the owner alone.
    reader_groups: set[_GroupClass | None] = set()
    for source in sources:
        if (mode := source.stat().st_mode) & _WORLD_READABLE != _WORLD_READABLE:
            reader_groups.add(_get_group_class(source) if mode & stat.S_IRGRP else None)
    if not reader_groups:
        return
    group = reader_groups.pop() if len(reader_groups) == 1 else None
    for path in paths:
        denied = stat.S_IRWXO if group and _join_group(path, group) else stat.S_IRWXO | stat.S_IRWXG
        if (mode := stat.S_IMODE(path.stat().st_mode)) & denied:
            try:
                path.chmod(mode & ~denied)
            except OSError as error:  # FAT and some network file systems have no modes.
                logger.warning("Cannot restrict the permissions of %s: %s", path, error.strerror)


def _join_group(path: Path, group: _GroupClass) -> bool:
    """Try to give `path` the group ID. Return whether its group bits now apply to `group`."""
    if path.stat().st_gid != group[0]:
        with suppress(OSError):  # The user is not a member.
            os.chown(path, -1, group[0])
    return _get_group_class(path) == group


def _get_group_class(path: Path) -> _GroupClass:
    acl = b""
    with suppress(AttributeError, OSError):  # The platform or the file has no ACL.
        acl = os.getxattr(path, "system.posix_acl_access")
    return path.stat().st_gid, acl
