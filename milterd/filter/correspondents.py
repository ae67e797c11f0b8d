"""Whom each user writes to, from the headers of their Sent folder.

The store holds keyed hashes of these facts, and scoring looks them up in memory:

    address A      the user wrote to A. A move of A's mail to Junk takes it back
    message M      the user sent the Message-ID M
    reply M A      and sent it to A
    name N         a correspondent bears this name
    domain D       a correspondent is at this registered domain
    like F         and F is one of that domain's look-alike forms
    carrier C      the user rescued mail whose SPF and DKIM were broken by C
"""

import email.utils
import hashlib
import re
import time
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from milterd.checks.alignment import author_domains, domain_of, mailboxes_in
from milterd.checks.results import Results
from milterd.features.impersonation import known_forms, name_form, suspect_forms
from milterd.message.domains import registered_domain
from milterd.message.headers import decode_words, read_headers
from milterd.message.read import Message
from milterd.store import Store
from milterd.store.correspondents import CorrespondentTable

_RECIPIENT_FIELDS = ("to", "cc", "bcc")
# RFC 3834 §5, RFC 8098 §3, and what vacation programs write in their place.
_AUTOMATIC = {
    "auto-submitted": re.compile(r"(?i)(?!no\b)"),
    "precedence": re.compile(r"(?i)auto|bulk|junk"),
    "content-type": re.compile(r"(?i)multipart/report"),
    "x-autoreply": re.compile(""),
    "x-autorespond": re.compile(""),
}
#: The headers that `record_sent` needs.
SENT_FIELDS = (*_RECIPIENT_FIELDS, "date", "message-id", *_AUTOMATIC)

_MOST_RECIPIENTS = 100
_MOST_QUOTED = 5
_MESSAGE_ID = re.compile(r"<([^<>\s]{1,250})>")
_CLOCK_SKEW = 600


class Acquaintance(NamedTuple):
    """What one user's past says of a message's sender. None of it proves who sent the message."""

    is_correspondent: bool = False
    #: From is a correspondent, and quotes a message that the user sent to that very address.
    is_reply: bool = False
    quotes_user: bool = False
    borrows_name: bool = False
    borrows_domain: bool = False
    trusts_carrier: bool = False


def record_sent(store: Store, user: str, headers: Iterable[bytes]) -> None:
    """Note whom the user wrote to, from one block of headers for each message. Repeats change nothing."""
    times: dict[str, int] = {}
    now = int(time.time())
    for block in headers:
        fields = read_headers(block, 0, len(block), set())[0]
        if any(name in _AUTOMATIC and _AUTOMATIC[name].match(value) for name, value in fields):
            continue
        first = dict(reversed(fields))
        sent = _time_of(first.get("date", ""), now)
        recipients = mailboxes_in(value for name, value in fields if name in _RECIPIENT_FIELDS)
        for fact in _facts(first.get("message-id", ""), islice(recipients, _MOST_RECIPIENTS)):
            times[fact] = max(sent, times.get(fact, 0))
    hash_of = _Hasher(store.secret, user)
    CorrespondentTable(store.database).earn(user, {hash_of(fact): sent for fact, sent in times.items()})


def _facts(message_id: str, recipients: Iterable[tuple[str, str]]) -> Iterator[str]:
    ids = _MESSAGE_ID.findall(message_id)[:1]
    yield from (f"message {one}" for one in ids)
    for name, written in recipients:
        address, domain = _plain(written), registered_domain(domain_of(written))
        yield from (f"address {address}", f"domain {domain}")
        yield from (f"reply {one} {address}" for one in ids)
        yield from (f"like {form}" for form in known_forms(domain))
        if form := name_form(decode_words(name)):
            yield f"name {form}"


def _time_of(date: str, now: int) -> int:
    """A date that is missing or in the future counts as long ago, so that it undoes no move to Junk."""
    with suppress(ValueError, OverflowError, IndexError):
        parts = email.utils.parsedate_tz(date)
        if parts and 0 < (sent := email.utils.mktime_tz(parts)) <= now + _CLOCK_SKEW:
            return min(int(sent), now)
    return 1


def _plain(address: str) -> str:
    return f"{address.rpartition('@')[0]}@{domain_of(address)}"


