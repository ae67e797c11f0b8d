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
from milterd.transport.link import Link, LinkLostError, NextHopError
from milterd.transport.sockets import cause_of

GREETING_SECONDS = 30

_SWEEP_SECONDS = 0.25
_REUSE_SECONDS = 0.5
_QUIET_SECONDS = 0.1
_LINKS_HELD = 48  # over all workers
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
        self._held = max(_LINKS_HELD // workers, 4)
        self._extensions_expire = 0.0
        self._connecting = asyncio.Semaphore(_CONNECTING_AT_ONCE)
        self._links: list[Link] = []
        self._idle: dict[Link, Hashable] = {}
        self._sweeper: asyncio.TimerHandle | None = None
        self._asking: asyncio.Task[None] | None = None

    async def refresh_extensions(self) -> None:
        """Ask the next hop, unless it was asked lately. If it is down or hung, the first MAIL will say so."""
        if time.monotonic() > self._extensions_expire:
            if not self._asking or self._asking.done():
                self._asking = asyncio.create_task(self._ask_extensions())
            await asyncio.wait([self._asking], timeout=_EXTENSIONS_WAIT_SECONDS)

    async def connect(self) -> Link:
        """A new link that has been greeted."""
        timeout = min(GREETING_SECONDS, self._listener.forward_timeout)
        try:
            async with asyncio.timeout(timeout), self._connecting:
                return await self._greeted()
        except TimeoutError:
            raise NextHopError("it did not greet us in time") from None

    def keep(self, link: Link, client: Hashable) -> None:
        """Take back a link that is between messages. `client` is whom it speaks for, if anyone."""
        self._idle[link] = client

    def take(self, client: Hashable) -> Link | None:
        for link in reversed(self._idle):
            if self._idle[link] == client and not link.failure:
                del self._idle[link]
                return link
        return None

    def close(self) -> None:
        for waiting in (self._sweeper, self._asking):
            if waiting:
                waiting.cancel()
        for link in self._idle:
            link.quit()
        for link in self._links:
            link.fail(LinkLostError("shutting down"))

    async def _ask_extensions(self) -> None:
        with suppress(NextHopError):
            self.keep(await self.connect(), None)

    async def _greeted(self) -> Link:
        self._close_surplus()
        link = await self._open()
        self._links.append(link)
        self._sweeper = self._sweeper or asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)
        try:
            (greeting,) = await link.replies()
            if greeting.code != 220:
                raise NextHopError(f"it greeted us with: {greeting}")
            await self._say_hello(link)
        except BaseException:
            link.fail(LinkLostError("no greeting"))
            raise
        return link

    async def _open(self) -> Link:
        loop, endpoint = asyncio.get_running_loop(), self.endpoint
        link = Link(self._listener.forward_timeout)
        try:
            if endpoint.path:
                await loop.create_unix_connection(lambda: link, str(endpoint.path))
            else:
                await loop.create_connection(lambda: link, endpoint.host, endpoint.port)
        except OSError as error:
            raise NextHopError(f"cannot connect: {cause_of(error)}") from None
        return link

    async def _say_hello(self, link: Link) -> None:
        verb = "LHLO" if self._listener.protocol == "lmtp" else "EHLO"
        (reply,) = await link.ask([f"{verb} {self.hostname}".encode()])
        if not reply.is_positive:
            raise NextHopError(f"it answered {verb} with: {reply}")
        (name, _, _), *offers = (line[4:].partition(" ") for line in str(reply).split("\r\n"))
        link.extensions = {keyword.upper(): parameters.upper() for keyword, _, parameters in offers}
        self.extensions, self._extensions_expire = link.extensions, time.monotonic() + _EXTENSIONS_SECONDS
        if not self._listener.hostname and _HOSTNAME.fullmatch(name):
            self.hostname = name

    def _sweep(self) -> None:
        now = time.monotonic()
        for link in self._links:
            if link.is_waiting and link.deadline < now:
                link.fail(NextHopError("it did not answer in time"))
            elif link in self._idle and link.active_at < now - _REUSE_SECONDS:
                link.quit()
        self._close_surplus()
        loop = asyncio.get_running_loop()
        self._sweeper = loop.call_later(_SWEEP_SECONDS, self._sweep) if self._links else None

    def _close_surplus(self) -> None:
        self._links = [link for link in self._links if not link.failure]
        self._idle = {link: client for link, client in self._idle.items() if not link.failure}
        surplus = len(self._links) - self._held
        if surplus <= 0:
            return
        slow = time.monotonic() - _QUIET_SECONDS
        spare = [ln for ln in self._links if ln in self._idle or (not ln.is_waiting and ln.active_at < slow)]
        for link in sorted(spare, key=lambda link: (link not in self._idle, link.active_at))[:surplus]:
            if link in self._idle:
                link.quit()
            else:
                link.fail(LinkLostError("we closed it to make room"))


async def probe(listener: Listener) -> Mapping[str, str]:
    """The extensions of the listener's next hop. Raises NextHopError if it cannot take mail."""
    next_hop = NextHop(listener)
    try:
        link = await next_hop.connect()
        link.quit()
        return link.extensions
    finally:
        next_hop.close()
