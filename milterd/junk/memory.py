"""What the learner remembers of one mailbox between two looks. It is bounded, and holds no message text.

`Place` is small and read on every look. `Memory` is read only when something has changed.
"""

import json
from dataclasses import astuple, dataclass, field
from enum import IntEnum
from typing import NamedTuple, Self

from milterd.junk.folders import Counters, Role

DAY = 86_400


class Spot(NamedTuple):
    """Where a copy of a message is."""

    folder: int  # Folder.id
    uid: int


@dataclass
class Folder:
    id: int  # survives a rename, but not a change of UIDVALIDITY
    name: str
    role: Role
    counters: Counters
    unsettled_uid: int  # messages from here on have not been considered for a settled lesson
    settles_at: float = 0  # none of them is old enough before this


@dataclass
class Place:
    folders: list[Folder] = field(default_factory=list)  # empty until the mailbox has been seen
    revision: int = 0  # of Memory, so that any change shows in these bytes
    last_id: int = 0
    busy: bool = False  # Memory needs another look even if no folder changes
    last_correction: float = 0
    last_rescue: float = 0

    def encode(self) -> bytes:
        return json.dumps(astuple(self), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes | None) -> Self:
        folders, *rest = json.loads(data or b"[[]]")
        return cls([Folder(n, name, Role(r), Counters(*c), *more) for n, name, r, c, *more in folders], *rest)


class Standing(IntEnum):
    """What the user was last seen to think of a message. The numbers are stored."""

    JUNK = 0  # it is in Junk, or was deleted from there
    RESCUED = 1
    SHELVED = 2  # its Junk folder was renamed
    UNFILED = 3  # marked as spam, yet it reached a good folder without passing through Junk
    PRESUMED = 4  # marked as spam and found in Trash, after something passed through Junk unseen


class Reason(IntEnum):
    """Why a message is to be downloaded; `lessons.judge` says what it teaches. The numbers are stored."""

    TURNED_UP = 1  # in Junk, by the user's hand or by Sieve
    MOVED_IN = 2  # to Junk, from a good folder
    JUNKED_AGAIN = 3  # after a rescue
    RESCUED = 4
    RESCUED_UNSEEN = 5  # before any look found it in Junk
    SAMPLE_JUNK = 6
    SAMPLE_GOOD = 7
    SETTLED_JUNK = 8
    SETTLED_GOOD = 9


@dataclass(slots=True)
class Track:
    """One delivered message, followed from folder to folder."""

    standing: Standing
    junk: dict[Spot, bool] = field(default_factory=dict)  # its copies in Junk; False if marked \Deleted
    good: Spot | None = None  # a copy that was made in a good folder
    owed: Reason | None = None
    expires: int = 0  # while it is in Junk, when `good` stops counting; else when the track is dropped

    @property
    def in_junk(self) -> bool:
        return any(self.junk.values())


class Errand(NamedTuple):
    reason: Reason
    spot: Spot
    key: str | None = None  # of the Track that owes it

    @property
    def is_rescue(self) -> bool:
        """Then the copy must not be marked deleted, since deleting is never ham."""
        return self.reason in (Reason.RESCUED, Reason.RESCUED_UNSEEN)


@dataclass
class Memory:
    tracks: dict[str, Track] = field(default_factory=dict)  # by `changes.copy_key`, least recent first
    routine: list[Errand] = field(default_factory=list)  # samples and settled mail
    unfiled_run: int = 0  # marked messages in a row that were not filed in Junk

    def errands(self) -> list[Errand]:
        """What is still to be downloaded, corrections first."""
        owed = []
        for key, track in self.tracks.items():
            spot = track.good if track.standing is Standing.RESCUED else max(track.junk, default=None)
            if track.owed and spot:
                owed.append(Errand(track.owed, spot, key))
        return owed + self.routine

    def is_waiting(self) -> bool:
        """For a download, or for the original of a copy to be deleted."""
        return bool(self.routine) or any(t.good or (t.owed and t.junk) for t in self.tracks.values())

    def finish(self, errand: Errand, *, found: bool) -> None:
        """A correction whose message was not found stays owed, in case it turns up elsewhere."""
        if errand.key is None:
            self.routine.remove(errand)
            return
        track = self.tracks[errand.key]
        if found:
            track.owed = None
        else:
            track.junk.pop(errand.spot, None)
        if track.standing is Standing.RESCUED:
            track.good = None

    def encode(self) -> bytes:
        tracks = [
            (key, t.standing, [(*spot, live) for spot, live in t.junk.items()], t.good, t.owed, t.expires)
            for key, t in self.tracks.items()
        ]
        return json.dumps((tracks, self.routine, self.unfiled_run), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes | None) -> Self:
        rows, routine, unfiled_run = json.loads(data or b"[[],[],0]")
        tracks = {
            key: Track(
                Standing(standing),
                {Spot(folder, uid): live for folder, uid, live in junk},
                good and Spot(*good),
                owed and Reason(owed),
                expires,
            )
            for key, standing, junk, good, owed, expires in rows
        }
        return cls(tracks, [Errand(Reason(reason), Spot(*spot)) for reason, spot, _ in routine], unfiled_run)
