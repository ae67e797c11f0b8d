"""Read the IMAP replies that the learner needs (RFC 9051 §7). No I/O.

IMAPClient's own parser takes a folder called NIL for nothing, and fails on a lone "[" in a name or keyword.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz

from milterd.junk.folders import Counters

#: imaplib cuts a reply at each literal: the text before it and the literal, and at last the rest.
Reply = bytes | tuple[bytes, bytes]

_QUOTED = rb'"(?>[^"\\]|\\.)*+"'
_NAME = rb"(?P<name>" + _QUOTED + rb"|\S+)"
_LIST = re.compile(rb'\((?P<attributes>[^)]*)\) +(?:"\\?(?P<delimiter>.)"|NIL) +' + _NAME, re.I)
_STATUS = re.compile(_NAME + rb" +\((?P<items>[^)]*)\)")
_FETCH_ITEM = re.compile(
    rb'UID (?P<uid>\d+)|RFC822\.SIZE (?P<size>\d+)|FLAGS \((?P<flags>[^)]*)|INTERNALDATE "(?P<date>[^"]*)"'
    rb"|BODY\[(?P<section>[A-Z]*)[^\]]*\](?:<\d+>)? (?P<text>" + _QUOTED + rb"|\{\d+\}$)",
    re.I,
)


@dataclass(slots=True)
class Fetched:
    """What the server said of one message."""

    uid: int = 0
    size: int = 0
    received: float = 0
    flags: frozenset[bytes] = frozenset()  # in lower case
    sections: dict[bytes, bytes] = field(default_factory=dict)  # b"HEADER", or b"" for the message itself


def read_list(replies: Sequence[Reply]) -> Iterator[tuple[str, str, frozenset[str]]]:
    """Each folder's name, delimiter and attributes."""
    for found in filter(None, map(_LIST.match, _lines(replies))):
        attributes = frozenset(found["attributes"].decode("latin-1").lower().split())
        yield _name(found["name"]), (found["delimiter"] or b"").decode("latin-1"), attributes


def read_status(replies: Sequence[Reply]) -> Iterator[tuple[str, Counters]]:
    for found in filter(None, map(_STATUS.match, _lines(replies))):
        words = found["items"].upper().split()
        items = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        with suppress(KeyError):
            numbers = items[b"UIDVALIDITY"], items[b"UIDNEXT"], items[b"MESSAGES"]
            yield _name(found["name"]), Counters(*numbers, items.get(b"HIGHESTMODSEQ", 0))


def read_numbers(replies: Sequence[Reply]) -> list[int]:
    return [int(word) for line in _lines(replies) for word in line.split()]


def read_vanished(replies: Sequence[Reply], among: range) -> int:
    """How many UIDs of `among` the replies name (RFC 7162 §3.2.10)."""
    count = 0
    for line in _lines(replies):
        if line.upper().startswith(b"(EARLIER)"):
            for part in line.split()[-1].split(b","):
                ends = [int(end) for end in part.split(b":")]
                count += len(range(max(min(ends), among.start), min(max(ends) + 1, among.stop)))
    return count


def read_fetch(replies: Sequence[Reply]) -> Iterator[Fetched]:
    """A reply that was cut short gives nothing."""
    message = Fetched()
    for piece in replies:
        text, literal = piece if isinstance(piece, tuple) else (piece, None)
        for item in _FETCH_ITEM.finditer(text):
            match item.lastgroup:
                case "uid":
                    message.uid = int(item["uid"])
                case "size":
                    message.size = int(item["size"])
                case "flags":
                    message.flags = frozenset(item["flags"].lower().split())
                case "date":
                    message.received = _moment(item["date"])
                case "text":
                    value = _unquote(item["text"]) if item["text"].startswith(b'"') else literal
                    message.sections[item["section"].upper()] = value or b""
        if literal is None:
            yield message
            message = Fetched()


def quote(text: bytes) -> bytes:
    return b'"' + re.sub(rb'(["\\])', rb"\\\1", text) + b'"'


def _unquote(text: bytes) -> bytes:
    return re.sub(rb"\\(.)", rb"\1", text[1:-1]) if text.startswith(b'"') else text


def _name(text: bytes) -> str:
    return _unquote(text).decode("latin-1")


def _moment(date: bytes) -> float:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(date.decode("latin-1").replace("-", " ", 2)):
            return mktime_tz(parts)
    return 0


def _lines(replies: Sequence[Reply]) -> Iterator[bytes]:
    """Each reply joined again, with any literal as a quoted string."""
    line = b""
    for piece in replies:
        if isinstance(piece, tuple):
            line += piece[0].rpartition(b"{")[0] + quote(piece[1])
        elif piece is not None:
            yield line + piece
            line = b""
