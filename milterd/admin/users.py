"""Every mailbox at a glance: its verdicts, its corrections and its settings."""

from collections import Counter
from typing import NamedTuple

from milterd.admin.stats import VerdictCounts, gather_records
from milterd.junk.mover import MailServer
from milterd.store import Store
from milterd.store.preferences import Preferences


class UserSummary(NamedTuple):
    mailbox: str
    record: VerdictCounts
    preferences: Preferences


def list_users(store: Store, server: MailServer, days: int, text: str = "") -> list[UserSummary]:
    """Those that `[imap]` lists or that have settings, if their name holds `text`."""
    records, preferences = gather_records(store, days, None).by_user, store.preferences.everyone()
    nothing = VerdictCounts.of(Counter())
    return [
        UserSummary(mailbox, records.get(mailbox, nothing), preferences.get(mailbox, Preferences()))
        for mailbox in sorted({*server.mailboxes(), *preferences} - {""})
        if text.strip().lower() in mailbox
    ]
