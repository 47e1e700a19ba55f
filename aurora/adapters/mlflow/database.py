"""The project's own store as SQLite sees it. Nothing here imports MLflow, which takes seconds."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

from aurora.adapters.mlflow.integrity import WEIGHTS_TAG, StoredVersion
from aurora.base.errors import AuroraError, naming_full_disk
from aurora.base.project import state_folder

_ARTIFACT_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
_BUSY_SECONDS = 60


class DamagedDatabaseError(AuroraError):
    def __init__(self, database: Path, sign: str) -> None:
        super().__init__(
            f"{database} is damaged ({sign}); bring back a backup with `aurora recover`, "
            "or move the file away to start an empty registry"
        )
        self.sign = sign


def artifact_folder() -> Path:
    return state_folder() / "artifacts"


def exclusive() -> FileLock:
    """Held while the database is made, checked or replaced: two experiments may both be first."""
    return FileLock(state_folder() / "mlflow.lock")


def require_sound(database: Path) -> None:
    """Read every page, since MLflow would find damage only when it needs that part."""
    if not database.exists():
        return
    if not database.stat().st_size and artifact_folder().is_dir():
        # SQLite would take it for a new one, and the models would be gone without a word.
        raise DamagedDatabaseError(database, "it is empty")
    with _opened(database) as connection:
        (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise DamagedDatabaseError(database, verdict.splitlines()[-1])


def copy_database(database: Path, copy: Path) -> None:
    """The copy is of one moment, whatever is being written meanwhile."""
    with _opened(database) as connection, closing(sqlite3.connect(copy)) as target:
        connection.backup(target)


def is_used(database: Path) -> bool:
    with _opened(database) as connection:
        return any(
            connection.execute(f"SELECT 1 FROM {table}").fetchone()
            for table in {"runs", "registered_models"} & _tables(connection)
        )


def list_versions(database: Path) -> list[StoredVersion]:
    with _opened(database) as connection:
        rows = connection.execute(
            "SELECT v.name, v.version, v.source, t.value FROM model_versions v "
            "LEFT JOIN model_version_tags t "
            "ON t.name = v.name AND t.version = v.version AND t.key = ? "
            "WHERE v.current_stage IS NOT 'Deleted_Internal' ORDER BY v.name, v.version",
            [WEIGHTS_TAG],
        ).fetchall()
    return [
        StoredVersion(f"{name} {number}", _within_artifacts(source), digest or None)
        for name, number, source, digest in rows
    ]


def follow_move(database: Path) -> None:
    """MLflow stores absolute paths; point them here if the project was moved or copied."""
    root = artifact_folder().as_uri()
    with _opened(database) as connection:
        old_roots = connection.execute(
            "SELECT DISTINCT artifact_location FROM experiments "
            "WHERE artifact_location LIKE 'file:%/.aurora/artifacts' AND artifact_location != ?",
            [root],
        ).fetchall()
        for (old_root,) in old_roots:
            for table, column in _ARTIFACT_COLUMNS:
                update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                connection.execute(update, [old_root, root])


def adopt(database: Path) -> None:
    """Make a database from elsewhere this project's. It cannot send later files anywhere else."""
    tables = {table for table, _ in _ARTIFACT_COLUMNS}
    with _opened(database) as connection:
        triggers = connection.execute("SELECT tbl_name FROM sqlite_master WHERE type = 'trigger'")
        if tables - _tables(connection) or tables & {name.lower() for (name,) in triggers}:
            raise DamagedDatabaseError(database, "its tables are not MLflow's")
    follow_move(database)
    root = artifact_folder().as_uri()
    with _opened(database) as connection:
        connection.create_function("is_here", 1, lambda uri: bool(_within_artifacts(uri)))
        connection.execute("UPDATE experiments SET artifact_location = ?", [root])
        connection.execute(
            "UPDATE runs SET artifact_uri = ? || '/' || hex(randomblob(16)) || '/artifacts' "
            "WHERE NOT is_here(artifact_uri) "
            "AND run_uuid IN (SELECT run_uuid FROM tags WHERE key LIKE 'aurora.%')",
            [root],
        )


def _within_artifacts(uri: object) -> Path | None:
    head, found, rest = str(uri).partition(f"{artifact_folder().as_uri()}/")
    path = Path(unquote(rest))
    is_inside = found and not head and not path.is_absolute() and ".." not in str(path)
    return path if is_inside else None


def _tables(connection: sqlite3.Connection) -> set[str]:
    rows = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name for (name,) in rows}


@contextmanager
def _opened(database: Path) -> Iterator[sqlite3.Connection]:
    try:
        with (
            naming_full_disk(database),
            closing(sqlite3.connect(database, timeout=_BUSY_SECONDS)) as connection,
            connection,
        ):
            yield connection
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        # The others are faults of the surroundings, such as a lock or a missing permission.
        signs = ("malformed", "not a database", "no such", "decode", "unsupported file format")
        if any(sign in str(error) for sign in signs):
            raise DamagedDatabaseError(database, " ".join(str(error).split())[:80]) from error
        raise AuroraError(f"{database} cannot be used: {error}") from error
