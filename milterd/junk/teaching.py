"""Hand one downloaded message to the filter, as `lessons` decides."""

from typing import NamedTuple

import structlog

from milterd.classifier import Label
from milterd.errors import StoreError, cause_of
from milterd.filter import Behaviour, Filter, Origin, Outcome, Reading, Stamp
from milterd.filter.filter import MARK_HEADER
from milterd.filter.self_test import is_self_test
from milterd.junk.imap_state import Cause
from milterd.junk.lessons import Provenance, Teaching, is_marked, judge, was_delivered
from milterd.message.attached import unwrapped
from milterd.store.history import Action, History

ALREADY_LEARNED = "already learned"
NOTHING_TO_LEARN = "what the user did with it says too little"
NOT_UNDERSTOOD = "milterd could not read it; see the log"
SELF_TEST = "a test message from doctor"

_MOVES = {Label.SPAM: Action.JUNKED, Label.HAM: Action.RESCUED}
_ACTIONS = {
    Behaviour.ANSWERED: Action.ANSWERED,
    Behaviour.READ: Action.READ,
    Behaviour.READ_AND_DELETED: Action.DELETED,
    Behaviour.DELETED_UNREAD: Action.DELETED,
}

log = structlog.get_logger()


class MailToLearn(NamedTuple):
    reading: Reading
    stamp: Stamp | None
    #: The identity that the door saw, by which the history knows the message.
    delivered_as: bytes


def read_to_learn(filter: Filter, raw: bytes) -> MailToLearn:
    """SpamAssassin's wrapper is taken off, unless it came from outside and was scored as it is."""
    reading = filter.read(raw)
    stamp = filter.stamp(reading)
    if (stamp and filter.config.bayes.flag) or (original := unwrapped(raw)) == raw:
        return MailToLearn(reading, stamp, reading.identity)
    inner = filter.read(original)
    return MailToLearn(inner, stamp or filter.stamp(inner), (reading if stamp else inner).identity)


class Prepared(NamedTuple):
    mail: MailToLearn
    teaching: Teaching


class MailboxTeacher:
    """Each method returns why there is no lesson, as text, where there is none."""

    def __init__(self, filter: Filter, user: str) -> None:
        self._filter, self._user = filter, user
        self._history = History(filter.store.database)
        self.beside = not filter.config.bayes.flag  # another filter does the flagging

    def prepare(self, raw: bytes, flags: frozenset[bytes], cause: Cause) -> Prepared | str:
        """The slow part, for outside a transaction."""
        try:
            reading, stamp, _ = mail = read_to_learn(self._filter, raw)
        except StoreError:
            raise
        except Exception as error:  # one message must never stop a mailbox's learning
            log.warning("message skipped", user=self._user, cause=cause_of(error), exc_info=True)
            return NOT_UNDERSTOOD
        if is_self_test(self._filter.store.secret, reading.message):
            return SELF_TEST
        provenance = Provenance(
            stamped=stamp is not None,
            flagged=stamp is not None and stamp.flagged,
            own=stamp is not None and stamp.is_own,
            marked=is_marked(raw, self.beside),
            delivered=was_delivered(raw),
            beside=self.beside,
            # The door removes a sender's copy of this header.
            only_marked=stamp is not None and bool(reading.message.all_values(MARK_HEADER.lower())),
        )
        teaching = judge(cause, provenance, flags)
        return teaching if isinstance(teaching, str) else Prepared(mail, teaching)

    def teach(self, prepared: Prepared) -> tuple[Label, Origin] | str:
        """Call it in a transaction."""
        (reading, _, delivered_as), (fact, origin), user = prepared.mail, prepared.teaching, self._user
        if isinstance(fact, Label):
            outcome = self._filter.learn(reading, fact, user, origin)
            action = _MOVES[fact] if origin is Origin.CORRECTION else None
        else:
            outcome = self._filter.observe(reading, user, fact, origin)
            action = _ACTIONS.get(fact) if origin is Origin.SETTLED else None
        if action:
            self._history.note_action(user, delivered_as, action)
        if outcome in (Outcome.KNOWN, Outcome.OUTRANKED):
            return ALREADY_LEARNED
        lesson = self._filter.lesson(reading.identity, user)
        return (lesson.label, origin) if lesson else NOTHING_TO_LEARN
