"""Judge a message that an administrator pastes, in the words of the history."""

from milterd.filter import Filter
from milterd.filter.recorder import describe
from milterd.store.history import Copy


def check_message(filter: Filter, raw: bytes, mailbox: str | None) -> Copy:
    """The row that this message would get if it came now. Nothing is recorded."""
    reading = filter.read_and_verify(raw)
    verdict = filter.score(reading, mailbox)
    details = describe(filter, reading, verdict, filter.headers(reading, verdict))
    return Copy(0, mailbox or "", "flagged" if verdict.flagged else "passed", reading.identity, details)
