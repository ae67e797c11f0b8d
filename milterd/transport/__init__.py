"""The doors: SMTP, LMTP and milter. They carry bytes, and ask the filter for header edits.

door = await open_door(listener, Scanner(config, filter))
...
await door.close()
"""

import socket
from collections.abc import Sequence
from functools import partial

from milterd.config.serving import Listener
from milterd.transport.behind import BehindSession, LmtpSession
from milterd.transport.certificate import Certificate
from milterd.transport.door import Door
from milterd.transport.front import FrontSession
from milterd.transport.milter import MilterConnection
from milterd.transport.next_hop import NextHop
from milterd.transport.scanner import Scanner
from milterd.transport.sockets import listening_sockets

__all__ = ["Door", "Scanner", "open_door"]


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
        await door.open(partial(MilterConnection, door), sockets)
        return door
    next_hop = NextHop(listener, scanner.config.workers)
    door.on_close.callback(next_hop.close)
    if listener.door == "front":
        from milterd.transport.client_name import ClientNames  # dnspython takes 4 MB in each process

        names = ClientNames(scanner.config.dkim.resolver)
        await door.open(partial(FrontSession, door, next_hop, certificate, names.of), sockets)
    else:
        session = LmtpSession if listener.door == "lmtp" else BehindSession
        await door.open(partial(session, door, next_hop), sockets)
    return door
