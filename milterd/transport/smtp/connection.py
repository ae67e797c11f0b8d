"""One SMTP or LMTP connection to the next hop: commands out, replies in (RFC 5321 §4.2, RFC 2920)."""

import asyncio
import re
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from milterd.errors import MilterdError, cause_of

_MAX_REPLY = 64 * 1024
_CONTINUED = rb"(?>[2-5]\d\d-.*\n)*+"
_REPLY = re.compile(_CONTINUED + rb"([2-5]\d\d)(?: .*)?\r?\n")
_UNFINISHED = re.compile(_CONTINUED + rb".*")
_CONTROLS_TO_SPACES = bytes(byte if byte == 10 or (byte >= 32 and byte != 127) else 32 for byte in range(256))


class NextHopError(MilterdError):
    """The next hop is down, hung or set up wrongly. The sender is told to try again."""


class ConnectionLostError(NextHopError):
    """The connection ended. Another may work."""


class Reply(NamedTuple):
    code: int
    #: Every line, with its code, and without the last line end. After DATA it may quote mail: log no word.
    text: bytes

    @property
    def is_positive(self) -> bool:
        return self.code < 300

    def __str__(self) -> str:
        return self.text.decode(errors="replace")


class ClientRefusedError(Exception):
    """The next hop's access checks turn this client away."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class SmtpConnection(asyncio.Protocol):
    """Its owner calls `fail` when it `is_waiting` past its `deadline`."""

    def __init__(self, timeout: float, on_lost: Callable[["SmtpConnection"], None]) -> None:
        self.timeout = timeout
        self._on_lost = on_lost
        #: The EHLO keywords in upper case, each with its parameters.
        self.extensions: Mapping[str, str] = {}
        #: The client that XCLIENT has named on it, if any.
        self.speaks_for: Hashable = None
        self.failure: NextHopError | None = None
        self.active_at = time.monotonic()
        self.deadline = self.active_at + timeout
        self._loop = asyncio.get_running_loop()
        self._unread = b""
        self._owed = 1  # the greeting
        self._replies: list[Reply] = []
        self._is_paused = False
        self._waiter: asyncio.Future[None] | None = None

    @property
    def is_waiting(self) -> bool:
        return self._waiter is not None

    async def replies(self) -> list[Reply]:
        """All that are owed."""
        while self._owed:
            await self._wait(self.timeout)
        replies, self._replies = self._replies, []
        return replies

    async def ask(self, commands: Sequence[bytes]) -> list[Reply]:
        """One reply for each command."""
        if len(commands) > 1 and "PIPELINING" not in self.extensions:
            return [reply for command in commands for reply in await self.ask([command])]
        self._write(b"\r\n".join(commands) + b"\r\n")
        self._owed = len(commands)
        return await self.replies()

    async def send_data(self, pieces: Iterable[bytes]) -> Reply:
        """Send a framed message after a 354. A reply that comes before its end fails the connection."""
        for count, piece in enumerate(pieces):
            if count:
                self._loop.call_soon(self._wake)  # let other connections have their turn
                await self._wait(self.timeout)
            while self._is_paused:
                await self._wait(self.timeout)
            self._write(piece)
        self._owed = 1
        while self._owed:
            await self._wait(2 * self.timeout)  # RFC 5321 §4.5.3.2.6: giving up here makes duplicates
        return self._replies.pop()

    def quit(self) -> None:
        """Close politely. Not for a connection in the middle of DATA."""
        if not self.failure and not self._transport.is_closing():
            self._transport.write(b"QUIT\r\n")
            self.failure = ConnectionLostError("we closed the connection")
            self._transport.close()

    def fail(self, failure: NextHopError) -> None:
        """Close at once. The next hop drops a message that has no final dot."""
        self.failure = self.failure or failure
        self._transport.abort()
        self._wake()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        cause = cause_of(exc) if exc else "closed by the peer"
        self.failure = self.failure or ConnectionLostError(f"the connection was lost: {cause}")
        self._on_lost(self)
        self._wake()

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        self._wake()

    def data_received(self, data: bytes) -> None:
        data, at = self._unread + data, 0
        while at < len(data) and (found := _REPLY.match(data, at)):
            text = found[0].replace(b"\r\n", b"\n")[:-1].translate(_CONTROLS_TO_SPACES)
            reply, at = Reply(int(found[1]), text.replace(b"\n", b"\r\n")), found.end()
            if not self._owed:
                self.fail(ConnectionLostError(f"it said out of turn: {reply.code}"))
                return
            # RFC 5321 §3.8: a 421 is the last reply, whatever else was asked.
            answered = self._owed if reply.code == 421 else 1
            self._replies += [reply] * answered
            self._owed -= answered
        self._unread = data[at:]
        if self._unread and (len(self._unread) > _MAX_REPLY or not _UNFINISHED.fullmatch(self._unread)):
            self.fail(NextHopError("its reply is not SMTP"))
        elif not self._owed:
            self._wake()

    def _write(self, data: bytes) -> None:
        if self.failure or self._transport.is_closing():
            raise self.failure or ConnectionLostError("the connection was lost")
        self._transport.write(data)

    async def _wait(self, timeout: float) -> None:
        if self.failure:
            raise self.failure
        self.deadline = time.monotonic() + timeout
        self._waiter = self._loop.create_future()
        try:
            await self._waiter
        finally:
            self._waiter = None
            self.active_at = time.monotonic()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
