"""The milter protocol, version 6, with no I/O: the MTA's bytes in, replies and whole messages out.

It asks to owe no reply but the last, so a message costs one round trip. An MTA that cannot agree, back to
version 2, is answered at every step. The numbers are those of libmilter's mfdef.h and mfapi.h.
"""

import re
import struct
from collections.abc import Callable, Sequence
from functools import cache

from milterd.message.headers import Header
from milterd.transport.core.scanner import MAX_RECIPIENTS
from milterd.transport.core.spool import Spool

MAX_PACKET = 16 * 1024 * 1024

_OPTIONS, _MACROS, _CONNECT, _HELO, _MAIL, _RCPT, _DATA, _UNKNOWN = b"ODCHMRTU"
_HEADER, _END_OF_HEADERS, _BODY, _END, _ABORT, _QUIT, _QUIT_AND_REUSE = b"LNBEAQK"
_NO_REPLY = {
    _HEADER: 0x80, _CONNECT: 0x1000, _HELO: 0x2000, _MAIL: 0x4000, _RCPT: 0x8000,
    _DATA: 0x10000, _UNKNOWN: 0x20000, _END_OF_HEADERS: 0x40000, _BODY: 0x80000,
}  # fmt: skip
_LEADING_SPACE = 0x100000  # header values come as they were written, which DKIM needs
_WANTED = sum(_NO_REPLY.values()) | _LEADING_SPACE
_MAY_ADD, _MAY_CHANGE = 0x01, 0x10

_PREFIX = struct.Struct("!IB")
_NUMBER = struct.Struct("!I")
_THREE_NUMBERS = struct.Struct("!III")
_CONTINUE = _PREFIX.pack(1, ord("c"))
_MAX_ADDRESS = 1024


class ProtocolError(Exception):
    """The peer does not speak the milter protocol."""


class Transaction:
    """One message and its envelope."""

    def __init__(self, content: Spool, sender: bytes = b"") -> None:
        self.content = content
        self.sender = sender
        self.recipients: list[bytes] = []
        #: The sender's copies of each header of ours, as it spelt them.
        self.forged: dict[bytes, list[bytes]] = {}
        self.is_in_body = False


