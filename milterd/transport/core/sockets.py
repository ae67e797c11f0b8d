"""Bind listening sockets."""

import errno
import socket
from contextlib import ExitStack
from pathlib import Path

from milterd.config.endpoint import Endpoint
from milterd.errors import MilterdError, cause_of

BACKLOG = 1024


def listening_sockets(endpoint: Endpoint) -> list[socket.socket]:
    """One for each address that the endpoint's host has."""
    try:
        return [_unix_socket(endpoint.path)] if endpoint.path else _tcp_sockets(endpoint)
    except OSError as error:
        raise MilterdError(f"cannot listen on {endpoint}: {cause_of(error)}") from None


def _tcp_sockets(endpoint: Endpoint) -> list[socket.socket]:
    found = socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
    with ExitStack() as on_failure:
        sockets = [
            on_failure.enter_context(socket.create_server(address, family=family, backlog=BACKLOG))
            for family, _, _, _, address in dict.fromkeys(found)
        ]
        on_failure.pop_all()
    return sockets


def _unix_socket(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:  # left by a daemon that was killed
                path.unlink()
    with ExitStack() as on_failure:
        listening = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        listening.bind(str(path))
        path.chmod(0o666)  # as with Postfix's own sockets, the folder decides who may connect
        listening.listen(BACKLOG)
        on_failure.pop_all()
    return listening
