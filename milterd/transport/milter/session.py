"""The milter door: a thin shell of I/O around the codec."""

import asyncio
import math
import socket
import time
from functools import cache, partial
from typing import cast

import structlog

from milterd.transport.core.arrival import Arrival
from milterd.transport.core.door import Door, peer_address
from milterd.transport.core.scanner import SPAM_REFUSAL
from milterd.transport.core.spool import Spool
from milterd.transport.milter.codec import MilterCodec, ProtocolError, Transaction

log = structlog.get_logger()

# Postfix keeps the connection for a whole SMTP session, and is silent while a slow client sends its message.
IDLE_SECONDS = 7200

_NOT_FROM_SMTP = b"127.0.0.1", 0  # the client that Postfix names for `non_smtpd_milters`


class MilterSession(asyncio.Protocol):
    def __init__(self, door: Door) -> None:
        self.deadline = time.monotonic() + IDLE_SECONDS
        self._door = door
        self._codec = MilterCodec(_encoded(door.scanner.own_headers), partial(Spool, door.listener.max_size))
        self._answering: asyncio.Task[None] | None = None
        self._is_tcp = False

    @property
    def has_message(self) -> bool:
        return self._codec.transaction is not None

    def dismiss(self, reason: str) -> None:
        self._transport.abort()  # Postfix then takes its `milter_default_action`

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        address = peer_address(transport)
        self._is_tcp = bool(address)
        if address is None or self._door.admit(self, address):
            self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._door.release(self)
        if self._answering:
            self._answering.cancel()
        self._codec.forget_message()

    def pause_writing(self) -> None:
        self._transport.pause_reading()  # or a peer that reads no reply would fill our memory

    def resume_writing(self) -> None:
        if not self._answering:
            self._transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if self._answering:  # Postfix waits for the answer, but another client may not
            self._codec.hold(data)
            self._transport.pause_reading()
        elif not self._advance(data) and self._is_tcp:
            # Postfix leaves Nagle's algorithm on, so its next write would wait 40 ms for our delayed ACK.
            self._transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _advance(self, data: bytes) -> bool:
        """Returns whether the peer has heard from us, or is about to."""
        codec = self._codec
        try:
            ended = codec.feed(data)
        except ProtocolError as error:
            log.warning("closed a connection that does not speak the milter protocol", cause=str(error))
            self._transport.abort()
            return True
        replies, codec.replies = codec.replies, bytearray()
        if replies:
            self._transport.write(replies)
        self.deadline = math.inf if ended else time.monotonic() + IDLE_SECONDS
        if ended:
            self._answering = self._door.loop.create_task(self._answer(ended))
        elif codec.has_quit:
            self._transport.close()
        return bool(replies or ended or codec.has_quit)

    async def _answer(self, message: Transaction) -> None:
        try:
            await self._decide(message)
        except Exception:
            log.exception("the session failed")
            self._transport.abort()
        self._answering = None
        if not self._transport.is_closing():
            self._transport.resume_reading()
            self._advance(b"")

    async def _decide(self, message: Transaction) -> None:
        codec, scanner, listener = self._codec, self._door.scanner, self._door.listener
        (address, port), macros = codec.client, codec.macros()
        arrival = Arrival(
            client=_text(address).removeprefix("IPv6:"),
            helo=_text(codec.helo),
            sender=_text(message.sender),
            queue_id=_text(macros.get(b"i") or macros.get(b"{i}", b"")),
            has_logged_in=bool(macros.get(b"{auth_authen}")),
            is_local=(address, port) == _NOT_FROM_SMTP,
        )
        mailboxes = scanner.mailboxes.reached_by(map(_text, message.recipients))
        (decision,) = await scanner.decide(listener, message.content, arrival, [mailboxes])
        scanner.record(
            listener, arrival, decision, recipients=len(message.recipients), size=message.content.size
        )
        if decision.outcome == "rejected":
            codec.reject(SPAM_REFUSAL)
        else:
            codec.accept(decision.headers)


@cache
def _encoded(names: frozenset[str]) -> frozenset[bytes]:
    return frozenset(name.encode() for name in names)


def _text(value: bytes) -> str:
    return value.decode(errors="replace")
