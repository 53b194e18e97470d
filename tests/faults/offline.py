"""Detects any use of the network through Python's sockets."""

import socket
import sys
from contextlib import contextmanager
from functools import cache

_CALLS = ("connect", "sendto", "sendmsg", "getaddrinfo", "gethostbyname", "gethostbyaddr")
_watching = []


@contextmanager
def no_network():
    """Calls fail, and are listed too, in case that a library hides the failure."""
    _install()
    _watching.append(calls := [])
    try:
        with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
            try:
                client.connect(server.getsockname())
            except OSError:
                calls.pop()
            else:
                raise AssertionError("The guard does not work.")
        yield calls
    finally:
        _watching.pop()


@cache
def _install():
    """An audit hook cannot be removed."""

    def hook(event, arguments):
        if _watching and event.startswith("socket.") and event[7:] in _CALLS:
            _watching[-1].append(f"{event} {arguments}")
            raise OSError("No network in this test")

    sys.addaudithook(hook)
