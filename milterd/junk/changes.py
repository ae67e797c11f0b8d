"""Find out what has changed in a mailbox, at a cost that depends on the change and not on its size.

It reports facts. What they mean is for `moves` to say.
"""

import dataclasses
import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from milterd.junk.folders import Counters, Listed, Role, is_inbox
from milterd.junk.imap import FolderError, Session, Summary
from milterd.junk.imap_state import Folder, Location, MailboxState, Tracker
from milterd.junk.lessons import is_marked
from milterd.junk.moves import JUNK_FOLLOWED, Arrival, Changes

ARRIVALS_READ = 10_000  # in one folder, between two looks
_REBUILT_READ = 200  # enough to find a rescue that coincides with a new UIDVALIDITY
_EMPTY = Counters(0, 1, 0)


@dataclass
class Step:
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


def align(state: MailboxState, listing: Sequence[Listed], roles: Mapping[str, Role]) -> list[Step]:
    """Match the listed folders with the known ones. New folders take their ids from `place`."""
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
            steps.append(Step(before, dataclasses.replace(before, name=name, role=role, counters=counters)))
        elif listed.counters:
            state.last_id += 1
            now = Folder(
                state.last_id, name, role, listed.counters, 1 if by_name else listed.counters.next_uid
            )
            steps.append(Step(None, now, rebuilt=name in by_name))
    return steps


def _continues(folder: Folder, counters: Counters | None) -> bool:
    """A folder that cannot be opened just now is taken to be unchanged."""
    known = folder.counters
    return not counters or (counters.validity == known.validity and counters.next_uid >= known.next_uid)


def copy_key(summary: Summary) -> str:
    """The same for every copy of one delivery, and for nothing else.

    The start of a message has this site's trace headers, with a time and IDs that a sender cannot repeat.
    So a forged Message-ID, or the same spam sent twice, is never taken for a move.
    """
    return hashlib.blake2b(b"%d:%b" % (summary.size, summary.head), digest_size=8).hexdigest()


@dataclass
class Survey:
    """One look at a mailbox. `skipped` counts, by reason, what it had to leave out."""

    session: Session
    tracker: Tracker
    beside: bool  # another filter does the flagging
    skipped: Counter[str] = field(default_factory=Counter)

    def read(self, steps: Sequence[Step], *, first: bool) -> Changes:
        changes = Changes({step.now.id: step.now.role for step in steps})
        for step in steps:
            is_good = step.now.role in (Role.GOOD, Role.WRITTEN)
            # What was filed in a Junk folder before it was renamed has not been moved.
            if is_good and not first and not (step.before and step.before.role is Role.JUNK):
                changes.good += self._live_arrivals(step)
        self._read_junk([step for step in steps if step.now.role is Role.JUNK], changes, first)
        if changes.unseen:
            for step in steps:
                if step.now.role is Role.TRASH:
                    changes.trash += self._live_arrivals(step)
        return changes

    def _live_arrivals(self, step: Step) -> list[Arrival]:
        limit = _REBUILT_READ if step.rebuilt else ARRIVALS_READ
        try:
            arrivals = self._arrivals(step, step.new_uids, limit, old=step.rebuilt)
        except FolderError:
            self.skipped["a folder could not be opened; it will be tried again"] += 1
            step.now.counters = step.earlier._replace(validity=step.now.counters.validity)
            return []
        if (unread := min(len(step.new_uids), step.now.counters.messages) - limit) > 0 and not step.rebuilt:
            self.skipped[f"more than {ARRIVALS_READ:,} messages entered one folder at once"] += unread
        return [arrival for arrival in arrivals if not arrival.deleted]

    def _arrivals(self, step: Step, among: range, limit: int, *, old: bool) -> list[Arrival]:
        if not among or not step.now.counters.messages:
            return []
        folder = step.now
        self.session.examine(folder.name, folder.counters.validity)
        return [
            Arrival(
                copy_key(summary),
                Location(folder.id, summary.uid),
                marked=is_marked(summary.head, self.beside),
                deleted=summary.deleted,
                old=old,
                new_folder=not step.before,
                inbox=is_inbox(folder.name),
            )
            for summary in self.session.summaries(self.session.uids(among, limit), heads=True)
        ]

    def _read_junk(self, steps: Sequence[Step], changes: Changes, first: bool) -> None:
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
            # Even if its counters are the same, since marking a message \Deleted changes none. That matters
            # only beside a copy, which brings us here; so CONDSTORE (RFC 7162) is not needed.
            if uids := followed.get(folder.id):
                still = self._still_there(folder, uids)
                changes.still_in_junk |= {Location(folder.id, uid): live for uid, live in still.items()}
                gone = len(uids) - len(still)
            if step.before and step.before.role is not Role.JUNK:
                changes.junk += self._arrivals(step, range(1, step.earlier.next_uid), JUNK_FOLLOWED, old=True)
            old = first or (lost_track and not step.before)
            changes.junk += self._arrivals(step, step.new_uids, JUNK_FOLLOWED, old=old)
            if not old:
                expunged = step.earlier.messages + len(step.new_uids) - folder.counters.messages
                changes.unseen += max(0, expunged - gone)

    def _still_there(self, folder: Folder, uids: list[int]) -> dict[int, bool]:
        self.session.examine(folder.name, folder.counters.validity)
        among, limit = range(min(uids), max(uids) + 1), 5 * JUNK_FOLLOWED
        present = set(self.session.uids(among, limit))
        deleted = set(self.session.uids(among, limit, deleted=True))
        return {uid: uid not in deleted for uid in uids if uid in present}
