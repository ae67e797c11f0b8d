"""Whether milterd answers at each door, Postfix sends mail there, and the next hop will take it."""

import asyncio
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from milterd.admin.doctor.finding import RECONNECT, Finding
from milterd.admin.postfix.names import is_connected
from milterd.admin.postfix.setup import PostfixSetup
from milterd.config import Config
from milterd.config.endpoint import Endpoint
from milterd.config.imap import is_loopback
from milterd.config.serving import Listener
from milterd.transport import NextHopError, probe, require_xclient

_SECONDS = 5
# libmilter's mfdef.h: SMFIC_OPTNEG with version 6 and every action and step; then SMFIC_QUIT.
_MILTER_OFFER = struct.pack("!IcIII", 13, b"O", 6, 0x1FF, 0x1FFFFF)
_MILTER_QUIT = struct.pack("!Ic", 1, b"Q")
_START = "start milterd: systemctl start milterd, or milterd serve"


def check_doors(config: Config) -> Iterator[Finding]:
    addresses = [listener.address for listener in config.listen]
    postfix = PostfixSetup.read() if addresses else None
    for at, listener in enumerate(config.listen):
        if listener.address in (*addresses[:at], config.metrics.address):
            text = f"{listener.address} is the address of two listeners"
            yield Finding("fault", "listener", text, "give each its own")
            continue
        is_wired = bool(postfix and is_connected(postfix, listener))
        yield (found := _check_listener(listener, is_wired))
        if postfix and not is_wired:
            text = f"this host's Postfix is not set up for the {listener.door} door at {listener.address}"
            # No other host's Postfix can reach a door on loopback.
            is_idle = found.level == "ok" and is_loopback(listener.address.host or "localhost")
            yield Finding("fault" if is_idle else "advice", "Postfix", text, RECONNECT)
    hops = {(listener.door, listener.forward): listener for listener in config.listen if listener.forward}
    yield from map(_check_next_hop, hops.values())


def _check_listener(listener: Listener, is_wired: bool) -> Finding:
    door = f"the {listener.door} door at {listener.address}"
    try:
        with _connect(listener.address) as connection:
            is_ours = _answers_as_milterd(listener, connection)
    except (ConnectionRefusedError, FileNotFoundError):
        if listener.address.path and not listener.address.path.parent.is_dir():
            return Finding(
                "fault", "listener", f"the folder of {door} is missing", "create it for the service's user"
            )
        if is_wired:
            return Finding(
                "fault", "listener", f"Postfix relies on {door}, but nothing listens there", _START
            )
        return Finding("advice", "listener", f"nothing listens yet at {door}", _START)
    except OSError as error:
        text = f"cannot reach {door}: {error.strerror or error}"
        return Finding("fault", "listener", text, "set address to one of this host's")
    if is_ours:
        return Finding("ok", "listener", f"{door} answers")
    fix = "if another program has that address, stop it or choose another; else see milterd's log"
    return Finding("fault", "listener", f"what listens at {door} does not answer as milterd does", fix)


def _connect(address: Endpoint) -> socket.socket:
    if not address.path:
        # From the same address, so that one which is not this host's fails here, as it would for `serve`.
        return socket.create_connection((address.host, address.port), _SECONDS, (address.host, 0))
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(_SECONDS)
        connection.connect(str(address.path))
    except OSError:
        connection.close()
        raise
    return connection


def _answers_as_milterd(listener: Listener, connection: socket.socket) -> bool:
    is_milter, answer = listener.door == "milter", b""
    with suppress(OSError), connection.makefile("rb") as replies:
        if is_milter:
            connection.sendall(_MILTER_OFFER)
        answer = replies.read(5) if is_milter else replies.readline(1000)
        connection.sendall(_MILTER_QUIT if is_milter else b"QUIT\r\n")
    # A milter gives no name. A door on a public address refuses us, unless trusted_networks lists that too.
    return answer[4:] == b"O" if is_milter else b"milterd" in answer or b"4.7.0 Access denied" in answer


def _check_next_hop(listener: Listener) -> Finding:
    server = "Dovecot's LMTP service" if listener.door == "lmtp" else "Postfix"
    try:
        extensions = asyncio.run(probe(replace(listener, forward_timeout=_SECONDS)))
    except NextHopError as error:
        return Finding(
            "fault", "next hop", f"{listener.forward}: {error}", f"start {server}; if it runs, {RECONNECT}"
        )
    if listener.door == "front":
        try:
            require_xclient(extensions)
        except NextHopError as error:
            return Finding("fault", "next hop", f"{listener.forward}: {error}", RECONNECT)
        return Finding("ok", "next hop", f"{listener.forward} answers, and offers XCLIENT")
    if listener.protocol == "smtp" and not {"XFORWARD", "XCLIENT"} & extensions.keys():
        text = f"{listener.forward} offers no XFORWARD, so Postfix logs all mail as from loopback"
        return Finding("advice", "next hop", text, RECONNECT)
    return Finding("ok", "next hop", f"{listener.forward} answers")
