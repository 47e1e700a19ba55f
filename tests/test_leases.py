import pickle
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from jobs import smooth_dataset, tiny_job, trained
from projects import project_in

from aurora.base.errors import AuroraError
from aurora.base.stores import FolderStore
from aurora.stages.running import claimed_run
from aurora.training import leases
from aurora.training.checkpoints import latest_checkpoint
from aurora.training.leases import leased


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.005)
    monkeypatch.setattr(leases, "POLL_SECONDS", 0.01)


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "shared")


def test_of_many_at_once_each_owns_it_alone_in_turn(store):
    everybody = threading.Barrier(4)

    @dataclass(frozen=True)
    class Racing(FolderStore):
        """All have seen that there is no claim before anybody makes one."""

        def write(self, name, data):
            if not raced.is_set():
                everybody.wait()
                raced.set()
            super().write(name, data)

    def add_one(holder):
        with leased(Racing(store.folder), holder) as owned:
            total = int(owned.read("total"))
            time.sleep(0.02)
            owned.write("total", b"%d" % (total + 1))

    raced = threading.Event()
    store.write("total", b"0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, "abcd"))
    assert store.read("total") == b"4"


def test_a_renewed_lease_outlasts_its_term(store, caplog):
    def rival():
        with leased(store, "rival") as owned:
            return owned.names()

    with ThreadPoolExecutor(1) as pool:
        with leased(store, "first") as owned:
            waiting = pool.submit(rival)
            time.sleep(1.5 * leases.POLLS_TO_LAPSE * leases.POLL_SECONDS)
            owned.write("result", b"")
        assert waiting.result() == ["result"]
    assert caplog.text.count("Another project holds") == 1


def test_an_owner_that_fell_silent_is_replaced_and_changes_nothing(store, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 1000)
    monkeypatch.setattr(leases, "POLLS_TO_LAPSE", 3)
    job = tiny_job(smooth_dataset(tmp_path / "shards"))
    with leased(store, "suspended") as first:
        in_a_worker = pickle.loads(pickle.dumps(first))
        trained(job, checkpoints=in_a_worker, stop_at=5)
        with leased(store, "second") as second:
            trained(job, checkpoints=second, stop_at=10)
        kept = store.names()
        with pytest.raises(AuroraError, match="took over"):
            trained(job, checkpoints=in_a_worker)
        with pytest.raises(AuroraError, match="took over"):
            in_a_worker.delete(kept[0])
    assert store.names() == kept
    assert latest_checkpoint(store).history.step == 10


@pytest.mark.parametrize("litter", [{"notes.txt": b"mine"}, {"000000007-a.json": b"\xff{"}])
def test_litter_among_the_claims_holds_nobody_up_for_good(store, monkeypatch, litter):
    monkeypatch.setattr(leases, "POLLS_TO_LAPSE", 3)
    (store / "lease").write(*litter.popitem())
    with leased(store, "first") as owned:
        owned.write("result", b"")
    assert store.names() == ["result"]


def test_a_project_takes_back_its_own_lease_at_once_and_its_copy_waits(
    store, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("AURORA_STORAGE", str(store))
    claims = store / "checkpoints" / "key" / "lease"

    def die_while_owning():
        with claimed_run("checkpoints", "key"):
            (name,) = claims.names()
            record = claims.read(name)
        claims.write(name, record)

    project_in(tmp_path / "project", monkeypatch)
    die_while_owning()
    die_while_owning()
    assert not caplog.text

    monkeypatch.setattr(leases, "POLLS_TO_LAPSE", 3)
    monkeypatch.chdir(shutil.copytree(tmp_path / "project", tmp_path / "copy"))
    die_while_owning()
    assert "Another project holds" in caplog.text
