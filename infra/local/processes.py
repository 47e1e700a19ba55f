"""Background process trees that a later program can find again, and end without mistake."""

import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from aurora.base.errors import AuroraError
from aurora.base.files import read_json, write_json

KEEPER = Path(__file__).with_name("keeper.py")
PATIENCE_SECONDS = 20


class ProcessTree:
    """One service's processes, recorded in `folder` under `name`."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.log = folder / f"{name}.log"
        self._record = folder / f"{name}.json"

    def launch(
        self, command: Sequence[str], environment: Mapping[str, str], cwd: Path
    ) -> subprocess.Popen[bytes]:
        tag = secrets.token_hex(8)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", KEEPER, tag, *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                cwd=cwd,
                start_new_session=True,
            )
        write_json(self._record, {"pid": keeper.pid, "tag": tag})
        threading.Thread(target=keeper.wait, daemon=True).start()  # so that it leaves no zombie
        return keeper

    def running(self) -> bool:
        return self._keeper() is not None

    def members(self, recursive: bool = True) -> list[psutil.Process]:
        """The service's processes, each parent before its children."""
        with suppress(psutil.NoSuchProcess):
            if keeper := self._keeper():
                return keeper.children(recursive)
        return []

    def kill(self) -> None:
        """End every process at once, as a power cut would."""
        # Frozen first, so that none sees another die and tidies up.
        _send(signal.SIGSTOP, self.members())
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.running():
            if time.monotonic() > deadline:
                raise AuroraError(f"{self.name} did not end; its process id is in {self._record}")
            _send(signal.SIGKILL, self.members())
            time.sleep(0.05)
        self._record.unlink(missing_ok=True)

    def shut_down(self) -> None:
        """Give the service time to save its state, then end what is left."""
        _send(signal.SIGTERM, self.members(recursive=False))
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.running() and time.monotonic() < deadline:
            time.sleep(0.05)
        self.kill()

    def _keeper(self) -> psutil.Process | None:
        with suppress(FileNotFoundError, psutil.Error):
            record = read_json(self._record)
            process = psutil.Process(record["pid"])
            # Process ids are reused; the tag is not.
            if record["tag"] in process.cmdline():
                return process
        return None


def _send(number: signal.Signals, processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
