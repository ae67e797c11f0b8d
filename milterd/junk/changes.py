"""Find out what has changed in a mailbox, at a cost that depends on the change and not on its size.

It reports facts. What they mean is for `moves` to say.
"""

import dataclasses
import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from milterd.config.durations import DAY
from milterd.junk.connection import FolderError
from milterd.junk.folders import Counters, ListedFolder, Role, is_inbox
from milterd.junk.imap import MailboxReader, MessageSummary
from milterd.junk.imap_state import Folder, Location, MailboxState, Tracker
from milterd.junk.lessons import is_marked
from milterd.junk.moves import JUNK_FOLLOWED, Changes, NewMessage

ARRIVALS_READ = 10_000  # in one folder, between two looks
_REBUILT_READ = 200  # enough to find a rescue that coincides with a new UIDVALIDITY
_EMPTY = Counters(0, 1, 0)
_FORMAT_1_KEY_BYTES = 8
_STAMPED_ELSEWHERE_AFTER = 30 * DAY
_STAMP = re.compile(rb"^x-milterd-stamp:", re.I | re.M)
_IDENTIFYING = re.compile(
    rb"^(?:received|delivered-to|x-milterd-stamp|message-id|date|from|to|subject):.*+(?>\n[ \t].*+)*+",
    re.I | re.M,
)


@dataclass
class FolderChange:
    """One folder, from the last look to this one."""

    before: Folder | None
    now: Folder
    rebuilt: bool = False  # the name is old but the UIDs are not

    @property
    def changed(self) -> bool:
        return self.before != self.now

    @property
    def earlier(self) -> Counters:
        return self.before.counters if self.before else _EMPTY

    @property
    def new_uids(self) -> range:
        return range(self.earlier.next_uid, self.now.counters.next_uid)

    @property
    def departures(self) -> int:
        """How many messages have left it, if every new UID was a message's."""
        return self.earlier.messages + len(self.new_uids) - self.now.counters.messages

    @property
    def shows_the_user(self) -> bool:
        """Whether more has happened than deliveries, each of which takes one UID and one modseq."""
        if not self.before:
            return False
        flags_changed = self.now.counters.modseq - self.earlier.modseq > len(self.new_uids)
        written = self.now.role in (Role.SENT, Role.DRAFTS) and bool(self.new_uids)
        return flags_changed or written or self.departures > 0


def align(
    state: MailboxState, listing: Sequence[ListedFolder], roles: Mapping[str, Role]
) -> list[FolderChange]:
    """Match the listed folders with the known ones."""
    by_name = {folder.name: folder for folder in state.folders}
    matched = {
        listed.name: by_name[listed.name]
        for listed in listing
        if listed.name in by_name and _continues(by_name[listed.name], listed.counters)
    }
    missing = [folder for folder in state.folders if folder.name not in matched]
    steps = []
    for listed in listing:
        before, name, role = matched.get(listed.name), listed.name, roles[listed.name]
        if not before and listed.counters:
            # A renamed folder keeps its UIDVALIDITY.
            before = next((folder for folder in missing if _continues(folder, listed.counters)), None)
            missing = [folder for folder in missing if folder is not before]
        if before:
            counters = listed.counters or before.counters
            steps.append(
                FolderChange(before, dataclasses.replace(before, name=name, role=role, counters=counters))
            )
        elif listed.counters:
            state.last_id += 1
            now = Folder(
                state.last_id, name, role, listed.counters, 1 if by_name else listed.counters.next_uid
            )
            steps.append(FolderChange(None, now, rebuilt=name in by_name))
    return steps


def _continues(folder: Folder, counters: Counters | None) -> bool:
    """A folder that cannot be opened just now is taken to be unchanged."""
    known = folder.counters
    return not counters or (counters.validity == known.validity and counters.next_uid >= known.next_uid)


def copy_key(summary: MessageSummary) -> str:
    """The same for every copy of one delivery, even if a client adds a header, and for nothing else.

    This site's trace headers hold a time and IDs that a sender cannot repeat. So a forged Message-ID, or
    the same spam sent twice, is never taken for a move.
    """
    fields = b"".join(_IDENTIFYING.findall(summary.header)).translate(None, b" \t\r\n")
    return hashlib.blake2b(b"%d:%b" % (summary.size - len(summary.header), fields), digest_size=9).hexdigest()


def _format_1_key(summary: MessageSummary) -> str:
    """A store of format 1 follows messages by this. Each takes its new key when it next moves."""
    return hashlib.blake2b(
        b"%d:%b" % (summary.size, summary.head), digest_size=_FORMAT_1_KEY_BYTES
    ).hexdigest()


