"""The supervisor's listening sockets. They outlive workers and reloads, so no connection is turned away."""

import socket
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from milterd.config.endpoint import Endpoint
from milterd.errors import MilterdError
from milterd.transport import listening_sockets

_WILDCARDS = {"0.0.0.0", "::"}
_LOCALHOST = {"127.0.0.1", "::1"}


class Listening:
    def __init__(self, passed: Iterable[socket.socket]) -> None:
        """Sockets `passed` by systemd are used for the endpoints that they match, and never given up."""
        self._passed = list(passed)
        self._bound: dict[Endpoint, list[socket.socket]] = {}

    @property
    def endpoints(self) -> list[Endpoint]:
        return list(self._bound)

    def open(self, endpoints: Collection[Endpoint]) -> None:
        """Listen on all of them too, or raise MilterdError and change nothing."""
        before = self.endpoints
        try:
            for endpoint in endpoints:
                if not self.sockets(endpoint):
                    self._bound[endpoint] = listening_sockets(endpoint)
            used = [listening for endpoint in endpoints for listening in self.sockets(endpoint)]
            if stray := next((listening for listening in self._passed if listening not in used), None):
                raise MilterdError(
                    f"systemd listens on {stray.getsockname()}, but no [[listen]] has that address"
                )
        except MilterdError:
            self.keep_only(before)
            raise

    def sockets(self, endpoint: Endpoint) -> list[socket.socket]:
        return self._bound.get(endpoint) or [each for each in self._passed if _serves(each, endpoint)]

    def keep_only(self, endpoints: Collection[Endpoint]) -> None:
        for endpoint in self._bound.keys() - endpoints:
            for listening in self._bound.pop(endpoint):
                listening.close()
            if endpoint.path:
                with suppress(OSError):
                    endpoint.path.unlink()

    def hand_over(self, endpoints: Collection[Endpoint]) -> dict[Endpoint, list[socket.socket]]:
        """In a child: the sockets that it needs. Its copies of the others are closed."""
        wanted: dict[Endpoint, list[socket.socket]] = {}
        spare = [*self._passed, *(each for group in self._bound.values() for each in group)]
        for endpoint in endpoints:
            wanted[endpoint] = [each for each in self.sockets(endpoint) if each in spare]
            spare = [each for each in spare if each not in wanted[endpoint]]
        for listening in spare:
            listening.close()
        return wanted


def _serves(listening: socket.socket, endpoint: Endpoint) -> bool:
    name = listening.getsockname()
    if not isinstance(name, tuple):
        return isinstance(name, str) and Path(name) == endpoint.path
    host, port = name[:2]
    # `ListenStream=25` makes one socket for both IPv4 and IPv6.
    hosts = _WILDCARDS if endpoint.host in _WILDCARDS else _LOCALHOST if endpoint.host == "localhost" else ()
    return port == endpoint.port and (host == endpoint.host or host in hosts)
