"""`aurora backup` and `aurora recover`, on real registries."""

import json
import shutil
import sqlite3
import stat
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import torch
from registries import add_champion, as_a_new_process, champion, enter_project
from typer.testing import CliRunner

from aurora.adapters.mlflow import connection
from aurora.adapters.mlflow.tracking import TrackedRun
from aurora.base.errors import AuroraError
from aurora.cli import app
from aurora.networks import build_network
from aurora.networks.weights import load_model, weights_digest
from aurora.workflow.references import resolve

MANIFEST = "aurora-backup.json"
STORED_WEIGHTS = sorted(Path(__file__).with_name("stored").glob("*.safetensors"))


def aurora(*arguments):
    try:
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output
    finally:
        as_a_new_process()


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in found}


@pytest.fixture
def project(tmp_path, monkeypatch):
    return enter_project(tmp_path / "project", monkeypatch)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A backup from a project that is gone, and its champion's digest."""
    folder = tmp_path_factory.mktemp("saved")
    with pytest.MonkeyPatch.context() as monkeypatch:
        enter_project(folder / "gone", monkeypatch)
        digest = add_champion(1)
        aurora("backup", folder / "backup.zip")
    shutil.rmtree(folder / "gone")
    return folder / "backup.zip", digest


def test_everything_comes_back_after_git_clean(project):
    add_champion(1)
    aurora("backup")
    digest = add_champion(2)
    (project / ".aurora/code/abc").mkdir(parents=True)
    (project / ".aurora/code/abc/mine.py").write_text("width = 8")
    before = files(project / ".aurora")
    assert "Backed up 2 versions" in aurora("backup")
    subprocess.run(["git", "clean", "-fdxq"], check=True)
    assert not (project / "mlflow.db").exists()
    assert "Recovered 2 versions" in aurora("recover")
    assert (champion(), files(project / ".aurora")) == (digest, before)


def test_a_backup_serves_another_project_at_another_path(saved, tmp_path, monkeypatch):
    enter_project(tmp_path / "new %20 place?", monkeypatch, database=False)
    aurora("recover", saved[0])
    assert champion() == saved[1]
    assert add_champion(2) == champion()


def test_a_backup_is_of_one_moment(project):
    digest = add_champion(1)
    with closing(sqlite3.connect("mlflow.db")) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        with writer:  # Committed, yet not in the database's own file.
            writer.execute("UPDATE runs SET name = 'committed'")
        writer.execute("DELETE FROM registered_model_aliases")  # Never committed.
        aurora("backup")
    aurora("recover", "--replace")
    assert (champion(), TrackedRun("train", "run-1", {}, {}).run.info.run_name) == (
        digest,
        "committed",
    )


def test_a_registry_in_use_gives_way_only_on_request_and_is_kept(project, saved):
    own = add_champion(2)
    before = files(project)
    with pytest.raises(AuroraError, match="--replace"):
        aurora("recover", saved[0])
    assert files(project) == before
    aurora("recover", saved[0], "--replace")
    assert champion() == saved[1]
    [former] = project.glob(".aurora/set-aside/*/mlflow.db")
    former.replace("mlflow.db")
    as_a_new_process()
    assert champion() == own


def test_a_damaged_database_is_set_aside_and_never_backed_up(project, saved):
    Path("mlflow.db").write_bytes(b"damaged" * 100)
    with pytest.raises(AuroraError, match="is damaged"):
        aurora("backup")
    assert "set-aside" in aurora("recover", saved[0])
    assert champion() == saved[1]
    assert b"damaged" * 100 in files(project / ".aurora/set-aside").values()


def test_lost_files_are_named_and_come_back_without_undoing_later_versions(project):
    add_champion(1)
    aurora("backup", "../first.zip")
    shutil.rmtree(".aurora/artifacts")
    later = add_champion(2)
    with pytest.raises(AuroraError, match=r":\n  auroranet 1: its files are missing$"):
        aurora("backup")
    assert "Kept the registry, and recovered 1 lost file" in aurora("recover", "../first.zip")
    assert champion() == later
    assert "Backed up 2 versions" in aurora("backup")


def flip_bit(path, offset=-1):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def get_version_file(number, name="data/model.safetensors"):
    source = connection.client().get_model_version("auroranet", number).source
    return Path(source.removeprefix("file://"), name)


def load_digest(number):
    return weights_digest(resolve(f"models:/auroranet/{number}")[0].network)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-100])


