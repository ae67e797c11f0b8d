"""From changes in a mailbox to the events of `transitions`. No I/O.

IMAP has no event for a move: a UID goes from one folder and another appears elsewhere, perhaps a look
later, perhaps with steps between that no look saw. So each message that enters Junk gets a Track.
In doubt there is no event, least of all a rescue.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from milterd.config.durations import DAY
from milterd.junk.folders import Role
from milterd.junk.imap_state import Cause, Download, Location, State, Track, Tracker
from milterd.junk.transitions import KEEP, TRANSITIONS, Event

JUNK_FOLLOWED = 10_000
OTHERS_FOLLOWED = 5_000  # of each state, once out of Junk

_DELETED_FOLLOWED_FOR = 30 * DAY
# A copy whose original goes later than this was only a copy, and Junk was emptied.
_COPY_COUNTS_FOR = DAY
# Found in Junk and elsewhere in one look, it is either in mid-move or was delivered to both.
_TWIN_COUNTS_FOR = 600
# After so many marked messages in a row miss Junk, nothing is filing them.
_UNFILED_RUN = 3
# So many messages from elsewhere in one look are an account being copied in.
_IMPORT = 50

NOT_THROUGH_JUNK = "marked as spam, but not known to have been in Junk: is the Sieve rule installed?"
DELETED = "deleted from Junk, which is no correction"
SHELVED = "its Junk folder was renamed, which teaches nothing"


@dataclass(frozen=True, slots=True)
class NewMessage:
    key: str
    location: Location
    received: float = 0
    seen: bool = False
    foreign: bool = False  # it looks like mail that this site did not deliver
    marked: bool = False  # it has a header that says spam, which anyone may have written
    deleted: bool = False
    old: bool = False  # new to us, but it may have been there all along
    just_delivered: bool = False  # since the last look
    new_folder: bool = False
    inbox: bool = False


@dataclass
class Changes:
    roles: Mapping[int, Role]  # of every folder that there is now
    still_in_junk: dict[Location, bool] = field(default_factory=dict)  # False if marked \Deleted
    junk: list[NewMessage] = field(default_factory=list)
    good: list[NewMessage] = field(default_factory=list)
    trash: list[NewMessage] = field(default_factory=list)
    unseen: int = 0  # messages that left Junk without our having known them, by its counters
    unseen_is_exact: bool = True  # no gap in the UIDs was counted
    departures: int = 0  # messages that left the other folders
    flagged: int = 0  # messages that the doors flagged meanwhile


def take_import(tracker: Tracker, changes: Changes) -> list[NewMessage]:
    """The arrivals that were copied in from another account. They are no moves, so they become `old`."""

    def is_foreign(arrival: NewMessage) -> bool:
        is_incoming = changes.roles[arrival.location.folder] in (Role.JUNK, Role.GOOD)
        return is_incoming and arrival.foreign and not arrival.old and arrival.key not in tracker.tracks

    imported = list(filter(is_foreign, changes.junk + changes.good))
    if len(imported) - changes.departures < _IMPORT:
        return []
    for arrivals in (changes.junk, changes.good):
        arrivals[:] = [replace(arrival, old=True) if is_foreign(arrival) else arrival for arrival in arrivals]
    return [arrival for arrival in imported if not arrival.deleted]


def follow(tracker: Tracker, changes: Changes, now: float) -> Counter[str]:
    """Bring `tracker` up to date. Returns how many messages were skipped, by reason."""
    events = _EventFinder(tracker, changes, int(now))
    events.update_junk_copies()
    for arrival in changes.junk:
        events.entered_junk(arrival)
    for arrival in changes.good:
        events.entered_good_folder(arrival)
    events.left_junk()
    events.passed_through_junk()
    _forget_oldest(tracker, now)
    return +events.skipped


class _EventFinder:
    def __init__(self, tracker: Tracker, changes: Changes, now: int) -> None:
        self.tracker, self.tracks, self.changes, self.now = tracker, tracker.tracks, changes, now
        self.skipped: Counter[str] = Counter()
        self.was_in_junk = {key for key, track in self.tracks.items() if track.in_junk}
        self.orphaned: set[str] = set()  # their Junk folder is no more
        self.shelved: set[str] = set()  # their Junk folder has become an ordinary one
        self.junked: set[str] = set()  # they have just become Junk
        self.strangers: dict[str, NewMessage] = {}  # marked, in a good folder, and never seen before
        self.lost_a_copy = False  # a copy that we followed has left Junk

    def happen(self, key: str, event: Event) -> Track:
        """The only place where a state changes. The track becomes the most recent."""
        track = self.tracks[key] = self.tracks.pop(key, Track(State.UNKNOWN))
        if transition := TRANSITIONS.get((track.state, event)):
            track.state, track.expires = transition.state, self.now + _DELETED_FOLLOWED_FOR
            if transition.owed != KEEP:
                track.owed = transition.owed
        return track

    def state_of(self, key: str) -> State:
        return self.tracks[key].state if key in self.tracks else State.UNKNOWN

    def update_junk_copies(self) -> None:
        for key, track in list(self.tracks.items()):
            for location in list(track.junk):
                if location in self.changes.still_in_junk:
                    track.junk[location] = self.changes.still_in_junk[location]
                    continue
                role, self.lost_a_copy = self.changes.roles.get(location.folder), True
                if track.junk.pop(location) and role not in (Role.JUNK, Role.TRASH):
                    (self.shelved if role else self.orphaned).add(key)
                    track.good = None
            if track.in_junk and track.state is not State.JUNK:  # it was undeleted
                self.happen(key, Event.ENTERED_JUNK).good = None

    def entered_junk(self, arrival: NewMessage) -> None:
        state = self.state_of(arrival.key)
        if arrival.marked and state is State.UNKNOWN:
            self.tracker.unfiled_run = 0
        # The original that a rescue left behind may come back under a new UID.
        if not (state is State.RESCUED and arrival.deleted and arrival.new_folder):
            self.happen(arrival.key, Event.FOUND_IN_JUNK if arrival.old else Event.ENTERED_JUNK).good = None
            if state in (State.UNKNOWN, State.RESCUED, State.UNFILED):
                self.junked.add(arrival.key)
        self.tracks[arrival.key].junk[arrival.location] = not arrival.deleted

    def entered_good_folder(self, arrival: NewMessage) -> None:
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

    def _came_from_junk(self, arrival: NewMessage, track: Track) -> bool:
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

    def left_junk(self) -> None:
        for key, track in list(self.tracks.items()):
            if track.in_junk:
                if track.good and self.now > track.expires:
                    track.good = None
            elif track.good and track.state is not State.RESCUED:
                self.happen(key, Event.MOVED_TO_GOOD_FOLDER)
            elif track.state is State.JUNK:
                renamed = key in self.shelved
                self.happen(key, Event.JUNK_RENAMED if renamed else Event.DELETED_FROM_JUNK)
                self.skipped[SHELVED if renamed else DELETED] += 1

    def passed_through_junk(self) -> None:
        """Junk's counters say how many messages came and went between two looks. Which were they?"""
        unseen, deleted = self.changes.unseen, []
        for arrival in self.changes.trash:
            if arrival.marked and not arrival.old and arrival.key not in self.tracks:
                self.happen(arrival.key, Event.FILED_THEN_DELETED)
                unseen -= 1
            else:
                deleted.append(arrival)
        rescued = len(self.strangers) <= unseen and self.tracker.unfiled_run < _UNFILED_RUN
        for key, arrival in self.strangers.items():
            if rescued:
                self.happen(key, Event.FILED_THEN_RESCUED).good = arrival.location
            else:
                self.happen(key, Event.NEVER_FILED)
                self.tracker.unfiled_run += not arrival.new_folder
                self.skipped[NOT_THROUGH_JUNK] += 1
        if self._nothing_else_explains(deleted, unseen):
            for arrival in deleted:
                track = self.happen(arrival.key, Event.JUNKED_THEN_DELETED)
                if track.state is State.DELETED and track.owed:  # there is no copy in Junk to download
                    self.tracker.queued.insert(0, Download(track.owed, arrival.location))
                    track.owed = track.good = None

    def _nothing_else_explains(self, deleted: list[NewMessage], unseen: int) -> bool:
        """Whether just these passed through Junk to Trash. A wrong guess would call good mail spam."""
        changes = self.changes
        flagged_found = sum(arrival.marked for arrival in changes.junk + changes.trash)
        return (
            changes.unseen_is_exact
            and len(deleted) == unseen == changes.departures
            and changes.flagged <= flagged_found
            and not (self.strangers or self.lost_a_copy or any(arrival.old for arrival in deleted))
            and all(arrival.inbox and arrival.just_delivered for arrival in changes.good)
        )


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
