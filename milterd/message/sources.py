"""Find messages on disk: in a file, an mbox, a folder, a Maildir or a corpus."""

import os
import re
import sys
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from milterd.errors import MilterdError
from milterd.message.headers import header_end, header_start

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# RFC 4155: a sender and a date follow. A sentence that starts with "From" has neither.
_MBOX_LINE = re.compile(rb"From (?:\S*+\s*+$|(?=.*\d\d:\d\d).*\d{4})")
_QUOTED_FROM = re.compile(rb">+From ")
# What servers and mail clients keep beside the mail.
_NOT_MAIL = re.compile(
    r"(?i)\..*|dovecot[.-](?:index|list|mailbox|uid|keywords|acl|quota|sieve|svbin|shared)[^ ]*|courier[a-z]+"
    r"|maildirfolder|maildirsize|subscriptions|.*\.msf|desktop\.ini|thumbs\.db"
)
_FOLDER_DATA = b"Subject: DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA"


class Mail(NamedTuple):
    name: str
    raw: bytes


class Unreadable(NamedTuple):
    name: str
    cause: str


def mail_in(path: Path) -> Iterator[Mail | Unreadable]:
    """Every message at `path`, in a stable order. `-` is standard input. A missing path raises at once."""
    if str(path) == "-":
        return _in_stream("-", sys.stdin.buffer)
    try:
        path.stat()
    except OSError as error:
        raise MilterdError(f"{path}: {error.strerror}") from None
    return _in_folder(path) if path.is_dir() else _in_file(path)


def read_file(path: Path) -> Mail | Unreadable:
    """The one message in a file."""
    try:
        return _checked(str(path), path.read_bytes())
    except OSError as error:
        return Unreadable(str(path), error.strerror or str(error))


def read_index(corpus: Path) -> list[tuple[bool, Path]]:
    """A corpus in TREC layout: whether each message is spam, and its file."""
    index = corpus / "index"
    try:
        lines = index.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    except OSError as error:
        raise MilterdError(f"{index}: {error.strerror}") from None
    entries = []
    for number, line in enumerate(lines, 1):
        fields = line.strip().split(maxsplit=1)
        if not fields or fields[0].startswith("#"):
            continue
        if len(fields) < 2 or fields[0].lower() not in ("spam", "ham") or "\0" in line:
            raise MilterdError(f'{index}:{number}: expected "spam PATH" or "ham PATH", not {line[:80]!r}')
        entries.append((fields[0].lower() == "spam", corpus / fields[1]))
    return entries


def _checked(name: str, raw: bytes) -> Mail | Unreadable:
    raw = raw.removeprefix(_BYTE_ORDER_MARK).lstrip(b"\r\n")
    if not raw or raw.isspace():
        return Unreadable(name, "it is empty")
    if raw.startswith((b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")):
        return Unreadable(name, "it is compressed; unpack it first")
    if b"\n" not in raw and b"\r" in raw.rstrip():
        return Unreadable(name, "its lines end in CR alone; convert them to LF or CRLF")
    if _FOLDER_DATA in raw[:400] and b"\nX-IMAP: " in raw[:600]:
        return Unreadable(name, "it is the IMAP server's own record")
    if header_end(raw) == header_start(raw) and b"\0" in raw[:1024]:
        return Unreadable(name, "it is not mail: it has no headers and is not UTF-8 text")
    return Mail(name, raw)


def _in_folder(folder: Path) -> Iterator[Mail | Unreadable]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        yield Unreadable(str(folder), error.strerror or str(error))
        return
    # A Maildir's other folders hold other mail (Junk, Trash), and tmp holds half-written files.
    maildir = [entry for entry in entries if entry.name.lower() in ("cur", "new") and entry.is_dir()]
    if not any(entry.name.lower() in ("cur", "tmp") and entry.is_dir() for entry in entries):
        maildir = []
    for entry in maildir or entries:
        if _NOT_MAIL.fullmatch(entry.name):
            continue
        if entry.is_dir(follow_symlinks=bool(maildir)):
            yield from _in_folder(Path(entry.path))
        elif entry.is_file() or entry.is_symlink():
            # One Maildir file is one message, whatever its lines look like.
            path = Path(entry.path)
            yield from [read_file(path)] if folder.name in ("cur", "new") else _in_file(path)


def _in_file(path: Path) -> Iterator[Mail | Unreadable]:
    try:
        with path.open("rb") as file:
            yield from _in_stream(str(path), file)
    except OSError as error:
        yield Unreadable(str(path), error.strerror or str(error))


def _in_stream(name: str, stream: BinaryIO) -> Iterator[Mail | Unreadable]:
    first = stream.readline().removeprefix(_BYTE_ORDER_MARK)
    while first.isspace():
        first = stream.readline()
    if first.startswith(b"From ") and header_start(first):
        yield from _in_mbox(name, stream)
    else:
        yield _checked(name, first + stream.read())


def _in_mbox(name: str, lines: Iterator[bytes]) -> Iterator[Mail | Unreadable]:
    message: list[bytes] = []
    number = 1
    for line, following in pairwise(chain(lines, [b""])):
        if line.startswith(b"From ") and _MBOX_LINE.match(line[:200]) and header_end(following, 0):
            yield _checked(f"{name}#{number}", b"".join(message))
            message.clear()
            number += 1
        else:
            message.append(line[1:] if line.startswith(b">") and _QUOTED_FROM.match(line) else line)
    yield _checked(f"{name}#{number}" if number > 1 else name, b"".join(message))
