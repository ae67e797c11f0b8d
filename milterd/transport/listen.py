"""Open the door that a `[[listen]]` describes."""

import socket
from collections.abc import Sequence
from functools import partial

from milterd.config.serving import Listener
from milterd.transport.core.door import Door
from milterd.transport.core.scanner import Scanner
from milterd.transport.core.sockets import listening_sockets
from milterd.transport.milter.session import MilterSession
from milterd.transport.smtp.certificate import Certificate
from milterd.transport.smtp.content_filter import BeforeQueueSession, ContentFilterSession
from milterd.transport.smtp.front import FrontSession
from milterd.transport.smtp.lmtp import LmtpSession
from milterd.transport.smtp.next_hop import NextHop

_BEHIND_POSTFIX = {
    "before-queue": BeforeQueueSession,
    "after-queue": ContentFilterSession,
    "lmtp": LmtpSession,
}


async def open_door(
    listener: Listener,
    scanner: Scanner,
    sockets: Sequence[socket.socket] = (),
    certificate: Certificate | None = None,
) -> Door:
    """Serve on the running loop. `sockets` and `certificate`, if left out, are made from the listener."""
    if listener.certificate and not certificate:
        certificate = Certificate(listener.certificate, listener.key)
    door = Door(listener, scanner)
    sockets = sockets or listening_sockets(listener.address)
    if listener.door == "milter":
        await door.open(partial(MilterSession, door), sockets)
        return door
    next_hop = NextHop(listener, scanner.config.workers)
    door.on_close.callback(next_hop.close)
    if listener.door == "front":
        await door.open(partial(FrontSession, door, next_hop, certificate), sockets)
    else:
        session = _BEHIND_POSTFIX[listener.door]
        await door.open(partial(session, door, next_hop), sockets)
    return door
