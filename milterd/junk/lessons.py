"""What a downloaded message teaches, given why it was fetched and what its stamp says. No I/O."""

import re
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

from milterd.classifier import Label
from milterd.filter import Behaviour, Origin
from milterd.junk.imap import ANSWERED, SEEN, SWEPT_KEYWORD
from milterd.junk.imap_state import Cause
from milterd.message.headers import header_end

_OUR_MARK = re.compile(rb"^x-spam-flag:[ \t]*yes", re.I | re.M)
# SpamAssassin's, rspamd's and bogofilter's, on which the site's old Sieve rule may file.
_ANY_MARK = re.compile(
    rb"^(?:x-spam(?:-flag|-status)?:[ \t]*(?:yes|true)|x-bogosity:[ \t]*spam"
    rb"|x-rspamd-action:[ \t]*(?:add header|rewrite subject)|subject:[ \t]*(?:\*+ ?|\[)spam ?[*\]])",
    re.I | re.M,
)
# RFC 5321 §4.4: delivery puts these on top, above anything that a sender wrote.
_DELIVERED = re.compile(rb"(?:return-path|delivered-to|received):", re.I)

FILED_BY_US = "filed in Junk on our own flag"
FILED_BY_ANOTHER = "filed in Junk on a flag that is not ours"
FILED_ON_OUR_MARK = "moved to Junk after we had marked it as spam"
NOT_FLAGGED_BY_US = "marked as spam, but without a valid stamp that says so"
NOT_AS_FILED = "not where its stamp says that it was filed, or without a valid stamp"
OWN_MAIL = "the site's own mail, which is never spam"
SWEPT = "moved to Junk by a sweep"
DISPUTED = "in a good folder at first sight, but marked as spam"


class Teaching(NamedTuple):
    """A label that the user gave, or else their behaviour, from which the classifier works out a label."""

    fact: Label | Behaviour
    origin: Origin


JUNKED = Teaching(Label.SPAM, Origin.CORRECTION)
RESCUED = Teaching(Label.HAM, Origin.CORRECTION)


@dataclass(frozen=True)
class Provenance:
    stamped: bool  # by this site, for this very message
    flagged: bool  # by us, says that stamp
    own: bool  # the site's own mail, says that stamp
    marked: bool  # see `is_marked`
    delivered: bool  # see `was_delivered`
    beside: bool  # another filter does the flagging
    only_marked: bool = False  # by us, for a user whose spam is not filed


def is_marked(raw: bytes, beside: bool) -> bool:
    """Whether Sieve would file it in Junk. A sender can forge this, so alone it never causes a lesson."""
    return bool((_ANY_MARK if beside else _OUR_MARK).search(raw, 0, header_end(raw)))


def was_delivered(raw: bytes) -> bool:
    """Whether Sieve can have seen it. If not, a mail client put it where it is."""
    return bool(_DELIVERED.match(raw))


def judge(cause: Cause, provenance: Provenance, flags: Set[bytes]) -> Teaching | str:
    """What it teaches, or why it teaches nothing. `flags` are its IMAP flags."""
    filed = provenance.flagged or (provenance.beside and provenance.stamped and provenance.marked)
    kept = Behaviour.ANSWERED if ANSWERED in flags else Behaviour.READ if SEEN in flags else Behaviour.UNREAD
    match cause:
        case Cause.RESCUED:
            return RESCUED
        case Cause.RESCUED_UNSEEN:
            return RESCUED if filed else NOT_FLAGGED_BY_US
        case _ if provenance.own:
            return OWN_MAIL
        case Cause.JUNKED_AGAIN:
            return JUNKED
        case _ if SWEPT_KEYWORD.lower().encode() in flags:
            return SWEPT
        case Cause.MOVED_IN | Cause.TURNED_UP | Cause.SAMPLE_JUNK if provenance.only_marked:
            return FILED_ON_OUR_MARK
        case Cause.MOVED_IN:
            return FILED_BY_US if provenance.flagged else JUNKED
        case Cause.TURNED_UP:
            return _filer(provenance) or JUNKED
        case Cause.SAMPLE_JUNK if provenance.flagged:
            return FILED_BY_US
        case Cause.SAMPLE_JUNK:
            return (
                JUNKED
                if provenance.stamped and not provenance.marked
                else Teaching(Label.SPAM, Origin.SAMPLE)
            )
        case Cause.SAMPLE_GOOD:
            return DISPUTED if provenance.flagged or provenance.marked else Teaching(kept, Origin.SAMPLE)
        case Cause.SETTLED_JUNK | Cause.SETTLED_TRASH if filed:
            return Teaching(Behaviour.LEFT_IN_JUNK, Origin.SETTLED)
        case Cause.SETTLED_TRASH if provenance.stamped:
            deleted = Behaviour.DELETED_UNREAD if kept is Behaviour.UNREAD else Behaviour.READ_AND_DELETED
            return Teaching(deleted, Origin.SETTLED)
        case Cause.SETTLED_GOOD if provenance.stamped and not filed:
            return Teaching(kept, Origin.SETTLED)
        case _:
            return NOT_AS_FILED


def _filer(provenance: Provenance) -> str | None:
    """Who put it in Junk, if not the user."""
    if provenance.flagged:
        return FILED_BY_US
    # Mail that bypassed the filter keeps its sender's mark, and Sieve files on it. If that counted as a
    # move, a stranger could teach that any text is spam.
    if provenance.marked and (provenance.delivered or provenance.beside or provenance.stamped):
        return FILED_BY_ANOTHER
    return None
