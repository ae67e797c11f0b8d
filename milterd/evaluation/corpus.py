"""Labelled mail in the order that it is replayed. Only each message's place is kept in memory."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from pathlib import Path
from typing import IO

from milterd.classifier import Label
from milterd.errors import MilterdError
from milterd.filter.order import interleaved
from milterd.message.headers import header_end
from milterd.message.sources import Mail, Unreadable, classed_mail, read_index, read_original

# RFC 5321 §4.4: each hop puts a Received header on top, with the time after its last semicolon.
_DATED_HEADERS = [re.compile(rb"(?im)^%s:(.*(?:\n[ \t].*)*)" % name) for name in (b"received", b"date")]


@dataclass(frozen=True, slots=True)
class CorpusEntry:
    label: Label
    fetch: Callable[[], Mail | Unreadable]


@dataclass(frozen=True)
class Corpus:
    name: str
    examples: Sequence[CorpusEntry]

    def __post_init__(self) -> None:
        labels = {example.label for example in self.examples}
        if not labels:
            raise MilterdError(f"{self.name}: no messages to evaluate")
        if len(labels) == 1:
            raise MilterdError(f"{self.name}: only {labels.pop()}; evaluating needs both spam and ham")


def indexed(folder: Path) -> Corpus:
    """A corpus in TREC layout, in the order of its index."""
    entries = read_index(folder)
    return Corpus(
        str(folder), [CorpusEntry(Label(spam), partial(read_original, path)) for spam, path in entries]
    )


@contextmanager
def by_arrival(
    spam: Sequence[Path], ham: Sequence[Path], skip: Callable[[Unreadable], None]
) -> Iterator[Corpus]:
    """Folders of spam and ham, merged into the order in which the mail came.

    The mail is copied to a private, nameless file: an mbox cannot be read out of order, and a live Maildir
    renames its files during the run.
    """
    with tempfile.TemporaryFile(buffering=0) as spool:
        found = []
        for is_spam, mail in classed_mail(spam, ham):
            if isinstance(mail, Unreadable):
                skip(mail)
                continue
            fetch = partial(_unspool, spool, mail.name, spool.tell(), len(mail.raw))
            spool.write(mail.raw)
            found.append((_arrival(mail.raw), CorpusEntry(Label(bool(is_spam)), fetch)))
        yield Corpus(", ".join(map(str, (*spam, *ham))), _in_order(found))


def _unspool(spool: IO[bytes], name: str, start: int, size: int) -> Mail:
    return Mail(name, os.pread(spool.fileno(), size, start))


def _arrival(raw: bytes) -> int | None:
    """The time that the last hop wrote, else the sender's own Date, which spam often forges."""
    end = header_end(raw)
    for header in _DATED_HEADERS:
        found = header.search(raw, 0, end)
        try:
            if found and (date := parsedate_tz(found[1].rpartition(b";")[2].decode("latin-1"))):
                return mktime_tz(date)
        except (ValueError, OverflowError):
            continue
    return None


def _in_order(found: list[tuple[int | None, CorpusEntry]]) -> list[CorpusEntry]:
    """Where time does not decide, the classes are mixed evenly: a run of one class would skew the result."""
    mixed = [found[at] for at in interleaved([(time, example.label) for time, example in found])]
    mixed.sort(key=lambda pair: pair[0] or 0)
    return [mixed[at][1] for at in interleaved([time is None for time, _ in mixed])]