def test_each_version_comes_from_its_newest_sound_copy(project, tmp_path, monkeypatch):
    def load_digests():
        return [load_digest(number) for number in (1, 2, 3, 4)]

    digests, backups = [add_champion(1), add_champion(2)], tmp_path / "backups"
    get_version_file(1, "MLmodel").write_text("flavors: {}")
    aurora("backup", backups)
    digests.append(add_champion(3))
    get_version_file(1).unlink()
    truncate_file(get_version_file(2))
    with pytest.raises(
        AuroraError, match=r"1: \S+ is missing\n.*2: \S+ does not match its digest$"
    ):
        aurora("backup", backups)
    digests.append(add_champion(4))
    flip_bit(get_version_file(3))
    with pytest.raises(AuroraError, match=r"3: data/model.safetensors does not match its digest$"):
        aurora("backup", backups)
    oldest, middle, newest = sorted(backups.iterdir())

    assert "Kept the registry, and recovered 3 lost files" in aurora("recover", backups)
    assert load_digests() == digests

    enter_project(tmp_path / "elsewhere", monkeypatch, database=False)
    output = aurora("recover", backups)
    for number, archive in [(1, oldest), (2, oldest), (3, middle)]:
        assert f"Took auroranet {number} from {archive}" in output
    aurora("recover", newest, "--replace")  # Its damaged copies must not displace the sound ones.
    assert load_digests() == digests

    enter_project(tmp_path / "without-older", monkeypatch, database=False)
    with pytest.raises(AuroraError, match=r"incomplete.*:(\n  auroranet [123]: .*){3}$"):
        aurora("recover", newest)
    assert champion() == digests[3]


def test_every_file_of_a_registered_model_is_verified(project):
    torch.save(build_network("dncnn", 3).state_dict(), "a.pth")
    aurora("import", "a.pth", "--network", "dncnn", "-o", "a.safetensors", "--name", "auroranet")
    get_version_file(1, "lineage.json").write_text("{}")
    assert "Backed up 1 version" in aurora("backup")
    weights = get_version_file(1)
    for name, offset in [
        ("MLmodel", -2),
        ("code/aurora/inference/denoiser.py", 5),
        ("lineage.json", 0),
        ("data/model.safetensors", weights.read_bytes().index(b"denoise")),  # In its description.
    ]:
        original = get_version_file(1, name).read_bytes()
        flip_bit(get_version_file(1, name), offset)
        with pytest.raises(AuroraError, match=f"auroranet 1: {name} "):
            aurora("backup")
        aurora("recover")
        assert get_version_file(1, name).read_bytes() == original


@pytest.mark.parametrize("path", STORED_WEIGHTS, ids=lambda path: path.stem)
def test_the_digest_of_a_weights_file_is_that_of_its_network(path):
    from aurora.adapters.mlflow.integrity import hash_tensors

    assert hash_tensors(path) == weights_digest(load_model(path).network)


def test_damaged_weights_are_neither_loaded_nor_published(project, tmp_path):
    add_champion(1)
    connection.client().set_registered_model_tag("auroranet", "aurora.purpose", "any")
    flip_bit(get_version_file(1))
    for arguments in (
        ["export", "-m", "1"],
        ["publish", "1", "--to", f"sqlite:///{tmp_path}/team.db"],
    ):
        with pytest.raises(AuroraError, match="weights of auroranet version 1 are damaged"):
            aurora(*arguments)


def test_overwrite_keeps_an_archive_that_has_the_only_sound_copy(project):
    digest = add_champion(1)
    aurora("backup", "../nightly.zip")
    flip_bit(get_version_file(1))
    with pytest.raises(AuroraError, match="was not replaced"):
        aurora("backup", "../nightly.zip", "--overwrite")
    aurora("recover", "../nightly.zip")
    assert champion() == digest


def test_older_archives_replace_what_is_corrupt_in_newer_ones(project, tmp_path, monkeypatch):
    digest = add_champion(1)
    Path(".aurora/artifacts/report.html").write_text("the report")
    for _ in range(3):
        aurora("backup", backups := tmp_path / "backups")
    _, corrupt, truncated = sorted(backups.iterdir())
    truncate_file(truncated)
    for content in (get_version_file(1).read_bytes(), b"the report"):
        flip_bit(corrupt, corrupt.read_bytes().index(content))
    enter_project(tmp_path / "elsewhere", monkeypatch, database=False)
    with pytest.raises(AuroraError, match=rf"incomplete:\n  {truncated} is not a whole [^\n]+$"):
        aurora("recover", backups)
    assert champion() == digest
    assert Path(".aurora/artifacts/report.html").read_text() == "the report"


