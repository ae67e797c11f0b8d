"""A worker process: one event loop that serves every door.

SIGTERM, or the supervisor's death, finishes the messages in hand. `RETIRE`, after a reload, first lets open
sessions end by themselves: Postfix would deliver the rest of a session unscored if its milter hung up.
"""

import asyncio
import signal
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import uvloop

from milterd.config.endpoint import Endpoint
from milterd.daemon.preflight import CheckedConfig
from milterd.daemon.upkeep import Upkeep
from milterd.message.memo import collect_garbage_rarely
from milterd.metrics import Meter
from milterd.transport import Scanner, open_door

RETIRE = signal.SIGUSR1
RETIRE_SECONDS = 300
SCORING, NOT_SCORING = b"+", b"-"

_STORE_WAIT_SECONDS = 10
_HEARTBEAT_SECONDS = 2


Sockets = Mapping[Endpoint, Sequence[socket.socket]]


def run_worker(
    checked: CheckedConfig, sockets: Sockets, meter: Meter, supervisor: socket.socket, *, may_create: bool
) -> None:
    """While the loop turns, it keeps sending `SCORING` or `NOT_SCORING` to `supervisor`."""
    scanner = Scanner(checked.config, None, meter, checked.mailboxes)
    upkeep = Upkeep(checked, scanner, may_create=may_create)
    upkeep.has_tried.wait(_STORE_WAIT_SECONDS)
    collect_garbage_rarely()
    uvloop.new_event_loop().run_until_complete(_serve(checked, scanner, sockets, supervisor))
    upkeep.stop()


async def _serve(
    checked: CheckedConfig, scanner: Scanner, sockets: Sockets, supervisor: socket.socket
) -> None:
    loop, leaving = asyncio.get_running_loop(), asyncio.Event()
    linger_until = 0.0

    def leave(linger: float) -> None:
        nonlocal linger_until
        linger_until = time.monotonic() + linger
        leaving.set()

    def orphaned() -> None:
        loop.remove_reader(supervisor.fileno())
        leave(0)

    loop.add_signal_handler(signal.SIGTERM, leave, 0)
    loop.add_signal_handler(RETIRE, leave, RETIRE_SECONDS)
    loop.add_reader(supervisor.fileno(), orphaned)
    doors = [
        await open_door(listener, scanner, sockets[listener.address], checked.certificates.get(listener))
        for listener in scanner.config.listen
        if sockets[listener.address]  # none if it shares systemd's dual-stack socket with another
    ]
    beating = loop.create_task(_beat(scanner, supervisor))
    await leaving.wait()
    for door in doors:
        door.stop_listening()
    while time.monotonic() < linger_until:
        await asyncio.sleep(0.1)
        if all(door.is_empty for door in doors):
            break
    await asyncio.gather(*(door.close() for door in doors))
    beating.cancel()


async def _beat(scanner: Scanner, supervisor: socket.socket) -> None:
    while True:
        with suppress(OSError):
            supervisor.send(SCORING if scanner.filter else NOT_SCORING, socket.MSG_DONTWAIT)
        await asyncio.sleep(_HEARTBEAT_SECONDS)
