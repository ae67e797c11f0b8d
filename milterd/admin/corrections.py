"""A person says what a message in the history really is: move it, and learn from it."""

from typing import NamedTuple

from milterd.errors import MilterdError
from milterd.filter import Filter, Label, Origin
from milterd.junk.folders import Role
from milterd.junk.mover import Mailbox, MailboxCopy, MailServer
from milterd.junk.teaching import read_to_learn
from milterd.store.history import Action, Copy


class GoneError(MilterdError):
    """The history holds no body, so a message that has left the mailbox can teach nothing."""


class Correction(NamedTuple):
    was_moved: bool
    #: The site's own mail is never learned as spam.
    was_learned: bool


def correct(filter: Filter, server: MailServer, copy: Copy, label: Label) -> Correction:
    """As if its user had moved it.

    The learner will see the move too, and find the lesson already learned.
    """
    is_spam = label is Label.SPAM
    with server.open(copy.mailbox) as mailbox:
        found = _find(mailbox, copy)
        is_misplaced = (found.role is Role.GOOD) == is_spam
        if is_misplaced:
            (mailbox.move_to_junk if is_spam else mailbox.move_to_inbox)(found)
    reading, stamp, _ = read_to_learn(filter, found.raw)
    if teaches := not (is_spam and stamp and stamp.is_own):
        filter.learn(reading, label, copy.mailbox, Origin.CORRECTION)
    filter.store.history.note_action(copy.mailbox, copy.message, Action.JUNKED if is_spam else Action.RESCUED)
    return Correction(is_misplaced, teaches)


def teach_site(filter: Filter, server: MailServer, copy: Copy) -> bool:
    """Learn it as spam for everyone, as `milterd train --spam` would. Returns whether it is now flagged."""
    with server.open(copy.mailbox) as mailbox:
        found = _find(mailbox, copy)
    filter.learn(read_to_learn(filter, found.raw).reading, Label.SPAM)
    return filter.score(found.raw).flagged


def _find(mailbox: Mailbox, copy: Copy) -> MailboxCopy:
    if not (found := mailbox.find(copy)):
        raise GoneError("this message is no longer in the mailbox, so it cannot be moved or learned from")
    return found
