"""aiosmtpd, made fit for a proxy: its command loop, greetings and STARTTLS, under a `Door`'s limits.

All that reaches into aiosmtpd's private parts is here, and is why its version is pinned.
"""

import asyncio
import re
import ssl
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, AnyStr, ClassVar, cast

import aiosmtpd.smtp
import structlog
from aiosmtpd.smtp import SMTP, TLSSetupException, syntax

from milterd.errors import cause_of
from milterd.transport.core.door import Door, peer_address
from milterd.transport.core.spool import Spool
from milterd.transport.smtp.framing import DataDecoder

log = structlog.get_logger()

MAX_COMMAND = 2048  # as in Postfix; DSN and SMTPUTF8 need more than RFC 5321's 512
MIN_BYTES_PER_SECOND = 500

_CONTROLS = re.compile(r"[\0-\x1f\x7f]")


class _NoHooks:
    """Stands in for aiosmtpd's handler object, and for its timer."""

    def __dir__(self) -> Iterable[str]:
        return ()

    def cancel(self) -> None:
        """The door keeps the time."""


_NO_HOOKS: Any = _NoHooks()

# aiosmtpd prepares every command for its log, twice, though the log is off.
aiosmtpd.smtp.sanitized_log = lambda *_, **__: None


class SmtpSession(SMTP):
    #: The commands that this kind of door answers.
    verbs: ClassVar[tuple[str, ...]]
    command_size_limit = MAX_COMMAND
    command_size_limits = defaultdict(lambda: MAX_COMMAND)  # noqa: RUF012 - aiosmtpd's own, which it clears
    line_length_limit = 64 * 1024  # only the size of the read buffer, since we frame DATA ourselves

    def __init__(self, door: Door, hostname: str) -> None:
        ident = "LMTP milterd" if door.listener.protocol == "lmtp" else "ESMTP milterd"
        super().__init__(_NO_HOOKS, enable_SMTPUTF8=True, hostname=hostname, ident=ident, loop=door.loop)
        self._smtp_methods = {verb: getattr(self, "smtp_" + verb) for verb in self.verbs}
        self.door = door
        #: Empty on a Unix socket.
        self.address = ""
        self.deadline = 0.0
        self._timeout_handle = _NO_HOOKS
        self._held_replies = b""

    def __dir__(self) -> Iterable[str]:
        return ()  # aiosmtpd inspects every attribute, twice for each connection: 0.3 ms

    @property
    def has_message(self) -> bool:
        return False

    @property
    def unread(self) -> bytearray:
        """What the client has sent ahead."""
        return cast(bytearray, self._reader._buffer)  # type: ignore[attr-defined]

    @property
    def is_encrypted(self) -> bool:
        return self._tls_protocol is not None

    @property
    def _is_in_handshake(self) -> bool:
        return self.is_encrypted and self.session is not None and self.session.ssl is None

    def dismiss(self, reason: str) -> None:
        self.hang_up(f"421 {reason}".encode())

    def hang_up(self, reply: bytes) -> None:
        """Say `reply` first, if the client can hear it."""
        transport = cast("asyncio.Transport | None", self.transport)
        if transport is None:
            return
        if self._is_in_handshake or transport.is_closing() or transport.get_write_buffer_size():
            cast(asyncio.Transport, self._original_transport or transport).abort()
        else:
            transport.write(self._held_replies + reply + b"\r\n")
            transport.close()
        self.unread.clear()

    async def push(self, status: AnyStr) -> None:
        """aiosmtpd's own replies. They may quote the client, and lack RFC 2034's codes."""
        text = _CONTROLS.sub("?", status[:400]) if isinstance(status, str) else status.decode()
        if not text.startswith("220") and not text[4:5].isdigit():
            text = f"{text[:4]}{text[0]}.0.0 {text[4:]}"
        await self.reply(text.encode("ascii", errors="replace"))

    async def reply(self, reply: bytes, *, may_wait: bool = False) -> None:
        """A reply that `may_wait` is sent with the next, if that command is here already (RFC 2920 §3.2)."""
        transport = cast("asyncio.Transport | None", self.transport)
        if transport is None or transport.is_closing():
            raise ConnectionResetError  # which ends aiosmtpd's loop
        self._reset_timeout()
        if reply.startswith(b"421"):
            self.hang_up(reply)
            raise ConnectionResetError
        self._held_replies += reply + b"\r\n"
        if not may_wait or b"\n" not in self.unread:
            transport.write(self._held_replies)
            self._held_replies = b""
            if transport.get_write_buffer_size():
                await self._writer.drain()

    async def read_data(self, message: Spool) -> None:
        """Read up to the final dot. A client earns time by sending, so one that trickles runs out."""
        decoder, after = DataDecoder(), None
        while after is None:
            data = await self._reader.read(len(self.unread) or 1 << 30)
            if not data:
                raise ConnectionResetError
            content, after = decoder.feed(data)
            message.write(content)
            earned = self.deadline + len(data) / MIN_BYTES_PER_SECOND
            self.deadline = min(earned, time.monotonic() + self.door.listener.timeout)
        self.unread[:0] = after

    @syntax("VRFY address")
    async def smtp_VRFY(self, arg: str | None) -> None:  # noqa: N802
        """RFC 5321 §7.3. aiosmtpd's own parses the address first, and raises on some."""
        await self.reply(
            b"252 2.0.0 Send some mail, and we will see" if arg else b"501 5.5.4 Syntax: VRFY address"
        )

    @syntax("QUIT")
    async def smtp_QUIT(self, arg: str | None) -> None:  # noqa: N802
        self.hang_up(b"221 2.0.0 Bye")
        raise ConnectionResetError  # cheaper than aiosmtpd's own way, which cancels the task

    async def start_tls(self, context: ssl.SSLContext) -> None:
        self.tls_context = context
        try:
            await super().smtp_STARTTLS("")
        except TLSSetupException as error:
            log.info(
                "the TLS handshake failed", client=self.address, cause=cause_of(error.__cause__ or error)
            )
        if self._is_in_handshake:  # it failed or was cut off, and asyncio tells us neither
            self.connection_lost(None)
            raise ConnectionResetError

    async def handle_exception(self, error: Exception) -> str:
        """A fault of ours is temporary. It ends the session, because we may be in the middle of DATA."""
        if not isinstance(error, ConnectionError):
            log.error("the session failed", client=self.address, exc_info=error)
        return "421 4.3.0 Internal error, try again later"

    def connection_lost(self, error: Exception | None) -> None:
        self.door.release(self)
        if self.transport is not None:  # after a failed handshake this may come twice
            super().connection_lost(error)

    async def _handle_client(self) -> None:
        address = peer_address(self.transport) if self.transport else None
        if refusal := "4.4.2 Goodbye" if address is None else self.door.admit(self, address):
            self.dismiss(refusal)
            return
        self.address = address or ""
        with suppress(ConnectionError):
            await super()._handle_client()

    def _reset_timeout(self, duration: float | None = None) -> None:
        self.deadline = time.monotonic() + self.door.listener.timeout
