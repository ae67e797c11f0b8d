"""Record each delivered copy for the history: cheaply on the event loop, and in batches on a thread."""

import random
import time
from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

import structlog

from milterd.config.history import HistorySettings
from milterd.filter.filter import FLAG_HEADER, Filter
from milterd.filter.stamp import STAMP_HEADER
from milterd.filter.verdict import Reading, Verdict
from milterd.store import Store
from milterd.store.history import Copy, Details

log = structlog.get_logger()

_MOST_WAITING = 20_000  # while the store is down; past this the oldest are dropped
_SAVED_AT_ONCE = 2_000
_LONGEST_TEXT = 200
_LONGEST_ADDRESS = 320  # RFC 5321 §4.5.3.1
_SHARED = "One copy went to several people, so it got the mildest of their verdicts"


class Note(NamedTuple):
    """What is kept of a message until the next hop has taken it."""

    message: bytes
    details: Details


_UNREAD = Note(b"", Details())


class Recorder:
    """One thread may `make_note` and `add` while another saves."""

    def __init__(self, settings: HistorySettings) -> None:
        self._settings = settings
        self._waiting: deque[Copy] = deque(maxlen=_MOST_WAITING)
        self._batch: list[Copy] = []
        self._last_id = 0
        self._saved_since_trim = 0

    def make_note(
        self,
        filter: Filter,
        reading: Reading,
        verdict: Verdict,
        headers: Sequence[tuple[str, str]],
        *,
        is_borrowed: bool = False,
    ) -> Note | None:
        """Never raises: the history is not worth a message's score.

        A verdict `is_borrowed` if it is one user's own, on a copy that others share. Its reasons are private.
        """
        if not self._settings.enabled:
            return None
        try:
            details = describe(filter, reading, verdict, headers)
        except Exception:
            log.exception("cannot describe a message for the history")
            return None
        if is_borrowed:
            details = details._replace(decided_by="shared-copy", ignored="", reasons=[(0.0, _SHARED)])
        return Note(reading.identity, details)

    def add(self, note: Note | None, mailboxes: Collection[str], outcome: str, queue_id: str) -> None:
        if not self._settings.enabled:
            return
        message, details = note or _UNREAD
        if queue_id:
            details = details._replace(queue_id=queue_id[:_LONGEST_TEXT])
        # The random part keeps workers and hosts apart where the clock is coarse.
        now = time.time_ns() - random.getrandbits(16)
        for mailbox in mailboxes:
            self._last_id = max(self._last_id + 1, now)
            self._waiting.append(Copy(self._last_id, mailbox, outcome, message, details))

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting or self._batch)

    def save(self, store: Store) -> None:
        """After a StoreError, the rows wait for the next call."""
        while self.is_waiting:
            count = min(len(self._waiting), _SAVED_AT_ONCE)
            self._batch = self._batch or [self._waiting.popleft() for _ in range(count)]
            store.history.add(self._batch)
            self._saved_since_trim += len(self._batch)
            self._batch = []
            if count < _SAVED_AT_ONCE:  # on a busy door more has come by now, but too little for a batch
                break
        if self._saved_since_trim > self._settings.max_rows // 20:
            store.history.trim(self._settings)
            self._saved_since_trim = 0


def describe(
    filter: Filter, reading: Reading, verdict: Verdict, headers: Sequence[tuple[str, str]]
) -> Details:
    message, results, ours = reading.message, reading.results, dict(headers)
    name, address = message.sender
    return Details(
        sender_name=name[:_LONGEST_TEXT],
        sender=address[:_LONGEST_ADDRESS],
        subject=message.header("subject")[:_LONGEST_TEXT],
        message_id=message.header("message-id")[:_LONGEST_TEXT],
        stamp_id=ours.get(STAMP_HEADER, "").partition("id=")[2][:16],
        probability=round(verdict.probability, 4),
        filed=FLAG_HEADER in ours,
        checks=results.words(),
        is_verified=results.is_own or results.is_authenticated,
        is_disputed=results.speak_against_from,
        decided_by=verdict.decided_by,
        ignored=verdict.ignored,
        reasons=filter.reasons(reading, verdict),
    )
