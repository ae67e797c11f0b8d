"""Load clients for the three doors. Each message gets a connection of its own, on loopback.

Messages are encoded before the clock starts, and all clients share one event loop, so that they take little
from the cores that they share with the filter. A message that comes back unscored stops the benchmark.
"""

import asyncio
import ipaddress
import itertools
import re
import struct
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

import uvloop

from milterd.message.headers import header_end, header_start

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
# Sends one message, and gives the score that the filter put on it.
Delivery = Callable[[], Awaitable[bytes]]

# libmilter's mfdef.h: for each command, the flag that declines it and the flag that waives its reply.
_MILTER_FLAGS = {
    b"C": (1 << 0, 1 << 12),
    b"H": (1 << 1, 1 << 13),
    b"M": (1 << 2, 1 << 14),
    b"R": (1 << 3, 1 << 15),
    b"T": (1 << 9, 1 << 16),
    b"L": (1 << 5, 1 << 7),
    b"N": (1 << 6, 1 << 18),
    b"B": (1 << 4, 1 << 19),
}
SOURCE = "127.0.0.7"
_LEADING_SPACE = 1 << 20
_BODY_CHUNK = 65_535
_PATIENCE_SECONDS = 60
_XFORWARD = (  # as Postfix sends it
    "XFORWARD NAME=mail.example.com ADDR={} PORT=50000",
    "XFORWARD PROTO=ESMTP HELO=mail.example.com IDENT=4F1A72C0E1 SOURCE=REMOTE",
)


class BenchmarkError(Exception):
    """The filter did not do the work that was to be timed."""


class Timing(NamedTuple):
    start: float
    end: float
    score: bytes


def deliveries(
    door: str, port: int, mail: Iterable[tuple[bytes, Sequence[str]]], sources: Iterable[str] = (SOURCE,)
) -> list[Delivery]:
    """Prepare (message, recipients) pairs for a door. The client has each of `sources` in turn."""
    wire = ((re.sub(rb"\r?\n", b"\r\n", raw[header_start(raw) :]), to) for raw, to in mail)
    sent = zip(wire, itertools.cycle(sources))
    if door == "milter":
        flags = uvloop.run(_milter_flags(port))
        return [_by_milter(port, flags, *pair, source) for pair, source in sent]
    return [_by_smtp(port, door == "lmtp", *pair, source) for pair, source in sent]


def strangers(count: int) -> list[str]:
    """Loopback addresses, all different."""
    return [str(ipaddress.ip_address("127.1.0.1") + number) for number in range(count)]


def send(queue: Iterable[Delivery], clients: int) -> list[Timing]:
    pending, timings = iter(queue), []

    async def client() -> None:
        for delivery in pending:
            start = time.monotonic()
            async with asyncio.timeout(_PATIENCE_SECONDS):
                score = await delivery()
            timings.append(Timing(start, time.monotonic(), score))

    async def together() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    uvloop.run(together())
    return timings


def _packet(command: bytes, data: bytes = b"") -> bytes:
    return struct.pack("!Ic", 1 + len(data), command) + data


async def _milter_reply(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    reply = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
    return reply[:1], reply[1:]


async def _negotiate(streams: Streams) -> int:
    """Offer protocol 6 with every action and every flag, as Postfix does."""
    streams[1].write(_packet(b"O", struct.pack("!3I", 6, (1 << 9) - 1, (1 << 21) - 1)))
    return int.from_bytes((await _milter_reply(streams[0]))[1][8:12])


async def _milter_flags(port: int) -> int:
    streams = await asyncio.open_connection("127.0.0.1", port)
    with closing(streams[1]):
        flags = await _negotiate(streams)
        streams[1].write(_packet(b"Q"))
        return flags


def _milter_turns(flags: int, raw: bytes, recipients: Sequence[str], source: str) -> list[bytes]:
    """What is sent between one reply and the next."""
    end = header_end(raw)
    head, body = raw[:end].replace(b"\0", b"").replace(b"\r\n", b"\n"), raw[end:].removeprefix(b"\r\n")
    fields = [field.partition(b":") for field in re.split(rb"\n(?![ \t])", head) if field]
    space = b"" if flags & _LEADING_SPACE else b" "
    commands = [
        (b"C", b"mail.example.com\x004" + struct.pack("!H", 50_000) + source.encode() + b"\0"),
        (b"H", b"mail.example.com\0"),
        (b"M", b"<sender@example.com>\0"),
        *((b"R", f"<{recipient}>\0".encode()) for recipient in recipients),
        (b"T", b""),
        *((b"L", name + b"\0" + value.removeprefix(space) + b"\0") for name, _, value in fields),
        (b"N", b""),
        *((b"B", body[at : at + _BODY_CHUNK]) for at in range(0, len(body), _BODY_CHUNK)),
    ]
    turns: list[list[bytes]] = [[]]
    for command, data in commands:
        declined, waived = _MILTER_FLAGS[command]
        if not flags & declined:
            turns[-1].append(_packet(command, data))
            if not flags & waived:
                turns.append([])
    turns[-1].append(_packet(b"E"))
    return [b"".join(turn) for turn in turns]


def _by_milter(port: int, flags: int, raw: bytes, recipients: Sequence[str], source: str) -> Delivery:
    turns = _milter_turns(flags, raw, recipients, source)

    async def deliver() -> bytes:
        reader, writer = streams = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            await _negotiate(streams)
            score = b""
            for turn in turns:
                writer.write(turn)
                while (reply := await _milter_reply(reader))[0] not in b"acdrty":
                    # Our header, or the one that the benchmark's rspamd adds.
                    if found := re.search(rb"X-Spam(?:-Probability)?\0 ?([^\0]+)", reply[1]):
                        score = found[1]
            writer.write(_packet(b"Q"))
        if not score:
            raise BenchmarkError(f"the milter on port {port} passed a message unscored")
        return score

    return deliver


async def _smtp_replies(streams: Streams, commands: bytes, count: int) -> bytes:
    """Send `commands`, and return the last of `count` replies."""
    streams[1].write(commands)
    while count:
        line = await streams[0].readline()
        if not line.startswith((b"2", b"354")):
            raise BenchmarkError(f"the proxy answered {line!r}")
        count -= line[3:4] != b"-"
    return line


def _by_smtp(port: int, lmtp: bool, raw: bytes, recipients: Sequence[str], source: str) -> Delivery:
    hello = b"%s mail.example.com\r\n" % (b"LHLO" if lmtp else b"EHLO")
    envelope = ["MAIL FROM:<sender@example.com>", *(f"RCPT TO:<{to}>" for to in recipients), "DATA"]
    if lmtp:
        envelope[:0] = [line.format(source) for line in _XFORWARD]
    commands = "".join(f"{line}\r\n" for line in envelope).encode()
    content = re.sub(rb"(?m)^\.", b"..", raw).removesuffix(b"\r\n") + b"\r\n.\r\n"

    async def deliver() -> bytes:
        streams = await asyncio.open_connection("127.0.0.1", port, local_addr=(source, 0))
        with closing(streams[1]):
            await _smtp_replies(streams, b"", 1)
            await _smtp_replies(streams, hello, 1)
            await _smtp_replies(streams, commands, len(envelope))
            reply = await _smtp_replies(streams, content, len(recipients) if lmtp else 1)
            await _smtp_replies(streams, b"QUIT\r\n", 1)
        return reply.split()[-1]  # the sink ends its reply with the score

    return deliver
