"""A session with one mailbox. It only reads: LIST, STATUS, EXAMINE, SEARCH and BODY.PEEK."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol

from milterd.config.imap import ImapSettings
from milterd.junk.accounts import Accounts
from milterd.junk.connection import (
    DisconnectedError,
    FolderError,
    MailboxError,
    failing_as,
    log_in,
)
from milterd.junk.folders import Counters, ListedFolder, Role, display_name, find_roles, is_inbox
from milterd.junk.replies import (
    Fetched,
    quote,
    read_fetch,
    read_list,
    read_numbers,
    read_status,
    read_vanished,
)

SEEN, ANSWERED, DELETED = rb"\seen", rb"\answered", rb"\deleted"
SWEPT_KEYWORD = "$MilterdSwept"  # on mail that a sweep moved to Junk
UNREADABLE = "the server could not read it; see the server's log"

_HEADER_BYTES = 64 << 10
_HEAD_BYTES = 4096
_FETCH_BATCH = 250  # keeps a command far below the 8,192 bytes of RFC 7162 §4
_UNREADABLE_IN_A_BATCH = 10  # each costs a login; past this the rest of the batch is given up too
_WHERE_TO_LOOK = "see the server's log, and its ACLs for this login"


class MessageSummary(NamedTuple):
    uid: int
    received: float
    seen: bool
    deleted: bool
    size: int = 0  # this and the rest only if they were asked for
    header: bytes = b""
    head: bytes = b""  # the first 4 KB


class Content(NamedTuple):
    raw: bytes = b""  # empty if it could not be had
    flags: frozenset[bytes] = frozenset()


class MailboxReader(Protocol):
    """What the learner asks of a mailbox. `ImapSession` says what each call means."""

    skipped: Counter[str]

    def folders(
        self, settings: ImapSettings, *, maybe_unused: bool = False
    ) -> tuple[list[ListedFolder], dict[str, Role]]: ...
    def examine(self, name: str, validity: int) -> None: ...
    def uids(self, among: range, newest: int, *, deleted: bool = False) -> list[int]: ...
    def expunged(self, among: range, since: int) -> int | None: ...
    def summaries(
        self, uids: Sequence[int], *, headers: bool = False, heads: bool = False
    ) -> Iterator[MessageSummary]: ...
    def header_fields(self, uids: Sequence[int], names: Sequence[str]) -> Iterator[bytes]: ...
    def download_all(self, uids: Sequence[int], limit: int) -> dict[int, Content]: ...


@contextmanager
def open_session(accounts: Accounts, login: str, *, password: str | None = None) -> Iterator["ImapSession"]:
    session = ImapSession(accounts, login, password)
    try:
        yield session
        session.log_out()
    finally:
        session.close()


class ImapSession:
    """With a `password`, the login is the user's own and not the learner's."""

    def __init__(self, accounts: Accounts, login: str, password: str | None = None) -> None:
        self.skipped: Counter[str] = Counter()  # messages, by the reason
        self._accounts = accounts
        self._sasl = accounts.sasl(login) if password is None else ("PLAIN", f"\0{login}\0{password}")
        self._connect()

    def _connect(self) -> None:
        self.client = log_in(self._accounts, *self._sasl)
        self._examined: tuple[str, int] | None = None
        self._messages = 0
        self._reports_expunges = False
        self._began = time.monotonic()

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    def is_alive(self) -> bool:
        with suppress(MailboxError), failing_as("the server does not answer"):
            self.client.replies("NOOP")
            return True
        self.close()
        return False

    def log_out(self) -> None:
        with suppress(MailboxError), failing_as("cannot log out"):
            self.client.logout()
        self.close()

    def close(self) -> None:
        with suppress(OSError):
            self.client.shutdown()

    def folders(
        self, settings: ImapSettings, *, maybe_unused: bool = False
    ) -> tuple[list[ListedFolder], dict[str, Role]]:
        """The listing and each folder's role, if those that learning depends on can be read.

        Dovecot lists its configured folders before they exist, and creates one when asked for its STATUS.
        So `maybe_unused` leaves them out for an account that shows no use.
        """
        listing = (maybe_unused and self._unused_inbox()) or self.listing()
        roles = find_roles(listing, settings)
        for folder in listing:
            if roles[folder.name] is Role.JUNK and not folder.counters:
                raise MailboxError(f'"{display_name(folder.name)}" cannot be read: {_WHERE_TO_LOOK}')
        return listing, roles

    def listing(self) -> list[ListedFolder]:
        """The user's own folders."""
        self.leave_folder()  # STATUS of an open folder is stale (RFC 9051 §6.3.11)
        with failing_as("cannot list the folders"):
            found, counters = self._list(with_status=True)
            folders = [ListedFolder(*one, counters.get(one[0]) or self._status(one[0])) for one in found]
        if not any(is_inbox(folder.name) and folder.counters for folder in folders):
            raise MailboxError(f"INBOX cannot be read: {_WHERE_TO_LOOK}")
        return folders

    def subscribed(self) -> set[str]:
        with failing_as("cannot list the folders"):
            return {name for name, *_ in read_list(*self.client.replies("LSUB", '"" "*"', "LSUB"))}

    def _unused_inbox(self) -> list[ListedFolder]:
        """The inbox alone, if it has never had mail and the user has made no folder."""
        self.leave_folder()
        with failing_as("cannot list the folders"):
            listing = [ListedFolder(*one, None) for one in self._list(with_status=False)[0]]
            roles = find_roles(listing, self._accounts.settings)
            good = [folder for folder in listing if roles[folder.name] is Role.GOOD]
            counters = self._status(good[0].name) if len(good) == 1 else None
        return [replace(good[0], counters=counters)] if counters and counters.next_uid == 1 else []

    def examine(self, name: str, validity: int) -> None:
        """Open a folder for the calls below."""
        if self._examined == (name, validity):
            return
        with failing_as(f'cannot open "{display_name(name)}"', FolderError):
            if not self._reports_expunges and self.client.has_capability("QRESYNC"):
                self.leave_folder()
                self._reports_expunges = bool(*self.client.replies("ENABLE", "QRESYNC", "ENABLED"))
            self._examined = None
            self.client.note_state(examining=False)
            found, exists = self.client.replies("EXAMINE", _quoted(name), "UIDVALIDITY", "EXISTS")
            self.client.note_state(examining=True)
            self._messages = max(read_numbers(exists), default=0)
            self._examined = name, max(read_numbers(found), default=0)
        if self._examined != (name, validity):
            raise FolderError(f'"{display_name(name)}" was replaced while it was being read')

    def leave_folder(self) -> None:
        if not self._examined:
            return
        (name, _), self._examined = self._examined, None
        with failing_as("cannot close a folder"):
            if self.client.has_capability("UNSELECT"):
                self.client.replies("UNSELECT")
            else:  # CLOSE would expunge a folder that `mover` has selected (RFC 9051 §6.4.1)
                self.client.replies("EXAMINE", _quoted(name))
                self.client.replies("CLOSE")
        self.client.note_state(examining=False)

    def uids(self, among: range, newest: int, *, deleted: bool = False) -> list[int]:
        """Those in `among`, from the folder's `newest` messages; in order."""
        if not among or not self._messages:
            return []
        # Both ends are numbers, since "50:*" past the end names the last message (RFC 9051 §6.4.9).
        criteria = f"UID {among[0]}:{among[-1]}"
        if min(len(among), self._messages) > newest:
            criteria += f" {self._messages - newest + 1}:*"
        return self._search(criteria + " DELETED" * deleted)

    def with_message_id(self, message_id: str) -> list[int]:
        return self._search(f"HEADER Message-ID {_quoted(message_id)}")

    def expunged(self, among: range, since: int) -> int | None:
        """How many of `among` were expunged after that modseq. None if the server cannot say (RFC 7162)."""
        if not (self._reports_expunges and since):
            return None
        with failing_as("cannot fetch from a folder"):
            asked = f"FETCH {among[0]}:{among[-1]} (UID) (CHANGEDSINCE {since} VANISHED)"
            [replies] = self.client.replies("UID", asked, "VANISHED")
            return read_vanished(replies, among)

    def summaries(
        self, uids: Sequence[int], *, headers: bool = False, heads: bool = False
    ) -> Iterator[MessageSummary]:
        """Of those that are still there."""
        items = "FLAGS INTERNALDATE" + f" RFC822.SIZE BODY.PEEK[HEADER]<0.{_HEADER_BYTES}>" * headers
        for found in self._fetch(uids, items + f" BODY.PEEK[]<0.{_HEAD_BYTES}>" * heads):
            header, head = found.sections.get(b"HEADER", b""), found.sections.get(b"", b"")
            if header or not headers:  # RFC 2180 §4.1: one just expunged may come back empty
                flags = SEEN in found.flags, DELETED in found.flags
                yield MessageSummary(found.uid, found.received, *flags, found.size, header, head)

    def header_fields(self, uids: Sequence[int], names: Sequence[str]) -> Iterator[bytes]:
        """Those header fields of each message, and nothing else of it."""
        for found in self._fetch(uids, f"BODY.PEEK[HEADER.FIELDS ({' '.join(names)})]<0.{_HEADER_BYTES}>"):
            yield found.sections.get(b"HEADER", b"")

    def download(self, uid: int, limit: int) -> Content:
        return self.download_all([uid], limit).get(uid, Content())

    def download_all(self, uids: Sequence[int], limit: int) -> dict[int, Content]:
        """The first `limit` bytes of each message that is still there."""
        fetched = self._fetch(uids, f"FLAGS BODY.PEEK[]<0.{limit}>")
        return {found.uid: Content(found.sections.get(b"", b""), found.flags) for found in fetched}

    def _fetch(self, uids: Sequence[int], items: str) -> Iterator[Fetched]:
        for start in range(0, len(uids), _FETCH_BATCH):
            yield from self._fetch_readable(list(uids[start : start + _FETCH_BATCH]), items).values()

    def _fetch_readable(self, uids: list[int], items: str) -> dict[int, Fetched]:
        """Dovecot hangs up at a message that it cannot read. One at which that happens twice is left out."""
        found: dict[int, Fetched] = {}
        suspect, unreadable = None, 0
        while uids and not self._try_fetch(uids, items, found):
            if not (uids := [uid for uid in uids if uid not in found]):
                break
            if uids[0] == suspect:
                unreadable += 1
                given_up = len(uids) if unreadable >= _UNREADABLE_IN_A_BATCH else 1
                self.skipped[UNREADABLE] += given_up
                uids = uids[given_up:]
            else:
                suspect = uids[0]
        return found

    def _try_fetch(self, uids: list[int], items: str, found: dict[int, Fetched]) -> bool:
        """Adds to `found` what came. After a failure, the session is ready for another try."""
        client, examined, asked = self.client, self._examined, set(uids)
        replies, failure = [], None
        try:
            with failing_as("cannot fetch from a folder", FolderError):
                [replies] = client.replies("UID", f"FETCH {','.join(map(str, uids))} ({items})", "FETCH")
        except (DisconnectedError, FolderError) as error:
            replies, failure = client.received("FETCH"), error
        with failing_as("cannot fetch from a folder"):
            for message in read_fetch(replies):
                # A change of flags may come unasked, and a reply may lack the text that could not be read.
                if message.uid in asked and (message.sections if "BODY" in items else message.received):
                    found[message.uid] = message
        if isinstance(failure, DisconnectedError) and examined:
            self.close()
            self._connect()
            self.examine(*examined)
        return not failure

    def _search(self, criteria: str) -> list[int]:
        with failing_as("cannot search a folder"):
            return sorted(read_numbers(*self.client.replies("UID", f"SEARCH {criteria}", "SEARCH")))

    def _list(
        self, *, with_status: bool
    ) -> tuple[list[tuple[str, str, frozenset[str]]], dict[str, Counters]]:
        has, options = self.client.has_capability, []
        if has("SPECIAL-USE") and has("LIST-EXTENDED"):
            options.append("SPECIAL-USE")  # RFC 6154 §2: a plain LIST may leave the attributes out
        if with_status and (has("LIST-STATUS") or has("IMAP4rev2")):
            options.append(f"STATUS {self._status_items}")
        returning = f" RETURN ({' '.join(options)})" if options else ""
        lines, statuses = self.client.replies("LIST", f'"" "*"{returning}', "LIST", "STATUS")
        folders = [
            (name, delimiter, attributes)
            for name, delimiter, attributes in read_list(lines)
            # A name with a line end in it could not be sent back safely.
            if name.isascii() and name.isprintable()
            if not (name + delimiter).startswith(self._foreign_prefixes)
            if not {r"\noselect", r"\nonexistent"} & attributes
        ]
        return folders, dict(read_status(statuses))

    def _status(self, name: str) -> Counters | None:
        with suppress(FolderError), failing_as("cannot list the folders", FolderError):
            [lines] = self.client.replies("STATUS", f"{_quoted(name)} {self._status_items}", "STATUS")
            return dict(read_status(lines)).get(name)
        return None

    @cached_property
    def _status_items(self) -> str:
        return f"(UIDVALIDITY UIDNEXT MESSAGES{' HIGHESTMODSEQ' * self.client.has_capability('CONDSTORE')})"

    @cached_property
    def _foreign_prefixes(self) -> tuple[str, ...]:
        """Where other users' and shared folders are (RFC 9051 §6.3.10)."""
        if not self.client.has_capability("NAMESPACE"):
            return ()
        _, others, shared = self.client.namespace()
        return tuple(prefix.decode("latin-1") for prefix, _ in (*(others or ()), *(shared or ())) if prefix)


def _quoted(text: str) -> str:
    return quote(text.encode()).decode()
