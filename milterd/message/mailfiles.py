"""Read the messages in one file, in whatever form a mail program stored them."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain, pairwise
from typing import IO, Any, NamedTuple

from milterd.message.headers import header_end, header_start

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# RFC 4155: a sender and a date follow. A sentence that starts with "From" has neither.
_MBOX_LINE = re.compile(rb"From (?:\S*+\s*+$|(?=.*\d\d:\d\d).*\d{4})")
_QUOTED_FROM = re.compile(rb">+From ")
_FOLDER_DATA = b"Subject: DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA"
_EMLX_LENGTH = re.compile(rb"\d{1,10} *+\n")
_EMLX_FLAGS = re.compile(rb"<key>flags</key>\s*+<integer>(\d{1,20})")
_EMLX_DELETED = 2
_DOVEADM_UID = re.compile(rb"uid: \d++\n")
# Until a folder is compacted, a message that was deleted or moved stays in it with one of these marks:
# Thunderbird's bits for "expunged" and for IMAP's \Deleted, and the flag of Dovecot, mutt and Alpine.
_MARKED_DELETED = re.compile(
    rb"(?im)^(?:X-Mozilla-Status: ...[89a-f]|X-Mozilla-Status2: ..[2367abef].....|X-Status: \w*D\w*)\s*$"
)
_CUT = (OSError, EOFError)
_EXPORT = "export the mail with: doveadm fetch -u USER 'uid text' mailbox FOLDER undeleted > FILE"
_REFUSED = [
    (re.compile(magic, re.DOTALL), cause)
    for magic, cause in {
        rb"2 M[0-9a-f]+ C[0-9a-f]+\n": f"it is in Dovecot's sdbox or mdbox format; {_EXPORT}",
        rb"Dovecot-LZ4": f"Dovecot compressed it with lz4; {_EXPORT}",
        rb"CRYPTED\x03\x07": f"Dovecot encrypted it; {_EXPORT}",
        rb"PK\x03\x04|\x04\x22\x4d\x18|7z\xbc\xaf|.{257}ustar[\0 ]": "it is an archive; unpack it first",
        rb"!BDN|\xd0\xcf\x11\xe0": "it is an Office or Outlook file; save the mail as .eml files",
    }.items()
]


class Mail(NamedTuple):
    name: str
    raw: bytes


class Unreadable(NamedTuple):
    """Something that was skipped. It is no fault if it was left out on purpose, as deleted mail is."""

    name: str
    cause: str
    is_fault: bool = True


def messages_in(name: str, file: BufferedReader, *, single: bool = False) -> Iterator[Mail | Unreadable]:
    """With `single`, the file is one message whatever its lines look like, as in a Maildir."""
    unpack, errors = _packing(file.peek(6))
    try:
        stream: IO[bytes] = unpack(file) if unpack else file
        first = stream.readline().removeprefix(_BYTE_ORDER_MARK)
        while first.isspace():
            first = stream.readline()
        if _EMLX_LENGTH.fullmatch(first):
            yield _in_emlx(name, int(first), stream.read())
        elif _DOVEADM_UID.fullmatch(first) and not single:
            yield from _numbered(name, _doveadm_messages(stream))
        elif first.startswith(b"From ") and header_start(first) and not single:
            yield from _numbered(name, _mbox_messages(stream))
        else:
            yield _checked(name, first + stream.read())
    except errors as error:
        yield Unreadable(name, f"it cannot be unpacked: {error}")


def left_out_as_deleted(name: str, count: int) -> Unreadable:
    return Unreadable(name, f"{count:,} {'message' if count == 1 else 'messages'} marked as deleted", False)


def _packing(start: bytes) -> tuple[Any, tuple[type[Exception], ...]]:
    """The function that opens a compressed file, and what it raises on a damaged one."""
    if start.startswith(b"\x1f\x8b"):
        return gzip.open, (*_CUT, zlib.error)
    if re.match(rb"BZh[1-9]1A", start):
        return bz2.open, _CUT
    if start.startswith(b"\xfd7zXZ"):
        return lzma.open, (*_CUT, lzma.LZMAError)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        import pyzstd

        return pyzstd.open, (*_CUT, pyzstd.ZstdError)
    return None, ()


def _checked(name: str, raw: bytes) -> Mail | Unreadable:
    if not raw or raw.isspace():
        return Unreadable(name, "it is empty")
    for magic, cause in _REFUSED:
        if magic.match(raw) and not header_end(raw, 0, 300):
            return Unreadable(name, cause)
    if b"\n" not in raw and b"\r" in raw.rstrip():
        return Unreadable(name, "its lines end in CR alone; convert them to LF or CRLF")
    if _FOLDER_DATA in raw[:400] and b"\nX-IMAP: " in raw[:600]:
        return Unreadable(name, "it is the IMAP server's own record", False)
    if header_end(raw) == header_start(raw) and (b"\0" in raw[:1024] or raw.startswith((b"%PDF-", b"<"))):
        return Unreadable(name, "it is not mail: it has no headers and is not plain text")
    return Mail(name, raw)


def _in_emlx(name: str, length: int, rest: bytes) -> Mail | Unreadable:
    """Apple Mail writes the message's length, the message, and then a list of properties."""
    flags = _EMLX_FLAGS.search(rest, length)
    if flags and int(flags[1]) & _EMLX_DELETED:
        return left_out_as_deleted(name, 1)
    return _checked(name, rest[:length])


def _numbered(name: str, messages: Iterator[bytes]) -> Iterator[Mail | Unreadable]:
    deleted = 0
    for number, (raw, following) in enumerate(pairwise(chain(messages, [None])), 1):
        assert raw is not None
        raw = raw.lstrip(b"\r\n")
        if _MARKED_DELETED.search(raw, 0, header_end(raw)):
            deleted += 1
        else:
            yield _checked(name if number == 1 and following is None else f"{name}#{number}", raw)
    if deleted:
        yield left_out_as_deleted(name, deleted)


def _mbox_messages(lines: Iterator[bytes]) -> Iterator[bytes]:
    message: list[bytes] = []
    for line, following in pairwise(chain(lines, [b""])):
        if line.startswith(b"From ") and _MBOX_LINE.match(line[:200]) and header_end(following, 0):
            yield b"".join(message)
            message.clear()
        else:
            message.append(line[1:] if line.startswith(b">") and _QUOTED_FROM.match(line) else line)
    yield b"".join(message)


def _doveadm_messages(lines: Iterator[bytes]) -> Iterator[bytes]:
    """`doveadm fetch 'uid text'` writes "uid: N", "text:", the message, and a form feed before the next."""
    message: list[bytes] = []
    for line in lines:
        if message[-1:] == [b"\f\n"] and _DOVEADM_UID.fullmatch(line):
            yield b"".join(message[1:-1])
            message.clear()
        else:
            message.append(line)
    yield b"".join(message[1:]).removesuffix(b"\f\n")
