"""What a signal or a full disk leaves behind, and what it says."""

import errno
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from aurora.base.errors import AuroraError, exit_on_error
from aurora.base.files import append_to_journal, read_journal, whole_file
from aurora.base.stores import FolderStore

WRITER = """
import sys
from pathlib import Path
from aurora.base.errors import exit_on_error
from aurora.base.files import whole_file

with exit_on_error(), whole_file(Path(sys.argv[1])) as partial:
    partial.write_text("half")
    print("writing", flush=True)
    sys.stdin.read()
"""
FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def start_writing(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes)
    assert process.stdout.readline() == b"writing\n"
    return process


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_sigterm_leaves_nothing(tmp_path):
    with start_writing(tmp_path / "a.png") as process:
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert names(tmp_path) == set()


def test_the_next_writer_clears_up_after_a_kill_and_spares_the_living(tmp_path):
    with start_writing(tmp_path / "living.png"):
        with start_writing(tmp_path / "killed.png") as killed:
            killed.kill()
        assert len(names(tmp_path)) == 2
        FolderStore(tmp_path).write("next", b"")
    assert names(tmp_path) == {"living.png", "next"}


def test_leftovers_of_other_machines_and_releases_go_by_age(tmp_path):
    old = [f".partial-{'0' * 16}.png", f".partial-abcdef01-1-{'0' * 16}"]
    spared = [f".partial-{'1' * 16}.png", ".partial-notes.txt"]
    for name in [*old, *spared]:
        (tmp_path / name).touch()
    for name in [*old, spared[1]]:
        os.utime(tmp_path / name, (0, time.time() - 2 * 24 * 3600))
    FolderStore(tmp_path).write("next", b"")
    assert names(tmp_path) == {*spared, "next"}


def test_a_forked_worker_still_dies_of_sigterm_unconditionally():
    script = """
import os, signal
from aurora.base.errors import exit_on_error
with exit_on_error():
    if not os.fork():
        os._exit(signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL)
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_store_names_a_full_disk_and_keeps_what_it_had(tmp_path, monkeypatch):
    def full(descriptor):
        raise FULL

    store = FolderStore(tmp_path)
    store.write("step-1", b"old")
    monkeypatch.setattr(os, "fsync", full)
    # An AuroraError is what keeps Ray Train from restarting the worker.
    with pytest.raises(AuroraError, match=r"^the disk is full: there is no room for .*step-1;"):
        store.write("step-1", b"new")
    assert (names(tmp_path), store.read("step-1")) == ({"step-1"}, b"old")


def test_other_faults_are_not_called_a_full_disk(tmp_path):
    with pytest.raises(FileNotFoundError), exit_on_error(), whole_file(tmp_path / "a"):
        pass


@pytest.mark.parametrize(
    "error",
    [
        FULL,
        OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)),
        shutil.Error([("a", "b", str(FULL))]),
        sqlite3.OperationalError("database or disk is full"),
    ],
)
def test_a_command_names_a_full_disk_in_one_line(error):
    with pytest.raises(SystemExit, match=r"^error: the disk is full: .*again$"), exit_on_error():
        raise RuntimeError("a library's own words") from error


def test_a_journal_outlives_an_entry_that_was_cut_short(tmp_path):
    journal = tmp_path / "journal"
    for entry in ("first", "second"):
        append_to_journal(journal, entry)
    journal.write_bytes(journal.read_bytes()[:-3])
    append_to_journal(journal, "third")
    assert read_journal(journal) == ["first", "third"]


INTERRUPTED_IN_A_FINALIZER = """
import signal, time
from aurora.base.errors import exit_on_error
signal.signal(signal.SIGINT, signal.default_int_handler)
class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
with exit_on_error():
    Garbage()
    time.sleep(20)
"""


def test_ctrl_c_during_garbage_collection_is_not_lost():
    command = [sys.executable, "-c", INTERRUPTED_IN_A_FINALIZER]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (130, "interrupted\n")
