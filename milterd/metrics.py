"""Counters that every process adds to, and Prometheus's view of their sums.

They live in memory that the supervisor maps before it forks. Each process writes only its own row, so
counting takes no lock and no system call. A row outlives its process, so a sum never falls.
"""

import mmap
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, product
from typing import TYPE_CHECKING, Literal, get_args

from milterd.config.serving import DoorKind

if TYPE_CHECKING:
    from prometheus_client import Metric

Outcome = Literal["passed", "flagged", "unscored", "rejected", "undelivered"]
Fault = Literal["next_hop", "store", "scoring", "connection_limit", "process_died"]

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, float("inf"))
_MESSAGES = tuple(product(get_args(DoorKind), get_args(Outcome)))
_COLUMNS = {key: at for at, key in enumerate((*_SECONDS, "seconds", *_MESSAGES, *get_args(Fault)))}


class Meter:
    """One process's row."""

    def __init__(self, cells: "memoryview[float]") -> None:
        self._cells = cells

    def message(self, door: DoorKind, outcome: Outcome) -> None:
        self._cells[_COLUMNS[door, outcome]] += 1

    def scored_in(self, seconds: float) -> None:
        self._cells[bisect_left(_SECONDS, seconds)] += 1
        self._cells[_COLUMNS["seconds"]] += seconds

    def fault(self, fault: Fault) -> None:
        self._cells[_COLUMNS[fault]] += 1


class Metrics:
    """A collector, in Prometheus's sense."""

    def __init__(self, rows: int = 1) -> None:
        self._cells = memoryview(mmap.mmap(-1, rows * len(_COLUMNS) * 8)).cast("d")

    def meter(self, row: int = 0) -> Meter:
        return Meter(self._cells[row * len(_COLUMNS) : (row + 1) * len(_COLUMNS)])

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily  # workers do without

        total = {key: sum(self._cells[at :: len(_COLUMNS)]) for key, at in _COLUMNS.items()}
        messages = CounterMetricFamily(
            "milterd_messages", "Messages, by what became of them.", labels=("door", "outcome")
        )
        for labels in _MESSAGES:
            messages.add_metric(labels, total[labels])
        yield messages
        faults = CounterMetricFamily("milterd_faults", "Faults; the log has each cause.", labels=("kind",))
        for fault in get_args(Fault):
            faults.add_metric((fault,), total[fault])
        yield faults
        bounds = (*map(str, _SECONDS[:-1]), "+Inf")
        yield HistogramMetricFamily(
            "milterd_scoring_seconds",
            "Time from a message's last byte to its verdicts, DKIM look-ups included.",
            buckets=list(zip(bounds, accumulate(total[bound] for bound in _SECONDS), strict=True)),
            sum_value=total["seconds"],
        )
