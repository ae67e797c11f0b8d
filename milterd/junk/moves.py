"""From changes in a mailbox to the corrections that its user meant. No I/O.

IMAP has no event for a move: a UID goes from one folder and another appears elsewhere, perhaps a look
later, perhaps with steps between that no look saw. So each message that enters Junk gets a Track, and a
change of its state leaves a lesson owed. In doubt nothing is owed, least of all ham.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from milterd.junk.folders import Role
from milterd.junk.imap_state import DAY, Cause, Location, State, Track, Tracker

JUNK_FOLLOWED = 10_000
OTHERS_FOLLOWED = 5_000  # of each state, once out of Junk

_DELETED_FOLLOWED_FOR = 30 * DAY
# A copy whose original goes later than this was only a copy, and Junk was emptied.
_COPY_COUNTS_FOR = DAY
# Found in Junk and elsewhere in one look, it is either in mid-move or was delivered to both.
_TWIN_COUNTS_FOR = 600
# After so many marked messages in a row miss Junk, nothing is filing them.
_UNFILED_RUN = 3

NOT_THROUGH_JUNK = "marked as spam, but not known to have been in Junk: is the Sieve rule installed?"
DELETED = "deleted from Junk, which teaches nothing"
SHELVED = "its Junk folder was renamed, which teaches nothing"


@dataclass(frozen=True, slots=True)
class Arrival:
    key: str
    location: Location
    marked: bool = False  # it has a header that says spam, which anyone may have written
    deleted: bool = False
    old: bool = False  # new to us, but it may have been there all along
    new_folder: bool = False
    inbox: bool = False


@dataclass
class Changes:
    roles: Mapping[int, Role]  # of every folder that there is now
    still_in_junk: dict[Location, bool] = field(default_factory=dict)  # False if marked \Deleted
    junk: list[Arrival] = field(default_factory=list)
    good: list[Arrival] = field(default_factory=list)
    trash: list[Arrival] = field(default_factory=list)
    unseen: int = 0  # messages that left Junk without our having known them, by its counters


def follow(tracker: Tracker, changes: Changes, now: float) -> Counter[str]:
    """Bring `memory` up to date. Returns how many messages were skipped, by reason."""
    look = _Look(tracker, changes, int(now))
    look.update_junk_copies()
    for arrival in changes.junk:
        look.entered_junk(arrival)
    for arrival in changes.good:
        look.entered_good_folder(arrival)
    look.conclude()
    look.account_for_unseen()
    _forget_oldest(tracker, now)
    return +look.skipped


class _Look:
    def __init__(self, tracker: Tracker, changes: Changes, now: int) -> None:
        self.tracker, self.tracks, self.changes, self.now = tracker, tracker.tracks, changes, now
        self.skipped: Counter[str] = Counter()
        self.was_in_junk = {key for key, track in self.tracks.items() if track.in_junk}
        self.orphaned: set[str] = set()  # their Junk folder is no more
        self.shelved: set[str] = set()  # their Junk folder has become an ordinary one
        self.junked: set[str] = set()  # they have just become Junk
        self.strangers: dict[str, Arrival] = {}  # marked, in a good folder, and never seen before

    def update_junk_copies(self) -> None:
        for key, track in self.tracks.items():
            for location in list(track.junk):
                if location in self.changes.still_in_junk:
                    track.junk[location] = self.changes.still_in_junk[location]
                    continue
                role = self.changes.roles.get(location.folder)
                if track.junk.pop(location) and role not in (Role.JUNK, Role.TRASH):
                    (self.shelved if role else self.orphaned).add(key)
                    track.good = None
            if track.state is State.RESCUED and track.in_junk:  # the original was undeleted
                track.state, track.owed, track.good = State.JUNK, Cause.JUNKED_AGAIN, None

    def entered_junk(self, arrival: Arrival) -> None:
        known = self.tracks.pop(arrival.key, None)
        track = self.tracks[arrival.key] = known or Track(State.JUNK)
        track.junk[arrival.location] = not arrival.deleted
        if arrival.marked and not known:
            self.tracker.unfiled_run = 0
        if track.state is State.RESCUED and arrival.deleted and arrival.new_folder:
            return  # the original that its rescue left behind, under a new UID
        if not known or track.state in (State.RESCUED, State.UNFILED):
            owed = {State.RESCUED: Cause.JUNKED_AGAIN, State.UNFILED: Cause.MOVED_IN}
            track.owed = None if arrival.old else owed.get(track.state, Cause.TURNED_UP)
            self.junked.add(arrival.key)
        track.state, track.good = State.JUNK, None

    def entered_good_folder(self, arrival: Arrival) -> None:
        track = self.tracks.get(arrival.key)
        if not track:
            if arrival.marked and not arrival.old:
                self.strangers[arrival.key] = arrival
        elif track.state is State.RESCUED:
            if track.owed and not arrival.old:  # it moved on before it could be read
                track.good = arrival.location
        elif arrival.key in self.orphaned and arrival.new_folder:  # a rename, done by moving every message
            self.shelved.add(arrival.key)
        elif self._came_from_junk(arrival, track):
            track.good = arrival.location
            track.expires = self.now + (_TWIN_COUNTS_FOR if arrival.key in self.junked else _COPY_COUNTS_FOR)

    def _came_from_junk(self, arrival: Arrival, track: Track) -> bool:
        if track.state is State.UNFILED:
            return False
        if arrival.old:
            return arrival.key in self.was_in_junk and not track.in_junk
        if track.state is State.SHELVED:
            return arrival.inbox  # tidying an old Junk folder away is no verdict on its mail
        if arrival.key in self.junked and track.in_junk:
            # Which is the original? Sieve files marked mail in Junk, and the rest elsewhere.
            return arrival.marked and track.owed is Cause.TURNED_UP
        return True

    def conclude(self) -> None:
        for key, track in list(self.tracks.items()):
            if track.state in (State.RESCUED, State.UNFILED):
                continue
            if track.in_junk:
                if track.good and self.now > track.expires:
                    track.good = None
            elif track.good:
                track.owed = Cause.RESCUED_UNSEEN if track.state is State.PRESUMED else Cause.RESCUED
                self._file(key, track, State.RESCUED)
            elif key in self.was_in_junk or key in self.junked:
                self._file(key, track, State.SHELVED if key in self.shelved else State.JUNK)
                self.skipped[SHELVED if key in self.shelved else DELETED] += 1

    def account_for_unseen(self) -> None:
        """A marked message in a good folder was rescued between two looks, or never filed at all.

        Junk's counters tell which: a message that passed through used up a UID there.
        """
        unseen = self.changes.unseen
        for arrival in self.changes.trash:
            if arrival.marked and not arrival.old and arrival.key not in self.tracks:
                self._file(arrival.key, Track(State.PRESUMED), State.PRESUMED)
                unseen -= 1
        rescued = len(self.strangers) <= unseen and self.tracker.unfiled_run < _UNFILED_RUN
        for key, arrival in self.strangers.items():
            if rescued:
                self.tracks[key] = Track(State.RESCUED, good=arrival.location, owed=Cause.RESCUED_UNSEEN)
            else:
                self._file(key, Track(State.UNFILED), State.UNFILED)
                self.tracker.unfiled_run += not arrival.new_folder
                self.skipped[NOT_THROUGH_JUNK] += 1

    def _file(self, key: str, track: Track, state: State) -> None:
        """Note it as the latest to be out of Junk."""
        track.state, track.expires = state, self.now + _DELETED_FOLLOWED_FOR
        self.tracks.pop(key, None)
        self.tracks[key] = track


def _forget_oldest(tracker: Tracker, now: float) -> None:
    kept: Counter[State | None] = Counter()
    for key, track in reversed(list(tracker.tracks.items())):
        # A rescue has no end: the message still carries our flag, and may go back to Junk years later.
        expired = not track.junk and track.state is not State.RESCUED and now > track.expires
        active = track.junk or (track.owed and track.good)
        kind, limit = (None, JUNK_FOLLOWED) if active else (track.state, OTHERS_FOLLOWED)
        kept[kind] += 1
        if expired or kept[kind] > limit:
            del tracker.tracks[key]
