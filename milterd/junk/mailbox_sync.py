"""One visit to one mailbox: see what changed, then download and learn what is owed.

Lessons commit together with the learner's state, so a crash loses none and repeats none. A commit goes
through only if the place is still the one that the visit began from, so `sync` can run beside `serve`.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import structlog

from milterd.classifier import Label
from milterd.config import Config
from milterd.filter import Filter, Origin, Outcome, Reading
from milterd.junk.accounts import Accounts
from milterd.junk.changes import Survey, align
from milterd.junk.folders import display_name
from milterd.junk.imap import DELETED, FolderError, Session, open_session
from milterd.junk.imap_state import Download, Folder, MailboxState, Tracker
from milterd.junk.lessons import Provenance, is_marked, judge, was_delivered
from milterd.junk.moves import follow
from milterd.junk.observations import choose_sample, choose_settled, due_to_settle
from milterd.junk.status import Status, Taught, read_status, write_status

MESSAGE_BYTES = 64 << 20
_BATCH_MESSAGES = 50
_BATCH_BYTES = 16 << 20
_VISIT_SECONDS = 10  # then other mailboxes get their turn

GONE = "moved or deleted before it could be read"
TOO_LARGE = f"larger than {MESSAGE_BYTES >> 20} MB"
ALREADY_LEARNED = "already learned"
NOTHING_TO_LEARN = "what the user did with it says too little"

log = structlog.get_logger()


class _InterruptedError(Exception):
    """Another learner got there first, or this one is stopping. What was not committed is read again."""


class MailboxSync:
    def __init__(self, config: Config, filter: Filter, login: str, user: str, stop: threading.Event) -> None:
        self.learned: Counter[Label] = Counter()
        self._filter, self._places, self._stop = filter, filter.store.places, stop
        self._login, self._user = login, user
        self._beside = not config.bayes.flag
        # By login too, since an alias may give two mailboxes one model.
        self._state_key, self._tracker_key = (f"imap/{login.lower()}/{part}" for part in ("place", "memory"))
        self._stored = self._places.get(user, self._state_key)
        self._state = MailboxState.decode(self._stored)
        self._stored_tracker: bytes | None = None
        self._tracker = Tracker()

    def run(self, accounts: Accounts) -> bool:
        """False if there is more to do, by another MailboxSync."""
        with open_session(accounts, self._login) as session, suppress(_InterruptedError):
            return self._learn_owed(session) if self._look(session, accounts) else True
        return False

    def _look(self, session: Session, accounts: Accounts) -> bool:
        """Whether anything had changed or was waiting."""
        state, settings, now = self._state, accounts.settings, time.time()
        first = not state.folders
        steps = align(state, *session.folders(settings))
        changed = len(steps) != len(state.folders) or any(step.changed for step in steps)
        state.folders = [step.now for step in steps]
        if not (changed or state.busy or due_to_settle(state.folders, now)):
            with self._status():
                return False
        self._stored_tracker = self._places.get(self._user, self._tracker_key)
        self._check_unchallenged()
        tracker = self._tracker = Tracker.decode(self._stored_tracker)
        survey = Survey(session, tracker, self._beside)
        skipped = follow(tracker, survey.read(steps, first=first), now) + survey.skipped
        if first:
            tracker.queued += choose_sample(session, state.folders, settings.sample)
        if not tracker.queued:
            due = due_to_settle(state.folders, now)
            tracker.queued += choose_settled(session, due, now, settings.settle_days)
        with self._commit() as status:
            for reason, count in skipped.items():
                status.add_skipped(reason, count, now)
        return True

    def _learn_owed(self, session: Session) -> bool:
        deadline = time.monotonic() + _VISIT_SECONDS
        folders = {folder.id: folder for folder in self._state.folders}
        while downloads := self._tracker.downloads()[:_BATCH_MESSAGES]:
            batch = list(self._download(session, downloads, folders))
            taught = []
            with self._commit() as status:
                for download, reading, flags in batch:
                    result = reading if isinstance(reading, str) else self._teach(download, reading, flags)
                    self._tracker.finish(download, found=result != GONE)
                    if isinstance(result, str):
                        status.add_skipped(result, 1, time.time())
                        continue
                    folder = display_name(folders[download.location.folder].name)
                    label, origin = str(result[0]), result[1].name.lower()
                    taught.append(Taught(time.time(), label, origin, folder, download.location.uid))
                    status.add_lesson(taught[-1])
            self._report(taught)
            if time.monotonic() > deadline:
                return False
        return True

    def _download(
        self, session: Session, downloads: Sequence[Download], folders: dict[int, Folder]
    ) -> Iterator[tuple[Download, Reading | str, set[bytes]]]:
        """Each message, or why it could not be had; as many as fit in a batch."""
        size = 0
        for download in downloads:
            raw, flags = b"", set[bytes]()
            if folder := folders.get(download.location.folder):
                try:
                    session.examine(folder.name, folder.counters.validity)
                    raw, flags = session.download(download.location.uid, MESSAGE_BYTES + 1)
                except FolderError:
                    if download.key:  # a correction is worth waiting for
                        raise
            if not raw or (download.is_rescue and DELETED in flags):
                yield download, GONE, flags
                continue
            # Part of a message would fail its stamp, and our own filing would look like a move.
            yield download, TOO_LARGE if len(raw) > MESSAGE_BYTES else self._filter.read(raw), flags
            if (size := size + len(raw)) > _BATCH_BYTES:
                return

    def _teach(self, download: Download, reading: Reading, flags: set[bytes]) -> tuple[Label, Origin] | str:
        stamp = self._filter.stamp(reading)
        provenance = Provenance(
            stamped=stamp is not None,
            flagged=stamp is not None and stamp.flagged,
            marked=is_marked(reading.message.raw, self._beside),
            delivered=was_delivered(reading.message.raw),
            beside=self._beside,
        )
        teaching = judge(download.cause, provenance, flags)
        if isinstance(teaching, str):
            return teaching
        fact, origin = teaching
        if isinstance(fact, Label):
            outcome = self._filter.learn(reading, fact, self._user, origin)
        else:
            outcome = self._filter.observe(reading, self._user, fact, origin)
        if outcome in (Outcome.KNOWN, Outcome.OUTRANKED):
            return ALREADY_LEARNED
        lesson = self._filter.lesson(reading.identity, self._user)
        return (lesson.label, origin) if lesson else NOTHING_TO_LEARN

    def _report(self, taught: Sequence[Taught]) -> None:
        for lesson in taught:
            self.learned[Label[lesson.label.upper()]] += 1
            write = log.info if lesson.origin == "correction" else log.debug
            where = {"folder": lesson.folder, "uid": lesson.uid}
            write("learned", user=self._user, label=lesson.label, origin=lesson.origin, **where)

    def _check_unchallenged(self) -> None:
        if self._stop.is_set() or self._places.get(self._user, self._state_key) != self._stored:
            raise _InterruptedError

    @contextmanager
    def _status(self) -> Iterator[Status]:
        """A transaction that notes a successful reading."""
        if self._stop.is_set():
            raise _InterruptedError
        with self._filter.transaction():
            status = read_status(self._places, self._user)
            status.last_read, status.error, status.error_time = time.time(), None, None
            yield status
            write_status(self._places, self._user, status)

    @contextmanager
    def _commit(self) -> Iterator[Status]:
        """A transaction that ends by saving the state."""
        with self._status() as status:
            self._check_unchallenged()
            yield status
            state, tracker = self._state, self._tracker.encode()
            state.busy = self._tracker.is_waiting()
            if tracker != self._stored_tracker:
                state.revision += 1
                self._places.put(self._user, self._tracker_key, tracker)
            if state.encode() != self._stored:
                self._places.put(self._user, self._state_key, state.encode())
            self._stored, self._stored_tracker = state.encode(), tracker
