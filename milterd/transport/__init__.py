"""The doors: SMTP, LMTP and milter. They carry bytes, and ask the filter for header edits.

door = await open_door(listener, Screen(config, filter))
...
await door.close()
"""

import socket
from collections.abc import Sequence
from functools import partial

from milterd.config.serving import Listener
from milterd.transport.behind import BehindSession, LmtpSession
from milterd.transport.door import Door
from milterd.transport.front import Front, FrontSession
from milterd.transport.milter import MilterConnection
from milterd.transport.next_hop import NextHop
from milterd.transport.screen import Screen
from milterd.transport.sockets import listening_sockets

__all__ = ["Door", "Screen", "open_door"]


async def open_door(listener: Listener, screen: Screen, sockets: Sequence[socket.socket] = ()) -> Door:
    """Serve on the running loop, from `sockets` or else at the listener's own address."""
    door = Door(listener, screen)
    sockets = sockets or listening_sockets(listener.address)
    if listener.door == "milter":
        await door.open(partial(MilterConnection, door), sockets)
        return door
    next_hop = NextHop(listener, screen.config.workers)
    door.on_close.callback(next_hop.close)
    if listener.door == "front":
        await door.open(partial(FrontSession, door, next_hop, Front(listener, screen.config.dkim)), sockets)
    else:
        await door.open(
            partial(LmtpSession if listener.door == "lmtp" else BehindSession, door, next_hop), sockets
        )
    return door
