"""Starting and stopping the services, together or one at a time."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from aurora.base.errors import AuroraError, suggest
from aurora.base.privacy import NO_TELEMETRY
from infra.credentials import write_variables
from infra.local import ray_services, services
from infra.local.layout import NODES, Layout
from infra.local.processes import ProcessTree

RAY_NODES = [f"ray-node-{number}" for number in range(1, NODES + 1)]
AUTOSCALER = "ray-autoscaler"
START_SECONDS = 240
LOG_LINES_SHOWN = 20


class LocalCluster:
    """A Ray head with two one-CPU nodes, an S3 server, and MLflow on PostgreSQL.

    All state is in `directory`, so another process can take over. To the two nodes, the `hidden`
    folders are empty, as they would be on another machine.

    The service `ray-autoscaler` can take the place of the head and the nodes, once those are
    stopped: a head that starts such nodes when they are asked for.
    """

    def __init__(self, directory: Path, hidden: Iterable[Path] = ()) -> None:
        self.directory = directory.resolve()
        self.environment_file = self.directory / "env"
        hidden = [path.resolve() for path in hidden]
        # Each comes after those that it uses.
        self._services: dict[str, Callable[[Layout], services.Service]] = {
            "postgres": services.postgres,
            "s3": services.s3,
            "mlflow": services.mlflow,
            "ray-head": ray_services.head,
            **{name: partial(ray_services.node, name=name, hidden=hidden) for name in RAY_NODES},
            AUTOSCALER: partial(ray_services.autoscaler, hidden=hidden),
        }

    def up(self) -> None:
        """Start whatever is not running, and return when everything is ready."""
        self.stop(AUTOSCALER)  # it has the head's port
        wanted = [name for name in self._services if name != AUTOSCALER]
        stopped = [name for name in wanted if not self._tree(name).running()]
        fresh = stopped == wanted
        if fresh:
            self.down()  # a reboot leaves records behind
            self.directory.mkdir(parents=True, exist_ok=True)
            self.directory.chmod(0o700)
            Layout.create(self.directory)
        try:
            # MLflow takes longest, so it boots while the nodes wait for their head.
            waits = {name: self._launch(name) for name in stopped if name not in RAY_NODES}
            waits.pop("ray-head", lambda: None)()
            waits |= {name: self._launch(name) for name in stopped if name in RAY_NODES}
            for wait in waits.values():
                wait()
        except BaseException:
            if fresh:
                self.down()
            raise
        write_variables(self.environment_file, self.environment(), prefix="export ")

    def down(self) -> None:
        """End every process. Objects, runs and secrets stay for the next `up`."""
        for name in reversed(self._services):
            if name == "postgres":
                self._tree(name).shut_down()
            else:  # nothing to save, and Ray and SeaweedFS would linger
                self._tree(name).kill()
        with suppress(AuroraError):  # it was not up
            Layout.load(self.directory).release()
        self.environment_file.unlink(missing_ok=True)

    def environment(self) -> dict[str, str]:
        """The variables that point Aurora, Ray, S3 clients and MLflow at this cluster."""
        layout = Layout.load(self.directory)
        return (
            NO_TELEMETRY
            | {"AURORA_NODES": f"{NODES}x1cpu"}
            | layout.ray_variables()
            | layout.s3_variables()
            | layout.mlflow_variables()
        )

    def stop(self, name: str) -> None:
        """Kill all of a service's processes without warning."""
        self._tree(name).kill()

    def start(self, name: str) -> None:
        """Bring a stopped service back with the same ports and data, and wait until it is ready."""
        if not self._tree(name).running():
            self._launch(name)()

    def pids(self, name: str) -> list[int]:
        return [process.pid for process in self._tree(name).members()]

    def _tree(self, name: str) -> ProcessTree:
        if name not in self._services:
            raise AuroraError(f"no service is called '{name}'; {suggest(name, self._services)}")
        return ProcessTree(self.directory / "run", name)

    def _launch(self, name: str) -> Callable[[], None]:
        """Start a service, and return a function that waits until it is ready."""
        layout, tree = Layout.load(self.directory), self._tree(name)
        service = self._services[name](layout)
        log_start = tree.log.stat().st_size if tree.log.exists() else 0
        process = tree.launch(
            service.command, layout.base_variables() | service.variables, layout.scratch
        )
        deadline = time.monotonic() + START_SECONDS

        def log() -> str:
            return tree.log.read_bytes()[log_start:].decode(errors="replace")

        def wait() -> None:
            while not service.ready(log()):
                if process.poll() is not None or time.monotonic() > deadline:
                    tree.kill()
                    tail = "\n".join(log().splitlines()[-LOG_LINES_SHOWN:])
                    raise AuroraError(f"{name} did not start. The end of {tree.log}:\n{tail}")
                time.sleep(0.5)

        return wait