class MilterCodec:
    """Call `feed`; then send `replies`; and if it returned a message, answer with `accept` or `reject`."""

    def __init__(self, own_headers: frozenset[bytes], new_spool: Callable[[], Spool]) -> None:
        self.replies = bytearray()
        self.transaction: Transaction | None = None
        self.has_quit = False
        self.helo = b""
        self._own_headers = own_headers
        self._own_header = _any_field_of(own_headers)
        self._new_spool = new_spool
        self._unread = bytearray()
        self._needed = 0
        self._version = self._actions = self._flags = 0
        self._connect = b""
        self._macros: dict[bytes, bytes] = {}  # by stage, unparsed until asked for

    def feed(self, data: bytes) -> Transaction | None:
        """Read up to the end of a message. After answering it, feed `b""` to read on."""
        if self._unread:
            self._unread += data
            if len(self._unread) < self._needed:
                return None
            data = bytes(self._unread)
        at, ended = 0, None
        self._needed = _PREFIX.size
        while len(data) - at >= _PREFIX.size and not ended and not self.has_quit:
            length, command = _PREFIX.unpack_from(data, at)
            if not 0 < length <= MAX_PACKET:
                raise ProtocolError(f"a packet of {length} bytes")
            if command != _OPTIONS and not self._version:
                raise ProtocolError("a command before the negotiation")
            end, count = at + 4 + length, 1
            if end > len(data):
                self._needed = end - at
                break
            if command == _HEADER:
                end, count = self._take_headers(data, at)
            else:
                ended = self._step(command, data[at + 5 : end])
            if command in _NO_REPLY and not self._flags & _NO_REPLY[command]:
                self.replies += _CONTINUE * count
            at = end
        self._unread[:] = data[at:]
        return ended

    def hold(self, data: bytes) -> None:
        """Keep bytes that come while a message is unanswered, for the next `feed`."""
        self._unread += data

    def macros(self) -> dict[bytes, bytes]:
        """The latest value that the MTA gave for each."""
        values: dict[bytes, bytes] = {}
        for pairs in self._macros.values():
            words = pairs.split(b"\0")
            values.update(zip(words[::2], words[1::2], strict=False))
        return values

    @property
    def client(self) -> tuple[bytes, int]:
        """The SMTP client's address and port."""
        place = self._connect.partition(b"\0")[2]
        return place[3:].rstrip(b"\0"), int.from_bytes(place[1:3])

    def accept(self, add: Sequence[Header]) -> None:
        """Let the message through, with `add` on top and without the sender's copies of our headers."""
        assert self.transaction
        if self._actions & _MAY_CHANGE:
            for names in self.transaction.forged.values():
                while names:  # from the last: a deletion renumbers those after it
                    self._reply(b"m", _NUMBER.pack(len(names)) + names.pop() + b"\0\0")
        if self._actions & _MAY_ADD:
            space = " " if self._flags & _LEADING_SPACE else ""
            for field, value in reversed(add):
                header = f"{field}\0{space}{value}\0".encode()
                if self._version > 2:
                    self._reply(b"i", _NUMBER.pack(0) + header)
                else:
                    self._reply(b"h", header)
        self.replies += _CONTINUE
        self.forget_message()

    def reject(self, reply: bytes) -> None:
        self._reply(b"y", reply + b"\0")
        self.forget_message()

    def forget_message(self) -> None:
        if self.transaction:
            self.transaction.content.close()
        self.transaction = None
        self._macros = {stage: pairs for stage, pairs in self._macros.items() if stage in (b"C", b"H")}

    def _step(self, command: int, data: bytes) -> Transaction | None:
        if command == _OPTIONS:
            self._negotiate(data)
        elif command == _MACROS:
            self._macros[data[:1]] = data[1:]
        elif command == _MAIL:
            if self.transaction:
                self.transaction.content.close()
            self.transaction = Transaction(self._new_spool(), data.partition(b"\0")[0])
        elif command == _RCPT:
            if len(recipients := self._current().recipients) < MAX_RECIPIENTS:
                recipients.append(data.partition(b"\0")[0][:_MAX_ADDRESS])
        elif command in (_BODY, _END):  # the end may carry the body's last piece
            self._take_body(data)
            return self.transaction if command == _END else None
        elif command == _CONNECT:
            self._connect, self.helo = data, b""
        elif command == _HELO:
            self.helo = data.partition(b"\0")[0]
        elif command == _ABORT:
            self.forget_message()
        elif command in (_QUIT, _QUIT_AND_REUSE):
            self.forget_message()
            self._macros.clear()
            self.has_quit = command == _QUIT
        elif command not in _NO_REPLY:
            raise ProtocolError(f"unknown command {command:#x}")
        return None

    def _negotiate(self, data: bytes) -> None:
        if len(data) < _THREE_NUMBERS.size:
            raise ProtocolError("a short negotiation")
        version, actions, flags = _THREE_NUMBERS.unpack_from(data)
        if version < 2:
            raise ProtocolError(f"version {version}")
        agreed = min(version, 6), actions & (_MAY_ADD | _MAY_CHANGE), flags & _WANTED
        self._version, self._actions, self._flags = agreed
        self._reply(b"O", _THREE_NUMBERS.pack(*agreed))

    def _current(self) -> Transaction:
        self.transaction = self.transaction or Transaction(self._new_spool())
        return self.transaction

    def _take_body(self, data: bytes) -> None:
        transaction = self._current()
        if not transaction.is_in_body:
            transaction.is_in_body = True
            transaction.content.write(b"\r\n")
        transaction.content.write(data)

    def _take_headers(self, data: bytes, at: int) -> tuple[int, int]:
        """Most packets are headers, so a run of them is handled in bulk. Returns its end and its length."""
        fields, size, unpack = [], len(data), _PREFIX.unpack_from
        while at + 5 <= size:
            length, command = unpack(data, at)
            end = at + 4 + length
            if command != _HEADER or end > size or not length:
                break
            fields.append(data[at + 5 : end - 1])  # name, NUL, value
            at = end
        transaction, block = self._current(), b"\n".join(fields) + b"\n"
        if self._own_header.search(b"\n" + block):
            for name, _, _ in (field.partition(b"\0") for field in fields):
                if name.lower() in self._own_headers:
                    transaction.forged.setdefault(name.lower(), []).append(name)
        block = block.replace(b"\0", b":" if self._flags & _LEADING_SPACE else b": ")
        if b"\r" in block:  # Postfix folds with a bare LF, but another MTA may not
            block = block.replace(b"\r\n", b"\n")
        transaction.content.write(block.replace(b"\n", b"\r\n"))
        return at, len(fields)

    def _reply(self, code: bytes, data: bytes = b"") -> None:
        self.replies += _NUMBER.pack(len(data) + 1) + code + data


@cache
def _any_field_of(names: frozenset[bytes]) -> re.Pattern[bytes]:
    return re.compile(rb"\n(?i:%s)" % b"|".join(map(re.escape, names)))
