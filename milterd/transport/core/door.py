"""One listener's connections: who is let in, how long they may stay, and how they are seen out."""

import asyncio
import math
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Protocol

import structlog

from milterd.config.serving import Listener
from milterd.transport.core.scanner import Scanner
from milterd.transport.core.sockets import BACKLOG

log = structlog.get_logger()

FINISH_SECONDS = 30
SHUTTING_DOWN = "4.3.2 Shutting down, try again later"

_SWEEP_SECONDS = 0.5
_SECONDS_BEFORE_EVICTION = 10


class Session(Protocol):
    #: When, by `time.monotonic`, the client has kept us waiting too long. Infinite while it waits for us.
    deadline: float

    @property
    def has_message(self) -> bool: ...

    def dismiss(self, reason: str) -> None: ...


class Door:
    def __init__(self, listener: Listener, scanner: Scanner) -> None:
        self.listener = listener
        self.scanner = scanner
        self.loop = asyncio.get_running_loop()
        self.is_closing = False
        self.on_close = ExitStack()
        self._servers: list[asyncio.Server] = []
        self._sessions: dict[Session, tuple[str, float]] = {}  # the client, and since when; oldest first
        self._per_client: Counter[str] = Counter()

    async def open(self, protocol: Callable[[], asyncio.Protocol], sockets: Sequence[socket.socket]) -> None:
        for listening in sockets:
            # For Unix sockets too: `create_unix_server` would remove the file that other workers serve.
            self._servers.append(await self.loop.create_server(protocol, sock=listening, backlog=BACKLOG))
        self.on_close.callback(self.loop.create_task(self._enforce_deadlines()).cancel)

    def stop_listening(self) -> None:
        while self._servers:
            self._servers.pop().close()

    @property
    def is_empty(self) -> bool:
        return not self._sessions

    async def close(self) -> None:
        """Let the messages in hand finish, for `FINISH_SECONDS` at most, and end every session."""
        self.stop_listening()
        self.is_closing = True
        deadline = time.monotonic() + FINISH_SECONDS
        while True:
            await asyncio.sleep(0.02)  # first, for connections that are accepted but not yet admitted
            if self.is_empty:
                break
            for session in list(self._sessions):
                if not session.has_message or time.monotonic() > deadline:
                    session.dismiss(SHUTTING_DOWN)
        self.on_close.close()

    def admit(self, session: Session, address: str) -> str | None:
        """None, or the reason for a temporary refusal. `address` is empty on a Unix socket."""
        listener, client = self.listener, ""
        if listener.door == "front":
            if not self._is_listed(address):
                client = _client_of(address)
                if self._per_client[client] >= listener.max_connections_per_client:
                    return self._full("4.7.0 Too many connections from your address", address)
        elif not self._is_listed(address) and not address.startswith("127."):
            log.warning(
                "refused a client that is not in trusted_networks", client=address, door=listener.door
            )
            return "4.7.0 Access denied"
        if len(self._sessions) >= listener.max_connections and not self._evict():
            return self._full("4.3.2 Too many connections, try again later", address)
        self._sessions[session] = client, time.monotonic()
        self._per_client[client] += 1
        return None

    def release(self, session: Session) -> None:
        if admitted := self._sessions.pop(session, None):
            client = admitted[0]
            self._per_client[client] -= 1
            if not self._per_client[client]:
                del self._per_client[client]

    def _is_listed(self, address: str) -> bool:
        return address in ("", "127.0.0.1", "::1") or any(
            address in n for n in self.listener.trusted_networks
        )

    def _full(self, reason: str, address: str) -> str:
        self.scanner.meter.fault("connection_limit")
        log.warning("refused a connection", cause=reason, client=address, door=self.listener.door)
        return reason

    def _evict(self) -> bool:
        """Make room by ending the oldest stranger's session, so that idlers cannot keep the door shut."""
        old = time.monotonic() - _SECONDS_BEFORE_EVICTION
        for session, (client, since) in self._sessions.items():
            if since > old:
                break
            if client and session.deadline != math.inf:
                self.release(session)
                session.dismiss("4.3.2 Too busy, try again later")
                return True
        return False

    async def _enforce_deadlines(self) -> None:
        """One sweep costs far less than a timer that is reset at every command."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            for session in [late for late in self._sessions if late.deadline < now]:
                session.dismiss("4.4.2 Timed out")


def peer_address(transport: asyncio.BaseTransport) -> str | None:
    """The client's IP address; empty on a Unix socket, and None if the client has gone already."""
    peer = transport.get_extra_info("peername")
    if not isinstance(peer, tuple):
        return "" if isinstance(transport.get_extra_info("sockname"), str | bytes) else None
    address: str = peer[0].partition("%")[0]
    return address.removeprefix("::ffff:") if "." in address else address  # IPv4 on a dual-stack socket


def _client_of(address: str) -> str:
    """One IPv6 host can use a whole /64 (RFC 4291 §2.5.1)."""
    return socket.inet_pton(socket.AF_INET6, address)[:8].hex() if ":" in address else address
