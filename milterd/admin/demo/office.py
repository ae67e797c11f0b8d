"""A made-up office for `milterd demo --web`: a fortnight of mail, in mailboxes that live in memory.

The filter, the store and the history are the real ones. The mail, its sender checks and IMAP are made up.
"""

import random
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from milterd.admin.demo.sample import everyday_mail, sent_mail, training_mail
from milterd.admin.doctor.finding import Finding
from milterd.checks.results import Result, Results
from milterd.config import Config
from milterd.config.dkim import DkimSettings
from milterd.config.durations import DAY, HOUR
from milterd.config.serving import LogSettings
from milterd.config.web import WebSettings
from milterd.filter import Filter, Label, Origin
from milterd.filter.recorder import describe
from milterd.junk.folders import Role
from milterd.junk.mover import MailboxCopy
from milterd.logs import configure_logging
from milterd.store.history import Action, Copy
from milterd.store.tallies import MISSED, RESCUED, day_of

ADMINISTRATOR = "admin@example.org"
USERS = ("alice@example.org", "bob@example.org", "chen@example.org", "dana@example.org", ADMINISTRATOR)
FINDINGS = [
    Finding("advice", "demo", "no mail server is connected", "to filter your own mail, run: milterd init")
]

_DAYS = 14
_UNREAD_FOR = 8 * HOUR
_PROVEN = Results(dict.fromkeys(("dkim", "spf", "dmarc"), Result("pass", aligned=True)))
_UNPROVEN = Results(dict.fromkeys(("dkim", "spf", "dmarc"), Result("none")))


@dataclass
class _Stored:
    raw: bytes
    role: Role
    is_read: bool


class _Mailbox:
    def __init__(self) -> None:
        self.messages: dict[int, _Stored] = {}  # by the id of its row in the history

    def find(self, copy: Copy) -> MailboxCopy | None:
        stored = self.messages[copy.id]
        return MailboxCopy(stored.raw, stored.role, stored.role, copy.id)

    def find_unread(self, copy: Copy) -> MailboxCopy | None:
        stored = self.messages[copy.id]
        return None if stored.is_read or stored.role is Role.JUNK else self.find(copy)

    def move_to_inbox(self, found: MailboxCopy) -> None:
        self.messages[found.uid].role = Role.GOOD

    def move_to_junk(self, found: MailboxCopy, *, swept: bool = False) -> None:
        self.messages[found.uid].role = Role.JUNK


class Office:
    """A `MailServer`, and the filter that has served it."""

    def __init__(self) -> None:
        configure_logging(LogSettings(level="error"))
        self.password = secrets.token_hex(4)
        web = WebSettings(administrators=(ADMINISTRATOR,))
        self.filter = Filter.scratch(Config(dkim=DkimSettings(verify=False), web=web))
        self._mailboxes = {user: _Mailbox() for user in USERS}
        self._tallies: Counter[tuple[str, str, str]] = Counter()
        self.filter.train(training_mail())
        self._live_a_fortnight()

    def close(self) -> None:
        self.filter.close()

    def full_name(self, typed: str) -> str:
        name = typed.strip().lower()
        return name if "@" in name else f"{name}@example.org"

    def check_password(self, login: str, password: str) -> str | None:
        return login if login in USERS and password == self.password else None

    def mailboxes(self) -> list[str]:
        return sorted(USERS)

    def open(self, mailbox: str) -> AbstractContextManager[_Mailbox]:
        return nullcontext(self._mailboxes[mailbox])

    def _live_a_fortnight(self) -> None:
        store, now = self.filter.store, time.time()
        store.preferences.put_entry(USERS[0], "frank@example.com", "allow")
        store.preferences.put_entry(USERS[0], "lucky-spins.example", "deny")
        store.preferences.put_settings(USERS[1], 0.7, files_spam=True)
        store.preferences.put_settings(USERS[3], None, files_spam=False)
        self.filter.refresh()
        for moment, user, label, raw in sorted(_arrivals(now)):
            self._deliver(moment, user, label, raw, is_read=moment < now - _UNREAD_FOR)
        # The filter has counted every correction for today.
        store.tallies.drop_before(day_of(now + DAY))
        store.tallies.add(self._tallies)

    def _deliver(self, moment: float, user: str, label: Label, raw: bytes, *, is_read: bool) -> None:
        """And if its user has looked at it, let them correct a wrong verdict."""
        filter, history = self.filter, self.filter.store.history
        reading = filter.read(raw, _PROVEN if label is Label.HAM else _UNPROVEN)
        verdict = filter.score(reading, user)
        details = describe(filter, reading, verdict, filter.headers(reading, verdict))
        outcome = "flagged" if verdict.flagged else "passed"
        copy = Copy(int(moment * 1e9), user, outcome, reading.identity, details)
        history.add([copy])
        self._tallies[day_of(moment), user, outcome] += 1
        stored = _Stored(raw, Role.JUNK if details.filed else Role.GOOD, is_read)
        self._mailboxes[user].messages[copy.id] = stored
        is_spam = label is Label.SPAM
        if is_read and verdict.flagged != is_spam:
            stored.role = Role.JUNK if is_spam else Role.GOOD
            filter.learn(reading, label, user, Origin.CORRECTION)
            history.note_action(user, copy.message, Action.JUNKED if is_spam else Action.RESCUED)
            self._tallies[day_of(moment), user, MISSED if is_spam else RESCUED] += 1


def _arrivals(now: float) -> Iterator[tuple[float, str, Label, bytes]]:
    chance = random.Random(2)

    def named(name: str, user: str, label: Label, ago: float) -> tuple[float, str, Label, bytes]:
        return now - ago - chance.uniform(0, HOUR), user, label, sent_mail(name, user)

    for user in USERS:
        for day in range(_DAYS):
            is_weekend = time.localtime(now - day * DAY).tm_wday >= 5
            ham, spam = chance.randint(2, 4) if is_weekend else chance.randint(5, 10), chance.randint(1, 4)
            for label in [Label.HAM] * ham + [Label.SPAM] * spam:
                yield (
                    now - (day + chance.random() * 0.9) * DAY,
                    user,
                    label,
                    everyday_mail(chance, label, user),
                )
        for name, label in (("missed", Label.SPAM), ("directory", Label.SPAM), ("bank", Label.HAM)):
            yield named(name, user, label, chance.uniform(1, _DAYS - 2) * DAY)
        yield named("campaign", user, Label.SPAM, chance.uniform(1, 6) * HOUR)  # for the visitor to sweep
    yield named("raffle", USERS[0], Label.HAM, 0)  # and to rescue
