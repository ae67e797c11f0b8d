"""What the store holds, and how the filter has done: verdicts, corrections and the errors that they imply."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from milterd.filter import Filter, Label
from milterd.filter.order import DAY
from milterd.junk.status import Status, read_status
from milterd.store.tallies import MISSED, RESCUED, day_of

KINDS = ("passed", "flagged", "rejected", "unscored", MISSED, RESCUED)


@dataclass(frozen=True)
class Record:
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
    total: Record
    days: Mapping[str, Record]
    users: Mapping[str, Record]
    rules: list[RuleCounts]
    learner: Status | None


def gather_stats(spam_filter: Filter, days: int, user: str | None) -> Stats:
    """For the last `days` days in UTC, today included; for one mailbox, or with None for the whole site."""
    store, since = spam_filter.store, day_of(time.time() - (days - 1) * DAY)
    labels, origins = Counter[Label](), Counter[str]()
    for mailbox, label, origin, number, _ in store.ledger.census():
        if user in (None, mailbox):
            labels[label] += number
            origins[str(origin)] += number
    total = Counter[str]()
    by_day, by_user = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    for day, mailbox, kind, number in store.tallies.since(since, user):
        for counts in (total, by_day[day], by_user[mailbox]):
            counts[kind] += number
    return Stats(
        user=user,
        bytes=store.database.size(),
        spam=labels[Label.SPAM],
        ham=labels[Label.HAM],
        origins=dict(origins),
        since=since,
        total=Record.of(total),
        days={day: Record.of(counts) for day, counts in by_day.items()},
        users={mailbox: Record.of(by_user[mailbox]) for mailbox in sorted(by_user)},
        rules=[RuleCounts(worth.rule.name, *worth[1:]) for worth in spam_filter.rule_worth()],
        learner=read_status(store.places, user) if user else None,
    )
