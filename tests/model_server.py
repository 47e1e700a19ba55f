"""`mlflow models serve` on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

TOOLS = Path(sys.executable).parent


@contextmanager
def serve_model(directory, timeout_seconds=60):
    """Yield a function that posts a request's body, and returns the status and the response."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def request(method, path, body=None, timeout=60):
        with closing(HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read().decode()

    command = f"mlflow models serve -m {directory.name} --env-manager local -h 127.0.0.1 -p {port}"
    command += f" --timeout {timeout_seconds}"
    environment = os.environ | {"PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"}
    server = subprocess.Popen(
        command.split(), cwd=directory.parent, env=environment, start_new_session=True
    )
    try:
        deadline = time.monotonic() + 180
        while True:
            assert server.poll() is None, "the server exited"
            assert time.monotonic() < deadline, "the server did not start"
            with suppress(ConnectionError):
                request("GET", "/ping")
                break
            time.sleep(0.2)
        yield lambda body, **options: request("POST", "/invocations", body, **options)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
