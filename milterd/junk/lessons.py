"""What a downloaded message teaches, given why it was fetched and what its stamp says. No I/O."""

import re
from dataclasses import dataclass

from milterd.classifier import Label
from milterd.filter import Origin
from milterd.junk.memory import Reason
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
NOT_FLAGGED_BY_US = "marked as spam, but without a valid stamp that says so"
NOT_AS_FILED = "not where its stamp says that it was filed, or without a valid stamp"
DISPUTED = "in a good folder at first sight, but marked as spam"


@dataclass(frozen=True)
class Evidence:
    stamped: bool  # by this site, for this very message
    flagged: bool  # by us, says that stamp
    marked: bool  # see `is_marked`
    delivered: bool  # see `was_delivered`
    beside: bool  # another filter does the flagging


def is_marked(raw: bytes, beside: bool) -> bool:
    """Whether Sieve would file it in Junk. A sender can forge this, so alone it never causes a lesson."""
    return bool((_ANY_MARK if beside else _OUR_MARK).search(raw, 0, header_end(raw)))


def was_delivered(raw: bytes) -> bool:
    """Whether Sieve can have seen it. If not, a mail client put it where it is."""
    return bool(_DELIVERED.match(raw))


def judge(reason: Reason, evidence: Evidence) -> tuple[Label, Origin] | str:
    """The lesson, or why there is none."""
    filed = evidence.flagged or (evidence.beside and evidence.stamped and evidence.marked)
    match reason:
        case Reason.RESCUED:
            return Label.HAM, Origin.CORRECTION
        case Reason.RESCUED_UNSEEN:
            return (Label.HAM, Origin.CORRECTION) if filed else NOT_FLAGGED_BY_US
        case Reason.JUNKED_AGAIN:
            return Label.SPAM, Origin.CORRECTION
        case Reason.MOVED_IN:
            return FILED_BY_US if evidence.flagged else (Label.SPAM, Origin.CORRECTION)
        case Reason.TURNED_UP:
            return _filer(evidence) or (Label.SPAM, Origin.CORRECTION)
        case Reason.SAMPLE_JUNK if evidence.flagged:
            return FILED_BY_US
        case Reason.SAMPLE_JUNK:
            moved = evidence.stamped and not evidence.marked
            return Label.SPAM, Origin.CORRECTION if moved else Origin.SAMPLE
        case Reason.SAMPLE_GOOD:
            return DISPUTED if evidence.flagged or evidence.marked else (Label.HAM, Origin.SAMPLE)
        case Reason.SETTLED_JUNK:
            return (Label.SPAM, Origin.SETTLED) if filed else NOT_AS_FILED
        case Reason.SETTLED_GOOD:
            return (Label.HAM, Origin.SETTLED) if evidence.stamped and not filed else NOT_AS_FILED


def _filer(evidence: Evidence) -> str | None:
    """Who put it in Junk, if not the user."""
    if evidence.flagged:
        return FILED_BY_US
    # Mail that bypassed the filter keeps its sender's mark, and Sieve files on it. If that counted as a
    # move, a stranger could teach that any text is spam.
    if evidence.marked and (evidence.delivered or evidence.beside or evidence.stamped):
        return FILED_BY_ANOTHER
    return None
