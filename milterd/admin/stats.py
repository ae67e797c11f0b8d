"""What the store holds, and how the filter has done: verdicts, corrections and the errors that they imply."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from milterd.config.durations import DAY
from milterd.filter import Filter, Label
from milterd.junk.status import Status, read_status
from milterd.store import Store
from milterd.store.tallies import MISSED, RESCUED, day_of

KINDS = ("passed", "flagged", "rejected", "unscored", MISSED, RESCUED)


@dataclass(frozen=True)
class VerdictCounts:
    """A message counts once for each mailbox that it went to."""

    passed: int
    flagged: int
    rejected: int
    unscored: int
    missed: int
    rescued: int
    #: Corrections over verdicts, or None without verdicts. Users correct only some errors, so it is a floor.
    error_rate: float | None

    @classmethod
    def of(cls, counts: Counter[str]) -> Self:
        verdicts = counts["passed"] + counts["flagged"] + counts["rejected"]
        # Users also sort mail that is older than the period, so corrections can outnumber verdicts.
        rate = min((counts[MISSED] + counts[RESCUED]) / verdicts, 1.0) if verdicts else None
        return cls(**{kind: counts[kind] for kind in KINDS}, error_rate=rate)


@dataclass(frozen=True)
class RuleCounts:
    """Of the `checked` lessons of each class, how many the rule fired on."""

    name: str
    spam: int
    ham: int
    checked_spam: int
    checked_ham: int
    log_odds: float


@dataclass(frozen=True)
class Stats:
    user: str | None
    bytes: int
    spam: int
    ham: int
    origins: Mapping[str, int]
    since: str
    total: VerdictCounts
    days: Mapping[str, VerdictCounts]
    users: Mapping[str, VerdictCounts]
    rules: list[RuleCounts]
    learner: Status | None


class Records(NamedTuple):
    total: VerdictCounts
    by_day: dict[str, VerdictCounts]
    by_user: dict[str, VerdictCounts]


def gather_records(store: Store, days: int, user: str | None) -> Records:
    """For the last `days` days in UTC, today included; for one mailbox, or with None for the whole site."""
    total = Counter[str]()
    by_day, by_user = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    for day, mailbox, kind, number in store.tallies.since(_first_of(days), user):
        for counts in (total, by_day[day], by_user[mailbox]):
            counts[kind] += number
    return Records(
        VerdictCounts.of(total),
        {day: VerdictCounts.of(counts) for day, counts in by_day.items()},
        {mailbox: VerdictCounts.of(by_user[mailbox]) for mailbox in sorted(by_user)},
    )


def gather_stats(spam_filter: Filter, days: int, user: str | None) -> Stats:
    store = spam_filter.store
    labels, origins = Counter[Label](), Counter[str]()
    for mailbox, label, origin, number, _ in store.ledger.census():
        if user in (None, mailbox):
            labels[label] += number
            origins[str(origin)] += number
    records = gather_records(store, days, user)
    return Stats(
        user=user,
        bytes=store.database.size(),
        spam=labels[Label.SPAM],
        ham=labels[Label.HAM],
        origins=dict(origins),
        since=_first_of(days),
        total=records.total,
        days=records.by_day,
        users=records.by_user,
        rules=[RuleCounts(worth.rule.name, *worth[1:]) for worth in spam_filter.rule_worth()],
        learner=read_status(store.imap_state, user) if user else None,
    )


def _first_of(days: int) -> str:
    return day_of(time.time() - (days - 1) * DAY)