@dataclass
class ChangeReader:
    """One look at a mailbox. What it has to leave out is counted in the session's `skipped`."""

    session: MailboxReader
    tracker: Tracker
    beside: bool  # another filter does the flagging
    last_look: float  # 0 if there was none
    now: float

    def read(self, steps: Sequence[FolderChange], *, first: bool) -> Changes:
        changes = Changes({step.now.id: step.now.role for step in steps})
        for step in steps:
            is_good = step.now.role in (Role.GOOD, Role.SENT, Role.DRAFTS)
            # What was filed in a Junk folder before it was renamed has not been moved.
            if is_good and not first and not (step.before and step.before.role is Role.JUNK):
                changes.good += self._live_arrivals(step, changes)
        self._read_junk([step for step in steps if step.now.role is Role.JUNK], changes, first)
        if changes.unseen:
            for step in steps:
                if step.now.role is Role.TRASH:
                    changes.trash += self._live_arrivals(step, changes)
        changes.departures += sum(step.departures for step in steps if step.now.role is not Role.JUNK)
        return changes

    def _live_arrivals(self, step: FolderChange, changes: Changes) -> list[NewMessage]:
        limit, skipped = _REBUILT_READ if step.rebuilt else ARRIVALS_READ, self.session.skipped
        try:
            arrivals = self._arrivals(step, step.new_uids, limit, old=step.rebuilt)
        except FolderError:
            skipped["a folder could not be opened; it will be tried again"] += 1
            step.now.counters = step.earlier._replace(validity=step.now.counters.validity)
            return []
        if (unread := min(len(step.new_uids), step.now.counters.messages) - limit) > 0 and not step.rebuilt:
            skipped[f"more than {ARRIVALS_READ:,} messages entered one folder at once"] += unread
        changes.departures += sum(arrival.deleted for arrival in arrivals)
        return [arrival for arrival in arrivals if not arrival.deleted]

    def _arrivals(self, step: FolderChange, among: range, limit: int, *, old: bool) -> list[NewMessage]:
        if not among or not step.now.counters.messages:
            return []
        folder, tracks = step.now, self.tracker.tracks
        self.session.examine(folder.name, folder.counters.validity)
        has_format_1 = any(len(key) == 2 * _FORMAT_1_KEY_BYTES for key in tracks)
        arrivals = []
        for summary in self.session.summaries(
            self.session.uids(among, limit), headers=True, heads=has_format_1
        ):
            key, marked = copy_key(summary), is_marked(summary.header, self.beside)
            if has_format_1 and (track := tracks.pop(_format_1_key(summary), None)):
                tracks[key] = track
            arrival = NewMessage(
                key,
                Location(folder.id, summary.uid),
                received=summary.received,
                seen=summary.seen,
                marked=marked,
                foreign=self._is_foreign(summary, marked),
                deleted=summary.deleted,
                old=old,
                just_delivered=summary.received >= self.last_look - 1,
                new_folder=not step.before,
                inbox=is_inbox(folder.name),
            )
            arrivals.append(arrival)
        return arrivals

    def _is_foreign(self, summary: MessageSummary, marked: bool) -> bool:
        """New, marked mail with no stamp is not: it bypassed the filter, and its sender chose its folder."""
        if _STAMP.search(summary.header):
            return summary.received < self.last_look - _STAMPED_ELSEWHERE_AFTER
        return not marked or summary.received < self.now - DAY

    def _read_junk(self, steps: Sequence[FolderChange], changes: Changes, first: bool) -> None:
        followed: defaultdict[int, list[int]] = defaultdict(list)
        for track in self.tracker.tracks.values():
            for location in track.junk:
                followed[location.folder].append(location.uid)
        # If a folder too large to follow has gone, we can't tell its messages from new ones.
        lost_track = any(
            folder not in changes.roles and len(uids) >= JUNK_FOLLOWED // 2
            for folder, uids in followed.items()
        )
        # The largest first: past the limit, what was read first is forgotten first.
        for step in sorted(steps, key=lambda step: -step.now.counters.messages):
            folder, gone = step.now, 0
            # Even if its counters are the same: without a modseq, marking a message \Deleted changes none.
            if uids := followed.get(folder.id):
                still = self._still_there(folder, uids)
                changes.still_in_junk |= {Location(folder.id, uid): live for uid, live in still.items()}
                gone = len(uids) - len(still)
            if step.before and step.before.role is not Role.JUNK:
                changes.junk += self._arrivals(step, range(1, step.earlier.next_uid), JUNK_FOLLOWED, old=True)
            old = first or (lost_track and not step.before)
            changes.junk += self._arrivals(step, step.new_uids, JUNK_FOLLOWED, old=old)
            if not old and step.departures > gone:
                gaps = self._gaps(step)
                changes.unseen += max(0, step.departures - gone - (gaps or 0))
                changes.unseen_is_exact &= gaps is not None

    def _gaps(self, step: FolderChange) -> int | None:
        """How many new UIDs no message ever had (RFC 9051 §2.3.1.1). None if the server cannot say."""
        if not (among := step.new_uids):
            return 0
        self.session.examine(step.now.name, step.now.counters.validity)
        since = step.earlier.modseq if step.before else min(1, step.now.counters.modseq)
        if (expunged := self.session.expunged(among, since)) is None:
            return None
        return max(0, len(among) - expunged - len(self.session.uids(among, 5 * JUNK_FOLLOWED)))

    def _still_there(self, folder: Folder, uids: list[int]) -> dict[int, bool]:
        self.session.examine(folder.name, folder.counters.validity)
        among, limit = range(min(uids), max(uids) + 1), 5 * JUNK_FOLLOWED
        present = set(self.session.uids(among, limit))
        deleted = set(self.session.uids(among, limit, deleted=True))
        return {uid: uid not in deleted for uid in uids if uid in present}
