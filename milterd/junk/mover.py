"""Find a delivered copy over IMAP, and move it because a person asked. Nothing here deletes mail."""

import datetime
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import NamedTuple, Protocol

from milterd.addresses import Mailboxes
from milterd.config import Config
from milterd.filter.stamp import STAMP_HEADER
from milterd.junk.accounts import Accounts
from milterd.junk.connection import LoginError, MailboxError, failing_as
from milterd.junk.folders import ListedFolder, Role, is_inbox
from milterd.junk.imap import SWEPT_KEYWORD, ImapSession, open_session
from milterd.junk.learner import imap_settings
from milterd.junk.mailbox_sync import MESSAGE_BYTES
from milterd.store.history import Copy

_SEARCH_ORDER = (Role.JUNK, Role.GOOD, Role.TRASH)
_UNTOUCHED = ("UNSEEN", "UNANSWERED", "UNFLAGGED")


class MailboxCopy(NamedTuple):
    raw: bytes
    folder: str
    role: Role
    uid: int


class Mailbox(Protocol):
    def find(self, copy: Copy) -> MailboxCopy | None:
        """In whichever folder it is now."""

    def find_unread(self, copy: Copy) -> MailboxCopy | None:
        """Only if it lies in the inbox, and its user has not touched it."""

    def move_to_inbox(self, found: MailboxCopy) -> None: ...

    def move_to_junk(self, found: MailboxCopy, *, swept: bool = False) -> None:
        """The learner takes a move for the user's own, unless it is `swept`."""


class MailServer(Protocol):
    """What the commands and the pages need of IMAP. The demo has a made-up one."""

    def full_name(self, typed: str) -> str:
        """The login name that a person means."""

    def check_password(self, login: str, password: str) -> str | None:
        """The mailbox that this opens, or None if the server refuses it."""

    def mailboxes(self) -> list[str]:
        """Those that `[imap]` lists."""

    def open(self, mailbox: str) -> AbstractContextManager[Mailbox]: ...


class ImapServer:
    """The users, secrets and aliases as they are now. Make another to pick up changes."""

    def __init__(self, config: Config) -> None:
        self._accounts = Accounts(imap_settings(config))
        self._addresses = Mailboxes(config.addresses)
        self._unaliased = Mailboxes(replace(config.addresses, aliases=(), delimiters=""))
        self._listed = {login.lower(): login for login in self._accounts.logins}
        self._logins = {self._own_mailbox(login): login for login in self._accounts.logins}

    def full_name(self, typed: str) -> str:
        name = typed.strip().lower()
        completions = [listed for listed in self._listed if listed.partition("@")[0] == name]
        return completions[0] if name not in self._listed and len(completions) == 1 else name

    def check_password(self, login: str, password: str) -> str | None:
        # NUL parts the fields of SASL PLAIN, and "*" would make this a try at the master password.
        if not (login and password and login.isprintable()) or "*" in login or "\0" in password:
            return None
        try:
            with open_session(self._accounts, self._listed.get(login, login), password=password):
                return self._own_mailbox(login)
        except LoginError:
            return None

    def mailboxes(self) -> list[str]:
        return sorted(self._logins)

    @contextmanager
    def open(self, mailbox: str) -> Iterator[Mailbox]:
        with open_session(self._accounts, self._logins.get(mailbox, mailbox)) as session:
            yield _ImapMailbox(session, *session.folders(self._accounts.settings))

    def _own_mailbox(self, login: str) -> str:
        """Whoever forwards their mail to someone else must not be taken for that person."""
        login, mailbox = login.lower(), self._addresses.mailbox(login)
        is_same_user = login.partition("@")[0] == mailbox or mailbox.partition("@")[0] == login
        return mailbox if is_same_user else self._unaliased.mailbox(login)


class _ImapMailbox:
    def __init__(self, session: ImapSession, listing: list[ListedFolder], roles: dict[str, Role]) -> None:
        self._session, self._client, self._roles = session, session.client, roles
        self._validities = {folder.name: folder.counters.validity for folder in listing if folder.counters}
        self._inbox = next(filter(is_inbox, self._validities))
        # The folder that the server marks comes before a client's own, and any before its subfolders.
        ranked = sorted(listing, key=lambda folder: (r"\junk" not in folder.attributes, len(folder.name)))
        self._junk = next((folder.name for folder in ranked if roles[folder.name] is Role.JUNK), None)

    def find(self, copy: Copy) -> MailboxCopy | None:
        folders = sorted(self._validities, key=lambda name: not is_inbox(name))
        in_order = (name for role in _SEARCH_ORDER for name in folders if self._roles[name] is role)
        return next(filter(None, (self._find_in(name, copy) for name in in_order)), None)

    def find_unread(self, copy: Copy) -> MailboxCopy | None:
        return self._find_in(self._inbox, copy, *_UNTOUCHED)

    def move_to_inbox(self, found: MailboxCopy) -> None:
        self._move(found, self._inbox, swept=False)

    def move_to_junk(self, found: MailboxCopy, *, swept: bool = False) -> None:
        self._junk = self._junk or self._create_junk()
        self._move(found, self._junk, swept=swept)

    def _find_in(self, folder: str, copy: Copy, *criteria: str) -> MailboxCopy | None:
        """By the stamp's id. Unlike a Message-ID it is always there, and no sender can foresee it."""
        if not copy.details.stamp_id:
            return None
        self._session.examine(folder, self._validities[folder])
        since = datetime.date.fromtimestamp(copy.time) - datetime.timedelta(days=2)  # in any time zone
        stamped = ("HEADER", STAMP_HEADER, f"id={copy.details.stamp_id}")
        with failing_as("cannot search a folder"):
            uids = self._client.search(["UNDELETED", *criteria, "SINCE", since, *stamped])
        raw = self._session.download(uids[0], MESSAGE_BYTES)[0] if uids else b""
        return MailboxCopy(raw, folder, self._roles[folder], uids[0]) if raw else None

    def _move(self, found: MailboxCopy, target: str, *, swept: bool) -> None:
        client = self._client
        with failing_as("cannot move the message"):
            if not (client.has_capability("MOVE") or client.has_capability("IMAP4rev2")):
                raise MailboxError("the IMAP server has no MOVE (RFC 6851), and milterd never deletes mail")
            client.select_folder(found.folder)
            mark = client.add_flags if swept else client.remove_flags
            mark([found.uid], [SWEPT_KEYWORD], silent=True)
            client.move([found.uid], target)

    def _create_junk(self) -> str:
        """As the Sieve rule would for a user's first spam."""
        client = self._client
        with failing_as("cannot create a Junk folder"):
            personal = client.namespace()[0] if client.has_capability("NAMESPACE") else None
            name = (personal[0][0].decode("latin-1") if personal else "") + "Junk"
            client.create_folder(name)
            client.subscribe_folder(name)
        return name
