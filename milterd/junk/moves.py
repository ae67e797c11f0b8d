"""From changes in a mailbox to the corrections that its user meant. No I/O.

IMAP has no event for a move: a UID goes from one folder and another appears elsewhere, perhaps a look
later, perhaps with steps between that no look saw. So each message that enters Junk gets a Track, and a
change of its standing leaves a lesson owed. In doubt nothing is owed, least of all ham.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from milterd.junk.folders import Role
from milterd.junk.memory import DAY, Memory, Reason, Spot, Standing, Track

JUNK_FOLLOWED = 10_000
OTHERS_FOLLOWED = 5_000  # of each standing, once out of Junk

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
    spot: Spot
    marked: bool = False  # it has a header that says spam, which anyone may have written
    deleted: bool = False
    old: bool = False  # new to us, but it may have been there all along
    new_folder: bool = False
    inbox: bool = False


@dataclass
class Changes:
    roles: Mapping[int, Role]  # of every folder that there is now
    still_in_junk: dict[Spot, bool] = field(default_factory=dict)  # False if marked \Deleted
    junk: list[Arrival] = field(default_factory=list)
    good: list[Arrival] = field(default_factory=list)
    trash: list[Arrival] = field(default_factory=list)
    unseen: int = 0  # messages that left Junk without our having known them, by its counters


def follow(memory: Memory, changes: Changes, now: float) -> Counter[str]:
    """Bring `memory` up to date. Returns how many messages were skipped, by reason."""
    look = _Look(memory, changes, int(now))
    look.update_junk_copies()
    for arrival in changes.junk:
        look.entered_junk(arrival)
    for arrival in changes.good:
        look.entered_good_folder(arrival)
    look.conclude()
    look.account_for_unseen()
    _forget_oldest(memory, now)
    return +look.skipped


class _Look:
    def __init__(self, memory: Memory, changes: Changes, now: int) -> None:
        self.memory, self.tracks, self.changes, self.now = memory, memory.tracks, changes, now
        self.skipped: Counter[str] = Counter()
        self.was_in_junk = {key for key, track in self.tracks.items() if track.in_junk}
        self.orphaned: set[str] = set()  # their Junk folder is no more
        self.shelved: set[str] = set()  # their Junk folder has become an ordinary one
        self.junked: set[str] = set()  # they have just become Junk
        self.strangers: dict[str, Arrival] = {}  # marked, in a good folder, and never seen before

    def update_junk_copies(self) -> None:
        for key, track in self.tracks.items():
            for spot in list(track.junk):
                if spot in self.changes.still_in_junk:
                    track.junk[spot] = self.changes.still_in_junk[spot]
                    continue
                role = self.changes.roles.get(spot.folder)
                if track.junk.pop(spot) and role not in (Role.JUNK, Role.TRASH):
                    (self.shelved if role else self.orphaned).add(key)
                    track.good = None
            if track.standing is Standing.RESCUED and track.in_junk:  # the original was undeleted
                track.standing, track.owed, track.good = Standing.JUNK, Reason.JUNKED_AGAIN, None

    def entered_junk(self, arrival: Arrival) -> None:
        known = self.tracks.pop(arrival.key, None)
        track = self.tracks[arrival.key] = known or Track(Standing.JUNK)
        track.junk[arrival.spot] = not arrival.deleted
        if arrival.marked and not known:
            self.memory.unfiled_run = 0
        if track.standing is Standing.RESCUED and arrival.deleted and arrival.new_folder:
            return  # the original that its rescue left behind, under a new UID
        if not known or track.standing in (Standing.RESCUED, Standing.UNFILED):
            owed = {Standing.RESCUED: Reason.JUNKED_AGAIN, Standing.UNFILED: Reason.MOVED_IN}
            track.owed = None if arrival.old else owed.get(track.standing, Reason.TURNED_UP)
            self.junked.add(arrival.key)
        track.standing, track.good = Standing.JUNK, None

    def entered_good_folder(self, arrival: Arrival) -> None:
        track = self.tracks.get(arrival.key)
        if not track:
            if arrival.marked and not arrival.old:
                self.strangers[arrival.key] = arrival
        elif track.standing is Standing.RESCUED:
            if track.owed and not arrival.old:  # it moved on before it could be read
                track.good = arrival.spot
        elif arrival.key in self.orphaned and arrival.new_folder:  # a rename, done by moving every message
            self.shelved.add(arrival.key)
        elif self._came_from_junk(arrival, track):
            track.good = arrival.spot
            track.expires = self.now + (_TWIN_COUNTS_FOR if arrival.key in self.junked else _COPY_COUNTS_FOR)

    def _came_from_junk(self, arrival: Arrival, track: Track) -> bool:
        if track.standing is Standing.UNFILED:
            return False
        if arrival.old:
            return arrival.key in self.was_in_junk and not track.in_junk
        if track.standing is Standing.SHELVED:
            return arrival.inbox  # tidying an old Junk folder away is no verdict on its mail
        if arrival.key in self.junked and track.in_junk:
            # Which is the original? Sieve files marked mail in Junk, and the rest elsewhere.
            return arrival.marked and track.owed is Reason.TURNED_UP
        return True

    def conclude(self) -> None:
        for key, track in list(self.tracks.items()):
            if track.standing in (Standing.RESCUED, Standing.UNFILED):
                continue
            if track.in_junk:
                if track.good and self.now > track.expires:
                    track.good = None
            elif track.good:
                track.owed = Reason.RESCUED_UNSEEN if track.standing is Standing.PRESUMED else Reason.RESCUED
                self._file(key, track, Standing.RESCUED)
            elif key in self.was_in_junk or key in self.junked:
                self._file(key, track, Standing.SHELVED if key in self.shelved else Standing.JUNK)
                self.skipped[SHELVED if key in self.shelved else DELETED] += 1

    def account_for_unseen(self) -> None:
        """A marked message in a good folder was rescued between two looks, or never filed at all.

        Junk's counters tell which: a message that passed through used up a UID there.
        """
        unseen = self.changes.unseen
        for arrival in self.changes.trash:
            if arrival.marked and not arrival.old and arrival.key not in self.tracks:
                self._file(arrival.key, Track(Standing.PRESUMED), Standing.PRESUMED)
                unseen -= 1
        rescued = len(self.strangers) <= unseen and self.memory.unfiled_run < _UNFILED_RUN
        for key, arrival in self.strangers.items():
            if rescued:
                self.tracks[key] = Track(Standing.RESCUED, good=arrival.spot, owed=Reason.RESCUED_UNSEEN)
            else:
                self._file(key, Track(Standing.UNFILED), Standing.UNFILED)
                self.memory.unfiled_run += not arrival.new_folder
                self.skipped[NOT_THROUGH_JUNK] += 1

    def _file(self, key: str, track: Track, standing: Standing) -> None:
        """Note it as the latest to be out of Junk."""
        track.standing, track.expires = standing, self.now + _DELETED_FOLLOWED_FOR
        self.tracks.pop(key, None)
        self.tracks[key] = track


def _forget_oldest(memory: Memory, now: float) -> None:
    kept: Counter[Standing | None] = Counter()
    for key, track in reversed(list(memory.tracks.items())):
        # A rescue has no end: the message still carries our flag, and may go back to Junk years later.
        expired = not track.junk and track.standing is not Standing.RESCUED and now > track.expires
        active = track.junk or (track.owed and track.good)
        kind, limit = (None, JUNK_FOLLOWED) if active else (track.standing, OTHERS_FOLLOWED)
        kept[kind] += 1
        if expired or kept[kind] > limit:
            del memory.tracks[key]