def test_a_private_registry_stays_private_through_a_backup(project, tmp_path, monkeypatch):
    add_champion(1)
    Path(".aurora").chmod(0o700)
    aurora("backup", archive := tmp_path / "a.zip")
    enter_project(tmp_path / "elsewhere", monkeypatch, database=False)
    aurora("recover", archive)
    paths = archive, Path(".aurora"), Path("mlflow.db")
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o600, 0o700, 0o600]


def test_what_cannot_be_backed_up_is_explained(project, monkeypatch):
    with pytest.raises(AuroraError, match="nothing to back up"):
        aurora("backup")
    with pytest.raises(AuroraError, match="there is no backup in"):
        aurora("recover")
    add_champion(1)
    assert "`git clean` would delete it" in aurora("backup", "a.zip")
    for arguments, cause in [
        (["a.zip"], "add --overwrite"),
        (["params.yaml", "--overwrite"], "is not a .zip"),
        ([".aurora/artifacts/a.zip"], "among the files that it protects"),
        (["params.yaml/a.zip"], "params.yaml: "),
    ]:
        with pytest.raises(AuroraError, match=cause):
            aurora("backup", *arguments)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    assert "Backed up 1 version" in aurora("backup")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other.db")
    with pytest.raises(AuroraError, match="names another store"):
        aurora("backup")


def altered(saved, path, members=(), compression=zipfile.ZIP_STORED, **manifest):
    with zipfile.ZipFile(saved[0]) as archive:
        content = {name: archive.read(name) for name in archive.namelist()} | dict(members)
    listed = json.loads(content.pop(MANIFEST)) | {"files": list(content)} | manifest
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in {MANIFEST: json.dumps(listed), **content}.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"members": {"artifacts/../../../params.yaml": ""}}, "no part of a registry"),
        ({"members": {"artifacts//a": ""}}, "no part of a registry"),
        ({"members": {".git/config": ""}}, "no part of a registry"),
        ({"members": {"code/a": "", "code/a/b": ""}}, "cannot unpack"),
        ({"members": {"mlflow.db": "text" * 100}}, "the database in it is damaged"),
        ({"members": {"mlflow.db": ""}}, "the database in it is damaged"),
        ({"members": {"code/a": bytes(10**7)}, "compression": zipfile.ZIP_DEFLATED}, "compressed"),
        ({"files": ["mlflow.db", "artifacts/lost"]}, "not those that it lists"),
        ({"files": 1}, "not a whole Aurora backup"),
        ({"format_version": 2}, "upgrade Aurora"),
    ],
)
def test_an_unsound_archive_changes_nothing(project, saved, tmp_path, change, cause):
    archive = altered(saved, tmp_path / "altered.zip", **change)
    before = files(tmp_path)
    with pytest.raises(AuroraError, match=cause):
        aurora("recover", archive, "--replace")
    assert files(tmp_path) == before


def test_a_backup_that_was_damaged_anywhere_changes_nothing(project, saved, tmp_path):
    whole, before = saved[0].read_bytes(), files(project)
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for data in (b"", whole[:middle], flipped):
        (tmp_path / "damaged.zip").write_bytes(data)
        with pytest.raises(AuroraError, match="not a whole Aurora backup"):
            aurora("recover", tmp_path / "damaged.zip", "--replace")
    assert files(project) == before


def test_a_backups_database_cannot_send_later_files_elsewhere(project, saved, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    with zipfile.ZipFile(saved[0]) as archive:
        path = Path(archive.extract("mlflow.db", tmp_path))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "UPDATE runs SET artifact_uri = artifact_uri || '/../../../../../elsewhere'"
        )
        database.execute("INSERT INTO experiments (name, artifact_location, lifecycle_stage) "
                         "VALUES ('other', ?, 'active')", [elsewhere.as_uri()])  # fmt: skip
    aurora("recover", altered(saved, tmp_path / "a.zip", {"mlflow.db": path.read_bytes()}))
    TrackedRun("train", "run-1", {}, {}).attach(Path("params.yaml"))
    client = connection.client()
    run = client.create_run(client.get_experiment_by_name("other").experiment_id)
    client.log_artifact(run.info.run_id, "params.yaml")
    assert not elsewhere.exists()
    assert len(list(project.glob(".aurora/artifacts/**/params.yaml"))) == 2
