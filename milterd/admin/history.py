"""Searching the history, and saying in plain words what happened to a delivered copy."""

import datetime
import re
import time

from milterd.classifier.lesson import Lesson
from milterd.config import Config
from milterd.config.durations import DAY, HOUR, MINUTE
from milterd.errors import MilterdError
from milterd.store import Store
from milterd.store.history import Action, Copy, Search

_UNITS = {"second": 1, "minute": MINUTE, "hour": HOUR, "day": DAY, "week": 7 * DAY}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_ACTIONS = {
    Action.JUNKED: "moved to Junk",
    Action.RESCUED: "rescued from Junk",
    Action.SWEPT: "swept to Junk",
    Action.ANSWERED: "answered",
    Action.READ: "read",
    Action.DELETED: "deleted",
}


def require_history(config: Config) -> None:
    if not config.history.enabled:
        raise MilterdError(f"{config.file}: the history is turned off; set [history] enabled = true")


def parse_moment(text: str) -> float:
    """A time as a person types it: `2h`, `3 days`, `yesterday`, or a date in ISO 8601 (local by default)."""
    text = text.strip().lower()
    if span := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([a-z]+?)s?(?: ago)?", text):
        for unit, seconds in _UNITS.items():
            if unit.startswith(span[2]):
                return time.time() - float(span[1]) * seconds
    if text in _DAYS_AGO:
        text = str(datetime.date.today() - datetime.timedelta(days=_DAYS_AGO[text]))
    try:
        return datetime.datetime.fromisoformat(text.upper()).timestamp()
    except (ValueError, OverflowError):
        raise MilterdError(
            f'"{text}" is not a time such as 30m, 2h, 3d, yesterday, 2025-01-31 or "2025-01-31 14:00"'
        ) from None


def latest_lessons(store: Store, mailbox: str, most: int) -> list[tuple[Lesson, Copy | None]]:
    """Newest first, each with its message if that is still in the history."""
    lessons = store.ledger.latest(mailbox, most)
    copies = store.history.search(Search(mailbox, messages=[lesson.message for lesson in lessons]), 10 * most)
    by_message = {copy.message: copy for copy in copies}
    return [(lesson, by_message.get(lesson.message)) for lesson in lessons]


def sender_of(copy: Copy) -> str:
    name, address = copy.details.sender_name, copy.details.sender
    return f"{name} <{address}>" if name and address else name or address


def action_of(copy: Copy) -> str:
    return _ACTIONS[copy.action] if copy.action else ""


def as_json(copy: Copy) -> dict[str, object]:
    details = copy.details
    moment = datetime.datetime.fromtimestamp(copy.time, datetime.UTC)
    return {
        "id": copy.name,
        "time": moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "user": copy.mailbox,
        "from": sender_of(copy),
        "subject": details.subject,
        "message_id": details.message_id,
        "queue_id": details.queue_id,
        "outcome": copy.outcome,
        "probability": details.probability,
        "checks": details.checks,
        "decided_by": details.decided_by,
        "ignored": details.ignored,
        "reasons": [{"log_odds": log_odds, "text": text} for log_odds, text in details.reasons],
        "action": copy.action,
    }
