"""One visit to one mailbox: see what changed, then download and learn what is owed.

Lessons commit together with the learner's place, so a crash loses none and repeats none. A commit goes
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
from milterd.junk.imap import FolderError, Session, open_session
from milterd.junk.lessons import Evidence, is_marked, judge, was_delivered
from milterd.junk.memory import Errand, Folder, Memory, Place
from milterd.junk.moves import follow
from milterd.junk.routine import choose_sample, choose_settled, due_to_settle
from milterd.junk.status import Status, Taught, read_status, write_status

MESSAGE_BYTES = 64 << 20
_BATCH_MESSAGES = 50
_BATCH_BYTES = 16 << 20
_VISIT_SECONDS = 10  # then other mailboxes get their turn

GONE = "moved or deleted before it could be read"
TOO_LARGE = f"larger than {MESSAGE_BYTES >> 20} MB"
ALREADY_LEARNED = "already learned"

log = structlog.get_logger()


class _InterruptedError(Exception):
    """Another learner got there first, or this one is stopping. What was not committed is read again."""


class Visit:
    def __init__(self, config: Config, filter: Filter, login: str, user: str, stop: threading.Event) -> None:
        self.learned: Counter[Label] = Counter()
        self._filter, self._places, self._stop = filter, filter.store.places, stop
        self._login, self._user = login, user
        self._beside = not config.bayes.flag
        # By login too, since an alias may give two mailboxes one model.
        self._place_key, self._memory_key = (f"imap/{login.lower()}/{part}" for part in ("place", "memory"))
        self._stored = self._places.get(user, self._place_key)
        self._place = Place.decode(self._stored)
        self._stored_memory: bytes | None = None
        self._memory = Memory()

    def run(self, accounts: Accounts) -> bool:
        """False if there is more to do, by another Visit."""
        with open_session(accounts, self._login) as session, suppress(_InterruptedError):
            return self._learn_owed(session) if self._look(session, accounts) else True
        return False

    def _look(self, session: Session, accounts: Accounts) -> bool:
        """Whether anything had changed or was waiting."""
        place, settings, now = self._place, accounts.settings, time.time()
        first = not place.folders
        steps = align(place, *session.folders(settings))
        changed = len(steps) != len(place.folders) or any(step.changed for step in steps)
        place.folders = [step.now for step in steps]
        if not (changed or place.busy or due_to_settle(place, now)):
            with self._status():
                return False
        self._stored_memory = self._places.get(self._user, self._memory_key)
        self._check_unchallenged()
        memory = self._memory = Memory.decode(self._stored_memory)
        survey = Survey(session, memory, self._beside)
        skipped = follow(memory, survey.read(steps, first=first), now) + survey.skipped
        if first:
            self._filter.refresh()
            site_ham = self._filter.count(Label.HAM)
            memory.routine += choose_sample(session, place.folders, settings.sample, site_ham)
        for folder in [] if memory.routine else due_to_settle(place, now):
            errands, doubts = choose_settled(session, folder, place, now, settings.settle_days)
            memory.routine += errands
            skipped += doubts
        with self._commit() as status:
            for reason, count in skipped.items():
                status.add_skipped(reason, count, now)
        return True

    def _learn_owed(self, session: Session) -> bool:
        deadline = time.monotonic() + _VISIT_SECONDS
        folders = {folder.id: folder for folder in self._place.folders}
        while errands := self._memory.errands()[:_BATCH_MESSAGES]:
            batch = list(self._download(session, errands, folders))
            taught = []
            with self._commit() as status:
                for errand, reading in batch:
                    result = reading if isinstance(reading, str) else self._teach(errand, reading)
                    self._memory.finish(errand, found=result != GONE)
                    if isinstance(result, str):
                        status.add_skipped(result, 1, time.time())
                        continue
                    folder = display_name(folders[errand.spot.folder].name)
                    label, origin = str(result[0]), result[1].name.lower()
                    taught.append(Taught(time.time(), label, origin, folder, errand.spot.uid))
                    status.add_lesson(taught[-1])
            self._report(taught)
            if time.monotonic() > deadline:
                return False
        return True

    def _download(
        self, session: Session, errands: Sequence[Errand], folders: dict[int, Folder]
    ) -> Iterator[tuple[Errand, Reading | str]]:
        """Each message, or why it could not be had; as many as fit in a batch."""
        size = 0
        for errand in errands:
            raw = None
            if folder := folders.get(errand.spot.folder):
                try:
                    session.examine(folder.name, folder.counters.validity)
                    raw = session.download(errand.spot.uid, MESSAGE_BYTES + 1, errand.is_rescue)
                except FolderError:
                    if errand.key:  # a correction is worth waiting for
                        raise
            if raw is None:
                yield errand, GONE
                continue
            # Part of a message would fail its stamp, and our own filing would look like a move.
            yield errand, TOO_LARGE if len(raw) > MESSAGE_BYTES else self._filter.read(raw)
            if (size := size + len(raw)) > _BATCH_BYTES:
                return

    def _teach(self, errand: Errand, reading: Reading) -> tuple[Label, Origin] | str:
        stamp = self._filter.stamp(reading)
        evidence = Evidence(
            stamped=stamp is not None,
            flagged=stamp is not None and stamp.flagged,
            marked=is_marked(reading.message.raw, self._beside),
            delivered=was_delivered(reading.message.raw),
            beside=self._beside,
        )
        lesson = judge(errand.reason, evidence)
        if isinstance(lesson, str):
            return lesson
        label, origin = lesson
        if origin is Origin.CORRECTION:
            self._place.last_correction = time.time()
            if label is Label.HAM:
                self._place.last_rescue = time.time()
        outcome = self._filter.learn(reading, label, self._user, origin)
        return ALREADY_LEARNED if outcome in (Outcome.KNOWN, Outcome.OUTRANKED) else lesson

    def _report(self, taught: Sequence[Taught]) -> None:
        for lesson in taught:
            self.learned[Label[lesson.label.upper()]] += 1
            write = log.info if lesson.origin == "correction" else log.debug
            where = {"folder": lesson.folder, "uid": lesson.uid}
            write("learned", user=self._user, label=lesson.label, origin=lesson.origin, **where)

    def _check_unchallenged(self) -> None:
        if self._stop.is_set() or self._places.get(self._user, self._place_key) != self._stored:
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
        """A transaction that ends by saving the place."""
        with self._status() as status:
            self._check_unchallenged()
            yield status
            place, memory = self._place, self._memory.encode()
            place.busy = self._memory.is_waiting()
            if memory != self._stored_memory:
                place.revision += 1
                self._places.put(self._user, self._memory_key, memory)
            if place.encode() != self._stored:
                self._places.put(self._user, self._place_key, place.encode())
            self._stored, self._stored_memory = place.encode(), memory
