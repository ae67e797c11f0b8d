"""Deliver a corpus to a simulated user. The filter is told no label: the learner reads the mailbox."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from milterd.classifier import Label
from milterd.config.durations import DAY
from milterd.config.imap import ImapSettings
from milterd.evaluation.corpus import Corpus, CorpusEntry
from milterd.evaluation.habits import HABITS, behaviour
from milterd.evaluation.simulated_mailbox import INBOX, JUNK, SENT, TRASH, SimulatedMailbox, StoredMail
from milterd.filter import Behaviour, Filter, Reading, Verdict, own_headers
from milterd.junk.imap import ANSWERED, SEEN
from milterd.junk.mailbox_sync import MailboxSync
from milterd.message.headers import Header, replace_headers
from milterd.message.sources import Mail

USER = "user@example.invalid"
MESSAGES_A_DAY = 40
MOST_AT_THE_START = 300

# The flags that each behaviour sets, and the folder that it moves the message to.
_ACTIONS: dict[Behaviour, tuple[set[bytes], str | None]] = {
    Behaviour.ANSWERED: ({SEEN, ANSWERED}, None),
    Behaviour.READ: ({SEEN}, None),
    Behaviour.UNREAD: (set(), None),
    Behaviour.READ_AND_DELETED: ({SEEN}, TRASH),
    Behaviour.DELETED_UNREAD: (set(), TRASH),
    Behaviour.LEFT_IN_JUNK: (set(), None),
    Behaviour.JUNKED: (set(), JUNK),
    Behaviour.RESCUED: ({SEEN}, INBOX),
}


@dataclass(frozen=True)
class Installation:
    """The first `start` messages are in the mailbox already; with `empty_junk`, only their ham."""

    habits: str = "typical"
    start: int | None = None
    empty_junk: bool = False

    def __str__(self) -> str:
        junk = "an empty Junk folder" if self.empty_junk else "sorted mail"
        return f"as installed, for a simulated {self.habits} user who starts with {junk}"

    def start_in(self, corpus: Corpus) -> int:
        return min(MOST_AT_THE_START, len(corpus.examples) // 4) if self.start is None else self.start


class SimulatedSite:
    """The user deals with each day's mail on the next day, and the learner looks each evening."""

    def __init__(self, filter: Filter, corpus: Corpus, installation: Installation) -> None:
        self._filter, self._corpus, self._installation = filter, corpus, installation
        settings = filter.config.imap or ImapSettings(user_passwords_file=Path())
        self._settings = replace(settings, junk_folders=(), trash_folders=())
        self._mailbox, self._now = SimulatedMailbox(), time.time()
        self._today: list[tuple[StoredMail, Behaviour, bytes]] = []
        self._yesterday: list[tuple[StoredMail, Behaviour, bytes]] = []

    def install(self, positions: Iterable[int]) -> None:
        """On a mailbox that holds these messages."""
        for position in positions:
            if self._corpus.examples[position].label is Label.HAM:
                self._store(position, [], INBOX).flags = frozenset([SEEN])
            elif not self._installation.empty_junk:
                self._store(position, [], JUNK)
        self._end_day()

    def deliver(self, position: int, reading: Reading, verdict: Verdict) -> None:
        headers = self._filter.headers(reading, verdict)
        if verdict.flagged and not self._filter.config.bayes.flag:
            headers.append(("X-Spam", "Yes"))  # it is filed all the same, as by the site's other filter
        mail = self._store(position, headers, JUNK if verdict.flagged else INBOX)
        label, habits = self._corpus.examples[position].label, HABITS[self._installation.habits]
        self._today.append(
            (mail, behaviour(habits, label, verdict.flagged, position), _reply(reading, position))
        )
        if len(self._today) == MESSAGES_A_DAY:
            self._end_day()

    def _store(self, position: int, headers: list[Header], folder: str) -> StoredMail:
        trace = ("Received", f"by localhost with LMTP id {position}")
        fetch = partial(self._delivered, self._corpus.examples[position], [trace, *headers])
        self._now += 1  # so that the mail has an order
        self._mailbox.put(mail := StoredMail.of(fetch, self._now), folder)
        return mail

    def _delivered(self, example: CorpusEntry, headers: list[Header]) -> bytes:
        if not isinstance(mail := example.fetch(), Mail):
            return b""
        return b"".join(replace_headers(mail.raw, own_headers(self._filter.config), headers))

    def _end_day(self) -> None:
        for mail, done, reply in self._yesterday:
            flags, folder = _ACTIONS[done]
            mail.flags = frozenset(flags)
            if folder:
                self._mailbox.put(mail, folder)
            if done is Behaviour.ANSWERED:
                self._mailbox.put(StoredMail.of(partial(bytes, reply), self._now), SENT)
        self._yesterday, self._today = self._today, []
        while not self._new_look().run(self._mailbox):
            pass
        self._now += DAY

    def _new_look(self) -> MailboxSync:
        never = threading.Event()
        return MailboxSync(self._settings, self._filter, USER, USER, never, lambda _: None, lambda: self._now)


def _reply(reading: Reading, position: int) -> bytes:
    headers = f"From: {USER}\nTo: {reading.message.sender[1]}\nMessage-ID: <{position}@example.invalid>\n\n"
    return headers.encode(errors="replace")
