"""Loaded by every Python process of a guarded run: stops and records what would leave loopback."""

import os
import socket
import sys

LOCAL_NAMES = {None, "", "localhost", "::1", "::ffff:127.0.0.1", socket.gethostname()}


def _record(line):
    with open(os.environ["GUARD_LOG"], "a") as log:  # noqa: PTH123
        print(line, file=log)


def _guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in LOCAL_NAMES and not str(host).startswith("127."):
        _record(f"stopped {event} {host} in {sys.orig_argv[:3]}")
        raise PermissionError(f"the test's guard stopped {event} to {host}")


_record(f"guarding {' '.join(sys.orig_argv[:3])}".replace("\n", " "))
sys.addaudithook(_guard)
