"""A door's connections to its next hop: open them, keep them briefly for reuse, and never hoard them.

Each one occupies a Postfix process, of which there are a hundred. So when many are open, those whose clients
are slow are closed; `Relay` opens another when such a client goes on.
"""

import asyncio
import re
import socket
import time
from collections.abc import Hashable, Mapping
from contextlib import suppress

from milterd.config.serving import Listener
from milterd.errors import cause_of
from milterd.transport.smtp.connection import ConnectionLostError, NextHopError, SmtpConnection

GREETING_SECONDS = 30

_SWEEP_SECONDS = 0.25
_REUSE_SECONDS = 0.5
_QUIET_SECONDS = 0.1
_CONNECTIONS_HELD = 48  # over all workers
_CONNECTING_AT_ONCE = 16  # a burst past Postfix's listen queue would wait seconds for TCP to try again
_EXTENSIONS_SECONDS = 60
_EXTENSIONS_WAIT_SECONDS = 5
_HOSTNAME = re.compile(r"[A-Za-z0-9._-]{1,255}")


class NextHop:
    def __init__(self, listener: Listener, workers: int = 1) -> None:
        assert listener.forward
        self.endpoint = listener.forward
        #: Our name. Unless one is set, the one that the next hop last gave itself.
        self.hostname = listener.hostname or socket.gethostname()
        #: What the next hop last offered. None until it has been reached.
        self.extensions: Mapping[str, str] | None = None
        self._listener = listener
        self._held = max(_CONNECTIONS_HELD // workers, 4)
        self._extensions_expire = 0.0
        self._connecting = asyncio.Semaphore(_CONNECTING_AT_ONCE)
        self._connections: set[SmtpConnection] = set()
        self._idle: dict[SmtpConnection, Hashable] = {}
        self._sweeper: asyncio.TimerHandle | None = None
        self._asking: asyncio.Task[None] | None = None

    async def refresh_extensions(self) -> None:
        """Ask the next hop, unless it was asked lately. If it is down or hung, the first MAIL will say so."""
        if time.monotonic() > self._extensions_expire:
            if not self._asking or self._asking.done():
                self._asking = asyncio.create_task(self._ask_extensions())
            await asyncio.wait([self._asking], timeout=_EXTENSIONS_WAIT_SECONDS)

    async def connect(self, *, for_xclient: bool = False) -> SmtpConnection:
        """A new, greeted connection. EHLO comes after XCLIENT, so it need not come before too."""
        is_known = for_xclient and time.monotonic() < self._extensions_expire
        timeout = min(GREETING_SECONDS, self._listener.forward_timeout)
        try:
            async with asyncio.timeout(timeout), self._connecting:
                return await self._greeted(self.extensions if is_known else None)
        except TimeoutError:
            raise NextHopError("it did not greet us in time") from None

    def keep(self, connection: SmtpConnection) -> None:
        """Take back a connection that is between messages."""
        if not connection.failure:
            self._idle[connection] = connection.speaks_for

    def take(self, client: Hashable) -> SmtpConnection | None:
        """A kept connection that speaks for `client`; or for nobody, given None."""
        for connection, speaks_for in reversed(self._idle.items()):
            if speaks_for == client and not connection.failure:
                del self._idle[connection]
                return connection
        return None

    def close(self) -> None:
        for waiting in (self._sweeper, self._asking):
            if waiting:
                waiting.cancel()
        for connection in self._idle:
            connection.quit()
        for connection in self._connections:
            connection.fail(ConnectionLostError("shutting down"))

    async def _ask_extensions(self) -> None:
        with suppress(NextHopError):
            self.keep(await self.connect())

    async def _greeted(self, extensions: Mapping[str, str] | None) -> SmtpConnection:
        self._close_surplus()
        connection = await self._open()
        if not connection.failure:
            self._connections.add(connection)
        self._sweeper = self._sweeper or asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)
        try:
            (greeting,) = await connection.replies()
            if greeting.code != 220:
                raise NextHopError(f"it greeted us with: {greeting}")
            connection.extensions = extensions or await self._say_hello(connection)
        except BaseException:
            connection.fail(ConnectionLostError("no greeting"))
            raise
        return connection

    async def _open(self) -> SmtpConnection:
        loop, endpoint = asyncio.get_running_loop(), self.endpoint
        connection = SmtpConnection(self._listener.forward_timeout, self._forget)
        try:
            if endpoint.path:
                await loop.create_unix_connection(lambda: connection, str(endpoint.path))
            else:
                await loop.create_connection(lambda: connection, endpoint.host, endpoint.port)
        except OSError as error:
            raise NextHopError(f"cannot connect: {cause_of(error)}") from None
        return connection

    async def _say_hello(self, connection: SmtpConnection) -> Mapping[str, str]:
        verb = "LHLO" if self._listener.protocol == "lmtp" else "EHLO"
        (reply,) = await connection.ask([f"{verb} {self.hostname}".encode()])
        if not reply.is_positive:
            raise NextHopError(f"it answered {verb} with: {reply}")
        (name, _, _), *offers = (line[4:].partition(" ") for line in str(reply).split("\r\n"))
        self.extensions = {keyword.upper(): parameters.upper() for keyword, _, parameters in offers}
        self._extensions_expire = time.monotonic() + _EXTENSIONS_SECONDS
        if not self._listener.hostname and _HOSTNAME.fullmatch(name):
            self.hostname = name
        return self.extensions

    def _sweep(self) -> None:
        now = time.monotonic()
        for connection in self._connections:
            if connection.is_waiting and connection.deadline < now:
                connection.fail(NextHopError("it did not answer in time"))
            elif connection in self._idle and connection.active_at < now - _REUSE_SECONDS:
                connection.quit()
        self._close_surplus()
        loop = asyncio.get_running_loop()
        self._sweeper = loop.call_later(_SWEEP_SECONDS, self._sweep) if self._connections else None

    def _close_surplus(self) -> None:
        """First those that have been kept longest, then those whose clients have been quiet longest."""
        while self._idle and len(self._connections) > self._held:
            oldest = next(iter(self._idle))
            oldest.quit()
            self._forget(oldest)
        if (surplus := len(self._connections) - self._held) > 0:
            slow = time.monotonic() - _QUIET_SECONDS
            quiet = [each for each in self._connections if not each.is_waiting and each.active_at < slow]
            for connection in sorted(quiet, key=lambda each: each.active_at)[:surplus]:
                connection.fail(ConnectionLostError("we closed it to make room"))
                self._forget(connection)

    def _forget(self, connection: SmtpConnection) -> None:
        self._connections.discard(connection)
        self._idle.pop(connection, None)


async def probe(listener: Listener) -> Mapping[str, str]:
    """The extensions of the listener's next hop. Raises NextHopError if it cannot take mail."""
    next_hop = NextHop(listener)
    try:
        connection = await next_hop.connect()
        connection.quit()
        return connection.extensions
    finally:
        next_hop.close()
