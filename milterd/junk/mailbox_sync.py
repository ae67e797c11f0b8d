"""One look at one mailbox: see what changed, then download and learn what is owed.

Lessons commit together with the mailbox's state, so a crash loses none and repeats none. A commit goes
through only if that state is still the one that the look began from, so `sync` can run beside `serve`.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from milterd.config.imap import ImapSettings
from milterd.filter import Filter
from milterd.filter.correspondents import record_sent
from milterd.junk.changes import ChangeReader, FolderChange, align
from milterd.junk.connection import FolderError
from milterd.junk.folders import display_name
from milterd.junk.imap import DELETED, Content, MailboxReader
from milterd.junk.imap_state import Download, Folder, Location, MailboxState, Tracker
from milterd.junk.moves import follow, take_import
from milterd.junk.observations import choose_settled, due_to_settle, first_sample, import_sample
from milterd.junk.sent import read_sent, with_unread_sent
from milterd.junk.status import Status, Taught, read_status, write_status
from milterd.junk.teaching import MailboxTeacher, Prepared
from milterd.store.tallies import day_of

MESSAGE_BYTES = 64 << 20
_BATCH_MESSAGES = 50
_BATCH_BYTES = 16 << 20
_TURN_SECONDS = 10  # then other mailboxes get theirs

GONE = "moved or deleted before it could be read"
TOO_LARGE = f"larger than {MESSAGE_BYTES >> 20} MB"


class _InterruptedError(Exception):
    """Another learner got there first, or this one is stopping. What was not committed is read again."""


class MailboxSync:
    """`user` is the mailbox whose model learns. Make a new one for each look."""

    def __init__(
        self,
        settings: ImapSettings,
        filter: Filter,
        login: str,
        user: str,
        stop: threading.Event,
        on_lesson: Callable[[Taught], None],
        clock: Callable[[], float] | None = None,
    ) -> None:
        self._settings, self._filter, self._user, self._stop = settings, filter, user, stop
        self._on_lesson, self._clock = on_lesson, clock or time.time
        self._saved, self._teacher = filter.store.imap_state, MailboxTeacher(filter, user)
        # By login too, since an alias may give two mailboxes one model.
        self._state_key, self._tracker_key = (f"imap/{login.lower()}/{part}" for part in ("place", "memory"))
        self._stored_state = self._saved.get(user, self._state_key)
        self.state = MailboxState.decode(self._stored_state)
        self._stored_tracker: bytes | None = None
        self._tracker = Tracker()

    def run(self, session: MailboxReader, *, spare_unused: bool = False) -> bool:
        """False if there is more to do, by another MailboxSync."""
        session.skipped.clear()
        deadline = time.monotonic() + _TURN_SECONDS
        with suppress(_InterruptedError):
            maybe_unused = spare_unused and self._has_had_no_mail()
            if self._look(session, maybe_unused):
                return self._learn_owed(session, deadline) and self._note_sent(session, deadline)
            return True
        return False

    def _has_had_no_mail(self) -> bool:
        """As far as the learner and the doors know."""
        return len(self.state.folders) <= 1 and not self._filter.store.tallies.since("", self._user)

    def _look(self, session: MailboxReader, maybe_unused: bool) -> bool:
        """Whether anything had changed or was waiting."""
        state, now = self.state, self._clock()
        first = not state.folders
        steps = align(state, *session.folders(self._settings, maybe_unused=maybe_unused))
        changed = len(steps) != len(state.folders) or any(step.changed for step in steps)
        state.folders = [step.now for step in steps]
        if not (
            changed or state.busy or with_unread_sent(state.folders) or due_to_settle(state.folders, now)
        ):
            with self._status():
                return False
        self._stored_tracker = self._saved.get(self._user, self._tracker_key)
        self._check_unchallenged()
        tracker = self._tracker = Tracker.decode(self._stored_tracker)
        self._follow_moves(session, steps, now, first=first)
        if first:
            tracker.queued += first_sample(session, state.folders, self._settings.sample)
        if not tracker.queued:
            due = due_to_settle(state.folders, now)
            tracker.queued += choose_settled(session, due, now, self._settings.settle_days)
        with self._commit(session):
            return True

    def _follow_moves(
        self, session: MailboxReader, steps: Sequence[FolderChange], now: float, *, first: bool
    ) -> None:
        state, tracker = self.state, self._tracker
        changes = ChangeReader(session, tracker, self._teacher.beside, state.last_look, now).read(
            steps, first=first
        )
        changes.flagged = self._flagged_since(state.last_look) - state.flagged_that_day
        imported = take_import(tracker, changes)
        session.skipped.update(follow(tracker, changes, now))
        if imported:
            tracker.queued += import_sample(state, imported, self._settings.sample, now)
        state.last_look, state.flagged_that_day = now, self._flagged_since(now)
        if any(step.shows_the_user for step in steps):
            state.last_active = now

    def _flagged_since(self, moment: float) -> int:
        """From the start of that day."""
        tallies = self._filter.store.tallies.since(day_of(moment), self._user)
        return sum(number for *_, kind, number in tallies if kind == "flagged")

    def _learn_owed(self, session: MailboxReader, deadline: float) -> bool:
        folders = {folder.id: folder for folder in self.state.folders}
        while downloads := self._tracker.downloads()[:_BATCH_MESSAGES]:
            batch = list(self._prepare(session, downloads, folders, deadline))
            taught = []
            with self._commit(session) as status:
                for download, prepared in batch:
                    result = prepared if isinstance(prepared, str) else self._teacher.teach(prepared)
                    self._tracker.finish(download, found=result != GONE)
                    if isinstance(result, str):
                        session.skipped[result] += 1
                        continue
                    folder, uid = display_name(folders[download.location.folder].name), download.location.uid
                    taught.append(Taught(self._clock(), str(result[0]), str(result[1]), folder, uid))
                    status.add_lesson(taught[-1])
            for lesson in taught:
                self._on_lesson(lesson)
            if time.monotonic() > deadline:
                return False
        return True

    def _note_sent(self, session: MailboxReader, deadline: float) -> bool:
        for headers in read_sent(session, self.state.folders):
            with self._commit(session):
                record_sent(self._filter.store, self._user, headers)
            if time.monotonic() > deadline:
                return False
        return True

    def _prepare(
        self,
        session: MailboxReader,
        downloads: Sequence[Download],
        folders: dict[int, Folder],
        deadline: float,
    ) -> Iterator[tuple[Download, Prepared | str]]:
        """Each message, or why it teaches nothing; as many as fit in a batch."""
        starts, size = _download(session, downloads, folders, _BATCH_BYTES // _BATCH_MESSAGES), 0
        for download in downloads:
            raw, flags = starts.get(download.location, Content())
            if len(raw) == _BATCH_BYTES // _BATCH_MESSAGES:
                whole = _download(session, [download], folders, MESSAGE_BYTES + 1)
                raw, flags = whole.get(download.location, Content())
            if not raw or (download.is_rescue and DELETED in flags):
                yield download, GONE
            elif len(raw) > MESSAGE_BYTES:
                # A part would fail its stamp, and our filing would look like a move.
                yield download, TOO_LARGE
            else:
                yield download, self._teacher.prepare(raw, flags, download.cause)
            if (size := size + len(raw)) > _BATCH_BYTES or time.monotonic() > deadline:
                return

    def _check_unchallenged(self) -> None:
        if self._stop.is_set() or self._saved.get(self._user, self._state_key) != self._stored_state:
            raise _InterruptedError

    @contextmanager
    def _status(self) -> Iterator[Status]:
        """A transaction that notes a successful reading."""
        if self._stop.is_set():
            raise _InterruptedError
        with self._filter.transaction():
            status = read_status(self._saved, self._user)
            status.last_read, status.error, status.error_time = self._clock(), None, None
            yield status
            write_status(self._saved, self._user, status)

    @contextmanager
    def _commit(self, session: MailboxReader) -> Iterator[Status]:
        """A transaction that ends by saving the state, and what was skipped."""
        with self._status() as status:
            self._check_unchallenged()
            yield status
            for reason, count in session.skipped.items():
                status.add_skipped(reason, count, self._clock())
            session.skipped.clear()
            state, tracker = self.state, self._tracker.encode()
            state.busy = self._tracker.is_waiting()
            if tracker != self._stored_tracker:
                state.revision += 1
                self._saved.put(self._user, self._tracker_key, tracker)
            if (encoded := state.encode()) != self._stored_state:
                self._saved.put(self._user, self._state_key, encoded)
            self._stored_state, self._stored_tracker = encoded, tracker


def _download(
    session: MailboxReader, downloads: Sequence[Download], folders: dict[int, Folder], limit: int
) -> dict[Location, Content]:
    """With one command for each folder, since opening a folder costs more than fetching a message."""
    contents: dict[Location, Content] = {}
    for number in sorted({download.location.folder for download in downloads} & folders.keys()):
        wanted = [download for download in downloads if download.location.folder == number]
        try:
            session.examine(folders[number].name, folders[number].counters.validity)
            found = session.download_all(sorted({download.location.uid for download in wanted}), limit)
            contents |= {Location(number, uid): content for uid, content in found.items()}
        except FolderError:
            if any(download.key for download in wanted):  # a correction is worth waiting for
                raise
    return contents
