"""How the templates show times, verdicts, numbers and charts."""

import datetime
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from flask import g, request, url_for
from markupsafe import Markup

from milterd.admin.history import action_of
from milterd.admin.stats import VerdictCounts
from milterd.config.durations import DAY
from milterd.store.history import Copy
from milterd.store.tallies import day_of
from milterd.web.sessions import Notice

DAYS_SHOWN = 14

# Controls, overrides of the writing direction that make text read backwards, and bytes that are not UTF-8.
_UNSHOWABLE = dict.fromkeys(
    [*range(9), *range(0x202A, 0x202F), *range(0x2066, 0x206A), *range(0xD800, 0xE000)], "\ufffd"
)


class Badge(NamedTuple):
    text: str
    tone: str


class DayColumn(NamedTuple):
    """One day of a chart."""

    day: datetime.date
    counts: list[int]


class DayChart(NamedTuple):
    columns: list[DayColumn]
    top: int  # a round number, no lower than the highest column


def harmless(value: object) -> object:
    """Applied to all that a template prints, before it is escaped."""
    return value.translate(_UNSHOWABLE) if isinstance(value, str) and not isinstance(value, Markup) else value


def when(moment: float) -> str:
    """In the server's time zone."""
    then = datetime.datetime.fromtimestamp(moment)
    days_ago = (datetime.date.today() - then.date()).days
    day = {0: "Today", 1: "Yesterday"}.get(days_ago) or f"{then:%a} {then.day} {then:%b}"
    return f"{day}, {then:%H:%M}"


def exact_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))


def badge(copy: Copy) -> Badge:
    """Where it is now."""
    if copy.outcome == "rejected":
        return Badge("Refused", "spam")
    if copy.is_in_junk:
        return Badge("Junk", "spam")
    if copy.counts_as_spam:
        return Badge("Marked", "warn")
    return Badge("Unchecked", "plain") if copy.outcome == "unscored" else Badge("Inbox", "good")


def main_reason(copy: Copy) -> str:
    toward_spam = copy.outcome != "passed"
    agreeing = (text for log_odds, text in copy.details.reasons if (log_odds > 0) == toward_spam)
    return next(agreeing, "")


def percent(share: float) -> str:
    """Never rounded to certainty."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def plural(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def chart(days: Mapping[str, VerdictCounts], kinds: Sequence[str]) -> DayChart:
    names = [day_of(time.time() - ago * DAY) for ago in reversed(range(DAYS_SHOWN))]
    columns = [
        DayColumn(datetime.date.fromisoformat(name), [getattr(days.get(name), kind, 0) for kind in kinds])
        for name in names
    ]
    highest = max(4, *(sum(column.counts) for column in columns))
    step = 2 * 10 ** max(int(math.log10(highest / 2.5)), 0)
    return DayChart(columns, math.ceil(highest / step) * step)


def this_page() -> str:
    query = quote(request.query_string, safe="%&=+")
    return quote(request.script_root + request.path) + (f"?{query}" if query else "")


def this_page_with(**changes: Any) -> str:
    kept = {name: request.args.get(name) for name in ("q", "show", "user")} | changes
    arguments: dict[str, Any] = {name: value for name, value in kept.items() if value}
    return url_for(request.endpoint or "", **arguments)


def take_notice() -> Notice | None:
    if not (session := g.get("session")):
        return None
    notice: Notice | None = session.notice
    session.notice = None
    return notice


FILTERS: dict[str, Callable[..., object]] = {
    "action": action_of,
    "badge": badge,
    "exact_time": exact_time,
    "main_reason": main_reason,
    "number": "{:,}".format,
    "percent": percent,
    "plural": plural,
    "sentence_case": lambda text: text[:1].upper() + text[1:],
    "when": when,
}
GLOBALS = {
    "chart": chart,
    "days_shown": DAYS_SHOWN,
    "take_notice": take_notice,
    "this_page": this_page,
    "this_page_with": this_page_with,
}