class _Hasher:
    """With the user in the key, the rows do not show that two users know the same person."""

    def __init__(self, secret: bytes, user: str) -> None:
        self._start = hashlib.blake2b(f"{user}\0".encode(errors="replace"), key=secret, digest_size=8)

    def __call__(self, fact: str) -> int:
        digest = self._start.copy()
        digest.update(fact.encode(errors="replace"))
        return int.from_bytes(digest.digest(), signed=True)


class _Book(NamedTuple):
    """One user's hashes, sorted: eight bytes each."""

    hash_of: _Hasher
    hashes: "array[int]"
    revision: int

    def knows(self, fact: str) -> bool:
        wanted = self.hash_of(fact)
        at = bisect_left(self.hashes, wanted)
        return at < len(self.hashes) and self.hashes[at] == wanted


class Correspondents:
    """Threads may share it. Only `of` is for the path of mail, and it never reads the store."""

    def __init__(self, store: Store) -> None:
        self._secret = store.secret
        self._table = CorrespondentTable(store.database)
        self._revisions = self._table.revisions()
        self._books: dict[str, _Book] = {}

    def is_loaded(self, user: str) -> bool:
        return user in self._books or user not in self._revisions

    def load(self, user: str) -> None:
        if not self.is_loaded(user):
            self._update(user, self._revisions.get(user, 0))

    def refresh(self) -> None:
        self._revisions = revisions = self._table.revisions()
        for user, book in list(self._books.items()):
            if revisions.get(user, 0) < book.revision:  # erased, or restored from a backup
                self._books.pop(user, None)
            elif revisions.get(user, 0) > book.revision:
                self._update(user, revisions[user])

    def of(self, user: str | None, message: Message, results: Results) -> Acquaintance | None:
        """None if nothing is known of this user's correspondents."""
        book = self._books.get(user or "")
        if not book:
            return None
        name, written = message.sender
        address, host = _plain(written), domain_of(written)
        is_known = book.knows(f"address {address}")
        quoted = [one for one in _quoted_ids(message) if book.knows(f"message {one}")]
        is_reply = is_known and any(book.knows(f"reply {one} {address}") for one in quoted)
        return Acquaintance(
            is_correspondent=is_known,
            is_reply=is_reply and len(author_domains(message)) == 1,
            quotes_user=bool(quoted),
            borrows_name=not is_known and book.knows(f"name {name_form(name)}"),
            borrows_domain=not (is_known or book.knows(f"domain {registered_domain(host)}"))
            and any(book.knows(f"like {form}") for form in suspect_forms(host)),
            trusts_carrier="route" in results and book.knows(f"carrier {results['route'].domain}"),
        )

    def disown(self, user: str, message: Message) -> None:
        """Until the user writes to this sender again, or rescues their mail."""
        self._table.set_lost(user, self._address_hash(user, message), int(time.time()))

    def forgive(self, user: str, message: Message) -> None:
        if self._table.is_lost(user, key := self._address_hash(user, message)):
            self._table.set_lost(user, key, 0)

    def trust_carrier(self, user: str, carrier: str) -> None:
        self._table.earn(user, {_Hasher(self._secret, user)(f"carrier {carrier}"): int(time.time())})

    def _address_hash(self, user: str, message: Message) -> int:
        return _Hasher(self._secret, user)(f"address {_plain(message.sender[1])}")

    def _update(self, user: str, revision: int) -> None:
        """A book is replaced and never changed. If two threads race, the next refresh catches up."""
        book = self._books.get(user) or _Book(_Hasher(self._secret, user), array("q"), 0)
        changed, counts = np.array(self._table.changes(user, book.revision), np.int64).reshape(-1, 2).T
        kept = np.frombuffer(book.hashes, np.int64)
        hashes = np.concatenate([kept[~np.isin(kept, changed)], changed[counts == 1]])
        hashes.sort()
        self._books[user] = _Book(book.hash_of, array("q", hashes.tobytes()), revision)


def _quoted_ids(message: Message) -> list[str]:
    """The nearest ancestors (RFC 5322 §3.6.4)."""
    headers = f"{message.header('references')[-2000:]} {message.header('in-reply-to')[:1000]}"
    return _MESSAGE_ID.findall(headers)[-_MOST_QUOTED:]
