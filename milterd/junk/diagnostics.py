"""What `doctor` asks about the learner. Nothing is learned, remembered or changed."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from milterd.addresses import Mailboxes
from milterd.config import Config
from milterd.config.durations import HOUR
from milterd.junk.accounts import Accounts
from milterd.junk.connection import MailboxError
from milterd.junk.folders import Role, display_name, is_inbox
from milterd.junk.imap import open_session
from milterd.junk.learner import imap_settings
from milterd.junk.schedule import QUIET_INTERVALS
from milterd.junk.status import read_status
from milterd.store import Store

_OVERDUE_AFTER = 3 * HOUR


@dataclass(frozen=True)
class SpecialFolders:
    junk: list[str]
    trash: list[str]


@dataclass(frozen=True)
class FiledCopy:
    folder: str
    is_junk: bool
    is_subscribed: bool
    headers: bytes


def check_login(accounts: Accounts, login: str) -> SpecialFolders:
    """Raises a MilterdError that names the cause. `Accounts(config.imap).logins` has the names to try."""
    with open_session(accounts, login) as session:
        _, roles = session.folders(accounts.settings)

    def named(wanted: Role) -> list[str]:
        return sorted(display_name(name) for name, role in roles.items() if role is wanted)

    return SpecialFolders(named(Role.JUNK), named(Role.TRASH))


def await_message(accounts: Accounts, login: str, message_id: str, seconds: float) -> list[FiledCopy]:
    """Its copies in the inbox, and in every folder that is Junk or is named like it. Empty if none comes.

    The delivery may be creating Junk at this moment, and Dovecot then shows a folder that is half made.
    So only an error that lasts is raised.
    """
    deadline, pause = time.monotonic() + seconds, 0.1
    while time.monotonic() < deadline:
        with suppress(MailboxError):
            if found := _copies(accounts, login, message_id):
                return found
        time.sleep(pause := min(2 * pause, 3))
    return _copies(accounts, login, message_id)


def _copies(accounts: Accounts, login: str, message_id: str) -> list[FiledCopy]:
    with open_session(accounts, login) as session:
        listing, roles = session.folders(accounts.settings)
        found = []
        for folder in listing:
            name = folder.name
            if folder.counters and (is_inbox(name) or roles[name] in (Role.JUNK, Role.IGNORED)):
                session.examine(name, folder.counters.validity)
                copies = session.summaries(session.with_message_id(message_id), headers=True)
                found += [(name, copy.header) for copy in copies]
        subscribed = session.subscribed()  # last, since a new folder is subscribed before mail enters it
    return [
        FiledCopy(display_name(name), roles[name] is Role.JUNK, name in subscribed, header)
        for name, header in found
    ]


def stuck_mailboxes(config: Config, store: Store, logins: Iterable[str]) -> list[tuple[str, str]]:
    """Each login whose mailbox the learner has stopped learning from, and why."""
    mailboxes, stuck = Mailboxes(config.addresses), []
    longest = max(_OVERDUE_AFTER, 2 * QUIET_INTERVALS * imap_settings(config).interval)
    for login in logins:
        status = read_status(store.imap_state, mailboxes.mailbox(login))
        if status.error:
            stuck.append((login, status.error))
        elif status.last_read and (idle := time.time() - status.last_read) > longest:
            stuck.append((login, f"the learner has not read it for {idle // HOUR:.0f} hours"))
    return stuck
