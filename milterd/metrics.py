"""Counters that every process adds to, and Prometheus's view of their sums.

They live in memory that the supervisor maps before it forks. Each process writes only its own row, so
counting takes no lock and no system call. A row outlives its process, so a sum never falls.
"""

import mmap
import time
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, product
from typing import TYPE_CHECKING, Literal, get_args

from milterd.config.serving import DoorKind

if TYPE_CHECKING:
    from prometheus_client import Metric

Outcome = Literal["passed", "flagged", "unscored", "rejected", "undelivered"]
Fault = Literal["next_hop", "store", "scoring", "connection_limit", "process_died", "learner", "log_dropped"]

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, float("inf"))
_MESSAGES = tuple(product(get_args(DoorKind), get_args(Outcome)))
_READS = tuple(product(["read"], ("ok", "failed")))
_LESSONS = tuple(product(["lesson"], ("ham", "spam")))
_CORRECTIONS = tuple(product(["correction"], ("rescued", "missed")))
_KEYS = (*_SECONDS, "seconds", *_MESSAGES, *get_args(Fault), *_READS, *_LESSONS, *_CORRECTIONS)
_COLUMNS = {key: at for at, key in enumerate(_KEYS)}
# Only the learner sets these, so all processes share one cell for each.
_FAILING_MAILBOXES, _LAST_READ = _GAUGES = range(2)


class Meter:
    """One process's row."""

    def __init__(self, cells: "memoryview[float]", gauges: "memoryview[float]") -> None:
        self._cells, self._gauges = cells, gauges

    def message(self, door: DoorKind, outcome: Outcome) -> None:
        self._cells[_COLUMNS[door, outcome]] += 1

    def scored_in(self, seconds: float) -> None:
        self._cells[bisect_left(_SECONDS, seconds)] += 1
        self._cells[_COLUMNS["seconds"]] += seconds

    def fault(self, fault: Fault, times: int = 1) -> None:
        self._cells[_COLUMNS[fault]] += times

    def mailbox_read(self, *, ok: bool) -> None:
        self._cells[_COLUMNS["read", "ok" if ok else "failed"]] += 1
        if ok:
            self._gauges[_LAST_READ] = time.time()

    def failing_mailboxes(self, count: int) -> None:
        self._gauges[_FAILING_MAILBOXES] = count

    def lesson(self, *, is_spam: bool, is_correction: bool) -> None:
        self._cells[_COLUMNS[_LESSONS[is_spam]]] += 1
        self._cells[_COLUMNS[_CORRECTIONS[is_spam]]] += is_correction


class Metrics:
    """A collector, in Prometheus's sense."""

    def __init__(self, rows: int = 1) -> None:
        shared = memoryview(mmap.mmap(-1, (len(_GAUGES) + rows * len(_COLUMNS)) * 8)).cast("d")
        self._gauges, self._cells = shared[: len(_GAUGES)], shared[len(_GAUGES) :]

    def meter(self, row: int = 0) -> Meter:
        return Meter(self._cells[row * len(_COLUMNS) : (row + 1) * len(_COLUMNS)], self._gauges)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import core  # workers do without

        total = {key: sum(self._cells[at :: len(_COLUMNS)]) for key, at in _COLUMNS.items()}
        messages = core.CounterMetricFamily(
            "milterd_messages", "Messages, by what became of them.", labels=("door", "outcome")
        )
        for labels in _MESSAGES:
            messages.add_metric(labels, total[labels])
        yield messages
        for name, text, label, keys in (
            ("milterd_faults", "Faults; the log has each cause.", "kind", get_args(Fault)),
            ("milterd_mailbox_reads", "The learner's looks at a mailbox.", "outcome", _READS),
            ("milterd_lessons", "Messages learned from mailboxes.", "label", _LESSONS),
            ("milterd_corrections", "Wrong verdicts that users corrected.", "kind", _CORRECTIONS),
        ):
            counter = core.CounterMetricFamily(name, text, labels=(label,))
            for key in keys:
                counter.add_metric((key if isinstance(key, str) else key[-1],), total[key])
            yield counter
        yield core.GaugeMetricFamily(
            "milterd_mailboxes_failing",
            "Mailboxes that the learner could not read when it last tried.",
            self._gauges[_FAILING_MAILBOXES],
        )
        yield core.GaugeMetricFamily(
            "milterd_mailbox_last_read_timestamp_seconds",
            "When the learner last read any mailbox; 0 if it has not yet.",
            self._gauges[_LAST_READ],
        )
        bounds = (*map(str, _SECONDS[:-1]), "+Inf")
        yield core.HistogramMetricFamily(
            "milterd_scoring_seconds",
            "Time from a message's last byte to its verdicts, DNS look-ups included.",
            buckets=list(zip(bounds, accumulate(total[bound] for bound in _SECONDS), strict=True)),
            sum_value=total["seconds"],
        )
