"""A next hop that records what it is told, and misbehaves on request."""

import re
import socket
import socketserver
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from tests.rigs.ports import free_port

EXTENSIONS = (
    "PIPELINING", "SIZE 0", "8BITMIME", "SMTPUTF8", "DSN",
    "XCLIENT NAME ADDR PROTO HELO REVERSE_NAME PORT LOGIN", "XFORWARD NAME ADDR PROTO HELO SOURCE PORT IDENT",
)  # fmt: skip
HANG_UP, SILENCE = b"hang up", b"silence"

_USUAL = {b"DATA": b"354 Go on", b"QUIT": b"221 Bye", b"XCLIENT": b"220 sink.example.org"}


@dataclass
class Delivery:
    #: The MAIL command, and each RCPT command that was accepted.
    envelope: list[bytes] = field(default_factory=list)
    content: bytes = b""


class Sink:
    """Speaks SMTP and LMTP. `answer` may replace the reply to a command, or to `b"."`, the end of data."""

    def __init__(self, extensions: Iterable[str] = EXTENSIONS) -> None:
        self.port = free_port()
        self.extensions = list(extensions)
        self.answer: Callable[[bytes], bytes | None] = lambda command: None
        self.commands: list[bytes] = []
        self.deliveries: list[Delivery] = []
        self.open_connections: set[socket.socket] = set()
        self.connections = 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._server = _Server(("127.0.0.1", self.port), self._serve)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self.hang_up()

    def hang_up(self) -> None:
        for connection in list(self.open_connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _serve(self, connection: socket.socket, *_: object) -> None:
        self.connections += 1
        self.open_connections.add(connection)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), connection.makefile("rb") as lines:
            self._converse(connection, lines)
        self.open_connections.discard(connection)

    def _converse(self, connection: socket.socket, lines: Iterable[bytes]) -> None:
        connection.sendall(b"220 sink.example.org ready\r\n")
        delivery, is_lmtp = Delivery(), False
        for line in lines:
            command = line.removesuffix(b"\r\n")
            verb = command.partition(b" ")[0]
            self.commands.append(command)
            is_lmtp |= verb == b"LHLO"
            reply = self._reply(connection, command, self._usual(verb, delivery))
            if verb == b"RSET":
                delivery = Delivery()
            elif verb in (b"MAIL", b"RCPT") and reply.startswith(b"250"):
                delivery.envelope.append(command)
            elif reply.startswith(b"354"):
                delivery.content = _read_data(lines)
                if (self.answer(b".") or b"250").startswith(b"250"):
                    self.deliveries.append(delivery)
                for _ in delivery.envelope[1:] if is_lmtp else (1,):
                    self._reply(connection, b".", b"250 2.0.0 Ok: queued as Q%d" % len(self.deliveries))
                delivery = Delivery()

    def _usual(self, verb: bytes, delivery: Delivery) -> bytes:
        if verb in (b"EHLO", b"LHLO"):
            return "\r\n250-".join(["250-sink.example.org", *self.extensions]).encode() + b"\r\n250 HELP"
        accepted = len(delivery.envelope)
        in_order = {b"MAIL": accepted == 0, b"RCPT": accepted >= 1, b"DATA": accepted >= 2}.get(verb, True)
        return _USUAL.get(verb, b"250 Ok") if in_order else b"503 Out of order"

    def _reply(self, connection: socket.socket, command: bytes, usual: bytes) -> bytes:
        reply = self.answer(command) or usual
        if reply == HANG_UP:
            raise ConnectionAbortedError
        if reply != SILENCE:
            connection.sendall(reply + b"\r\n")
        return reply


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024


def _read_data(lines: Iterable[bytes]) -> bytes:
    """As the most gullible server would: a lone dot between any line ends is the end."""
    content = []
    for line in lines:
        if re.search(rb"(?:^|\r)\.[\r\n]", line):
            return b"".join(content)
        content.append(line.removeprefix(b"."))
    raise ConnectionAbortedError
