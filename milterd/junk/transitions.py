"""The Junk logic as a table: a message's state and an event give its next state, and the lesson that is owed.

`moves` finds the events, and `lessons` checks an owed lesson against the message's stamp. Read this beside
"What teaches what" in docs/learning.md.
"""

from enum import Enum, auto
from typing import Final, Literal, NamedTuple

from milterd.junk.imap_state import Cause, State


class Event(Enum):
    ENTERED_JUNK = auto()  # or its \Deleted mark there was taken off
    FOUND_IN_JUNK = auto()  # it may have been there all along: first sight, new UIDs, or an import
    MOVED_TO_GOOD_FOLDER = auto()
    DELETED_FROM_JUNK = auto()
    JUNK_RENAMED = auto()
    # These three happened between two looks, and are known only from Junk's counters.
    FILED_THEN_RESCUED = auto()
    FILED_THEN_DELETED = auto()
    JUNKED_THEN_DELETED = auto()
    NEVER_FILED = auto()  # marked as spam and in a good folder, but nothing passed through Junk


KEEP: Final = "keep"  # whatever was owed is still owed


class Transition(NamedTuple):
    state: State
    owed: Cause | Literal["keep"] | None


# An event that has no row leaves the message as it is.
TRANSITIONS: dict[tuple[State, Event], Transition] = {
    # Into Junk: spam, unless the stamp shows that Sieve filed it.
    (State.UNKNOWN,       Event.ENTERED_JUNK):         Transition(State.JUNK, Cause.TURNED_UP),
    (State.UNFILED,       Event.ENTERED_JUNK):         Transition(State.JUNK, Cause.MOVED_IN),
    (State.RESCUED,       Event.ENTERED_JUNK):         Transition(State.JUNK, Cause.JUNKED_AGAIN),
    (State.DELETED,       Event.ENTERED_JUNK):         Transition(State.JUNK, KEEP),
    (State.FILED_UNSEEN,  Event.ENTERED_JUNK):         Transition(State.JUNK, KEEP),
    (State.SHELVED,       Event.ENTERED_JUNK):         Transition(State.JUNK, KEEP),
    (State.UNKNOWN,       Event.JUNKED_THEN_DELETED):  Transition(State.DELETED, Cause.TURNED_UP),
    (State.RESCUED,       Event.JUNKED_THEN_DELETED):  Transition(State.DELETED, Cause.JUNKED_AGAIN),
    # Out of Junk to a good folder, also by way of Trash: ham.
    (State.JUNK,          Event.MOVED_TO_GOOD_FOLDER): Transition(State.RESCUED, Cause.RESCUED),
    (State.DELETED,       Event.MOVED_TO_GOOD_FOLDER): Transition(State.RESCUED, Cause.RESCUED),
    (State.SHELVED,       Event.MOVED_TO_GOOD_FOLDER): Transition(State.RESCUED, Cause.RESCUED),
    (State.FILED_UNSEEN,  Event.MOVED_TO_GOOD_FOLDER): Transition(State.RESCUED, Cause.RESCUED_UNSEEN),
    (State.UNKNOWN,       Event.FILED_THEN_RESCUED):   Transition(State.RESCUED, Cause.RESCUED_UNSEEN),
    # No verdict by the user: no lesson.
    (State.JUNK,          Event.DELETED_FROM_JUNK):    Transition(State.DELETED, KEEP),
    (State.JUNK,          Event.JUNK_RENAMED):         Transition(State.SHELVED, KEEP),
    (State.UNKNOWN,       Event.FILED_THEN_DELETED):   Transition(State.FILED_UNSEEN, None),
    (State.UNKNOWN,       Event.NEVER_FILED):          Transition(State.UNFILED, None),
    (State.UNKNOWN,       Event.FOUND_IN_JUNK):        Transition(State.JUNK, None),
    (State.UNFILED,       Event.FOUND_IN_JUNK):        Transition(State.JUNK, None),
    (State.RESCUED,       Event.FOUND_IN_JUNK):        Transition(State.JUNK, None),
    (State.DELETED,       Event.FOUND_IN_JUNK):        Transition(State.JUNK, KEEP),
    (State.FILED_UNSEEN,  Event.FOUND_IN_JUNK):        Transition(State.JUNK, KEEP),
    (State.SHELVED,       Event.FOUND_IN_JUNK):        Transition(State.JUNK, KEEP),
}  # fmt: skip
