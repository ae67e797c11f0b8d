"""Find messages on disk: in a file, a folder, a Maildir or a corpus."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from io import BufferedReader, RawIOBase
from itertools import chain
from pathlib import Path
from typing import cast

from milterd.errors import MilterdError
from milterd.message.attached import attached_messages, unwrapped
from milterd.message.headers import header_end
from milterd.message.mailfiles import Mail, Unreadable, left_out_as_deleted, messages_in

__all__ = [
    "Classed",
    "Mail",
    "Unreadable",
    "attached_to",
    "classed_mail",
    "mail_in",
    "read_file",
    "read_index",
    "read_original",
]

Classed = tuple[bool | None, Mail | Unreadable]  # whether it is spam, if that is known

# What servers and mail clients keep beside the mail.
_NOT_MAIL = re.compile(
    r"(?i)\..*|dovecot[.-](?:index|list|map|mailbox|uid|keywords|acl|quota|sieve|svbin|shared)[^ ]*"
    r"|courier[a-z]+|maildirfolder|maildirsize|subscriptions|.*\.msf|desktop\.ini|thumbs\.db"
    r"|info\.plist|table_of_contents"
)
_MAIL_HEADER = re.compile(rb"(?im)^(?:from|to|subject|received|message-id|content-type)[ \t]*:")
# Maildir's flags follow ":2,", or "!2," and ";2," where a colon cannot stand in a name.
_TRASHED = re.compile(r"[:!;]2,[A-Z]*T[A-Za-z]*$")
_MAILDIR = ("cur", "new")
_MOST_NAMED = 5


def mail_in(path: Path, named: Collection[Path] = ()) -> Iterator[Mail | Unreadable]:
    """Every message at `path`, in a stable order. `-` is standard input. A missing path raises at once.

    Nothing is said of a Maildir's subfolder that is `named`, since the caller reads it too.
    """
    if str(path) == "-":
        return messages_in("-", BufferedReader(cast(RawIOBase, sys.stdin.buffer)))
    try:
        path.stat()
    except OSError as error:
        raise MilterdError(f"{path}: {error.strerror}") from None
    return _in_folder(path, named) if path.is_dir() else _in_file(path)


def classed_mail(
    spam: Iterable[Path], ham: Iterable[Path], corpora: Iterable[Path] = (), others: Iterable[Path] = ()
) -> Iterator[Classed]:
    """Mail that a person has sorted, taken out of any wrappers that an earlier filter put around it.

    Every path is checked before any mail is read. A corpus among `others` brings its labels.
    """
    spam, ham, others = list(spam), list(ham), list(others)
    named = {Path(os.path.realpath(path)) for path in spam + ham + others}
    return chain(
        *map(_corpus, corpora),
        *(_all_as(True, path, named) for path in spam),
        *(_all_as(False, path, named) for path in ham),
        *(_corpus(path) if (path / "index").is_file() else _all_as(None, path, named) for path in others),
    )


def attached_to(forwards: Iterable[Classed]) -> Iterator[Classed]:
    """The messages attached to each forward, in its class."""
    for is_spam, forward in forwards:
        if isinstance(forward, Unreadable):
            yield is_spam, forward
        elif attached := attached_messages(forward.raw):
            yield from ((is_spam, Mail(forward.name, unwrapped(raw))) for raw in attached)
        else:
            yield is_spam, Unreadable(forward.name, "no message is attached; forward it as an attachment")


def read_file(path: Path) -> Mail | Unreadable:
    """The one message in a file."""
    (mail,) = _in_file(path, single=True)
    return mail


def read_original(path: Path) -> Mail | Unreadable:
    """The same, out of an earlier filter's wrapper."""
    return _original(read_file(path))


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


def _all_as(is_spam: bool | None, path: Path, named: Collection[Path]) -> Iterator[Classed]:
    return ((is_spam, _original(mail)) for mail in mail_in(path, named))


def _corpus(folder: Path) -> Iterator[Classed]:
    return ((is_spam, read_original(path)) for is_spam, path in read_index(folder))


def _original(mail: Mail | Unreadable) -> Mail | Unreadable:
    return Mail(mail.name, unwrapped(mail.raw)) if isinstance(mail, Mail) else mail


def _in_folder(folder: Path, named: Collection[Path] = ()) -> Iterator[Mail | Unreadable]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        yield Unreadable(str(folder), error.strerror or str(error))
        return
    folders = [entry.name for entry in entries if entry.is_dir()]
    if any(name.lower() in ("cur", "tmp") for name in folders) and any(
        n.lower() in _MAILDIR for n in folders
    ):
        yield from _in_maildir(folder, folders, named)
        return
    deleted = 0
    for entry in entries:
        path = Path(entry.path)
        if _NOT_MAIL.fullmatch(entry.name):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _in_folder(path, named)
        elif _TRASHED.search(entry.name):
            deleted += 1
        elif entry.is_file() or entry.is_symlink():
            known = folder.name in _MAILDIR or path.suffix.lower() == ".eml"
            found = _in_file(path, single=folder.name in _MAILDIR)
            yield from found if known else map(_only_mail, found)
    if deleted:
        yield left_out_as_deleted(str(folder), deleted)


def _in_maildir(maildir: Path, folders: list[str], named: Collection[Path]) -> Iterator[Mail | Unreadable]:
    """Its subfolders hold mail of other classes (Junk, Trash), and tmp holds half-written files."""
    for name in folders:
        if name.lower() in _MAILDIR:
            yield from _in_folder(maildir / name)
    subfolders = (name for name in folders if os.path.isdir(maildir / name / "cur"))
    if others := [name for name in subfolders if (maildir / name).resolve() not in named]:
        names = ", ".join(others[:_MOST_NAMED]) + (", …" if others[_MOST_NAMED:] else "")
        yield Unreadable(
            str(maildir), f"its subfolders were left out ({names}); name each one that you want", False
        )


def _only_mail(found: Mail | Unreadable) -> Mail | Unreadable:
    """People keep notes and documents in the folders where they save mail."""
    if isinstance(found, Mail) and not _MAIL_HEADER.search(found.raw, 0, header_end(found.raw)):
        return Unreadable(found.name, "it is not mail: it has no From, To or Subject header")
    return found


def _in_file(path: Path, *, single: bool = False) -> Iterator[Mail | Unreadable]:
    try:
        with path.open("rb") as file:
            yield from messages_in(str(path), file, single=single)
    except OSError as error:
        yield Unreadable(str(path), error.strerror or str(error))
