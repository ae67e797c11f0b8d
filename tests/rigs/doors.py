"""A door in this process, on a thread; and clients and mail to try it with."""

import asyncio
import re
import smtplib
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import uvloop

from milterd.config import Config
from milterd.config.dkim import DkimSettings
from milterd.config.endpoint import Endpoint
from milterd.config.serving import Listener
from milterd.filter import Filter
from milterd.transport import Door, Scanner, open_door
from tests.rigs.ports import free_port

OFFLINE = Config(dkim=DkimSettings(verify=False))
ALICE, BOB, CAROL = "alice@example.org", "bob@example.org", "carol@example.org"
SENDER = "sender@example.net"


def listener_for(door: str, forward: int | None = None, **settings: Any) -> Listener:
    """On a free port of loopback, and with another for its next hop unless `forward` names one."""
    kind = {"protocol": door} if door in ("lmtp", "milter") else {"protocol": "smtp", "placement": door}
    next_hop = None if door == "milter" else Endpoint("127.0.0.1", forward or free_port())
    return Listener(
        **{"address": Endpoint("127.0.0.1", free_port()), "forward": next_hop, **kind, **settings}
    )


@contextmanager
def serving(listener: Listener, filter: Filter | None, config: Config = OFFLINE) -> Iterator[Door]:
    loop = uvloop.new_event_loop()
    door = loop.run_until_complete(open_door(listener, Scanner(config, filter)))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield door
    finally:
        asyncio.run_coroutine_threadsafe(door.close(), loop).result()
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.005), loop).result()  # for what was cancelled
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def letter(
    body: bytes = b"Shall we meet at noon?\r\n", headers: bytes = b"", subject: str = "Lunch"
) -> bytes:
    return (
        b"From: Sender <sender@example.net>\r\nTo: team@example.org\r\n"
        b"Date: Mon, 4 Jan 2027 10:00:00 +0000\r\n"
        b"Message-ID: <1@example.net>\r\nSubject: %s\r\n%s\r\n%s" % (subject.encode(), headers, body)
    )


def values_of(name: str, raw: bytes) -> list[str]:
    head = re.split(rb"\n\r?\n", raw, maxsplit=1)[0].decode(errors="replace")
    return re.findall(rf"(?im)^{name}[ \t]*: *(.*?)\r?$", head)


def body_of(raw: bytes) -> bytes:
    return raw.replace(b"\r\n", b"\n").partition(b"\n\n")[2]


def connect(listener: Listener | int, source: str = "127.0.0.1") -> smtplib.SMTP:
    """A client that has said EHLO, or LHLO."""
    is_lmtp = isinstance(listener, Listener) and listener.protocol == "lmtp"
    port = listener if isinstance(listener, int) else listener.address.port
    kind = smtplib.LMTP if is_lmtp else smtplib.SMTP
    client = kind("127.0.0.1", port, "client.example.net", source_address=(source, 0), timeout=60)
    client.ehlo()
    return client


def send(
    listener: Listener | int, raw: bytes, recipients: Sequence[str] = (ALICE,), source: str = "127.0.0.1"
) -> list[int]:
    """The code of the first refusal, or those after the message."""
    client = connect(listener, source)
    try:
        for command in (f"MAIL FROM:<{SENDER}>", *(f"RCPT TO:<{recipient}>" for recipient in recipients)):
            if (code := client.docmd(command)[0]) != 250:
                return [code]
        codes = [client.data(raw)[0]]
        return codes + [client.getreply()[0] for _ in recipients[1:] if isinstance(client, smtplib.LMTP)]
    finally:
        client.close()


def packet(command: bytes, data: bytes = b"") -> bytes:
    return struct.pack("!I", len(data) + 1) + command + data


MILTER_HELLO = packet(b"O", struct.pack("!III", 6, 0x1FF, 0x1FFFFF))


def milter_packets(raw: bytes, recipients: Sequence[str] = (ALICE,)) -> bytes:
    """One message, as Postfix sends it to a milter that owes no replies."""
    head, _, body = raw.partition(b"\r\n\r\n")
    fields = re.findall(rb"(?m)^([!-9;-~]+):(.*(?:\n[ \t].*)*)", head.replace(b"\r\n", b"\n"))
    packets = [packet(b"M", f"<{SENDER}>\0".encode())]
    packets += [packet(b"R", f"<{recipient}>\0".encode()) for recipient in recipients]
    packets += [packet(b"L", b"%s\0%s\0" % field) for field in fields]
    packets += [packet(b"N"), *(packet(b"B", body[at : at + 65535]) for at in range(0, len(body), 65535))]
    return b"".join(packets) + packet(b"E")


def ask_milter(port: int, packets: bytes) -> dict[str, str]:
    """The headers that the milter adds to one message; or its refusal, under "reply"."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as link, link.makefile("rb") as stream:
        link.sendall(MILTER_HELLO + packets)
        added = {}
        while (reply := stream.read(struct.unpack("!I", stream.read(4))[0])) != b"c":
            if reply.startswith(b"y"):
                return {"reply": reply[1:-1].decode()}
            if reply.startswith(b"i"):
                name, value, _ = reply[5:].decode().split("\0")
                added[name] = value.strip()
        return added
