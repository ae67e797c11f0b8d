"""What the learner remembers of one mailbox between two looks. It is bounded, and holds no message text.

`MailboxState` is small and read on every look. `Tracker` is read only when something has changed.
"""

import json
from dataclasses import astuple, dataclass, field
from enum import IntEnum
from typing import NamedTuple, Self

from milterd.junk.folders import Counters, Role


class Location(NamedTuple):
    """Where a copy of a message is."""

    folder: int  # Folder.id
    uid: int


@dataclass
class Folder:
    id: int  # survives a rename, but not a change of UIDVALIDITY
    name: str
    role: Role
    counters: Counters
    unsettled_uid: int  # every message before this one has settled
    settles_at: float = 0  # when to look for settled mail again
    scanned_uid: int = 0  # of the messages before this one...
    settled_until: float = 0  # ...those that came by this time have settled too
    unread_sent_uid: int = 1  # in Sent, the first message whose recipients have not been noted


@dataclass
class MailboxState:
    folders: list[Folder] = field(default_factory=list)  # empty until the mailbox has been seen
    revision: int = 0  # of Tracker, so that any change shows in these bytes
    last_id: int = 0
    busy: bool = False  # Tracker needs another look even if no folder changes
    last_active: float = 0  # when the user was last seen to do something
    last_look: float = 0  # when a change was last recorded
    flagged_that_day: int = 0  # by then, for this user, says the doors' tally
    last_import: float = 0
    imported: dict[str, int] = field(default_factory=dict)  # how much of that import was sampled, by role

    def encode(self) -> bytes:
        return json.dumps(astuple(self), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes | None) -> Self:
        # Fields are stored by position: add new ones at the end, with a default for older stores.
        folders, *rest = json.loads(data or b"[[]]")
        return cls([Folder(n, name, Role(r), Counters(*c), *more) for n, name, r, c, *more in folders], *rest)


class State(IntEnum):
    """What the user was last seen to think of a message. The numbers are stored."""

    UNKNOWN = -1  # not followed: it has had nothing to do with Junk
    JUNK = 0
    RESCUED = 1
    SHELVED = 2  # its Junk folder was renamed
    UNFILED = 3  # marked as spam, yet it reached a good folder without passing through Junk
    FILED_UNSEEN = 4  # marked as spam and found in Trash, after something passed through Junk unseen
    DELETED = 5  # from Junk


class Cause(IntEnum):
    """Why a message is to be downloaded. `lessons.judge` says what it teaches. The numbers are stored."""

    TURNED_UP = 1  # in Junk, by the user's hand or by Sieve
    MOVED_IN = 2  # to Junk, from a good folder
    JUNKED_AGAIN = 3  # after a rescue
    RESCUED = 4
    RESCUED_UNSEEN = 5  # before any look found it in Junk
    SAMPLE_JUNK = 6
    SAMPLE_GOOD = 7
    SETTLED_JUNK = 8
    SETTLED_GOOD = 9
    SETTLED_TRASH = 10


@dataclass(slots=True)
class Track:
    """One delivered message, followed from folder to folder."""

    state: State
    junk: dict[Location, bool] = field(default_factory=dict)  # its copies in Junk; False if marked \Deleted
    good: Location | None = None  # a copy that was made in a good folder
    owed: Cause | None = None
    expires: int = 0  # while it is in Junk, when `good` stops counting; else when the track is dropped

    @property
    def in_junk(self) -> bool:
        return any(self.junk.values())


class Download(NamedTuple):
    cause: Cause
    location: Location
    key: str | None = None  # of the Track that owes it

    @property
    def is_rescue(self) -> bool:
        """Then the copy must not be marked deleted, since deleting is never ham."""
        return self.cause in (Cause.RESCUED, Cause.RESCUED_UNSEEN)


@dataclass
class Tracker:
    tracks: dict[str, Track] = field(default_factory=dict)  # by `changes.copy_key`, least recent first
    queued: list[Download] = field(default_factory=list)  # samples and settled mail
    unfiled_run: int = 0  # marked messages in a row that were not filed in Junk

    def downloads(self) -> list[Download]:
        """What is still to be downloaded, corrections first."""
        owed = []
        for key, track in self.tracks.items():
            location = track.good if track.state is State.RESCUED else max(track.junk, default=None)
            if track.owed and location:
                owed.append(Download(track.owed, location, key))
        return owed + self.queued

    def is_waiting(self) -> bool:
        """For a download, or for the original of a copy to be deleted."""
        return bool(self.queued) or any(t.good or (t.owed and t.junk) for t in self.tracks.values())

    def finish(self, download: Download, *, found: bool) -> None:
        """A correction whose message was not found stays owed, in case it turns up elsewhere."""
        if download.key is None:
            self.queued.remove(download)
            return
        track = self.tracks[download.key]
        if found:
            track.owed = None
        else:
            track.junk.pop(download.location, None)
        if track.state is State.RESCUED:
            track.good = None

    def encode(self) -> bytes:
        tracks = [
            (
                key,
                t.state,
                [(*location, live) for location, live in t.junk.items()],
                t.good,
                t.owed,
                t.expires,
            )
            for key, t in self.tracks.items()
        ]
        return json.dumps((tracks, self.queued, self.unfiled_run), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes | None) -> Self:
        rows, queued, unfiled_run = json.loads(data or b"[[],[],0]")
        tracks = {
            key: Track(
                State(state),
                {Location(folder, uid): live for folder, uid, live in junk},
                good and Location(*good),
                owed and Cause(owed),
                expires,
            )
            for key, state, junk, good, owed, expires in rows
        }
        return cls(
            tracks,
            [Download(Cause(cause), Location(*location)) for cause, location, _ in queued],
            unfiled_run,
        )
