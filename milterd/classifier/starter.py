"""The starter: a frozen model of words, pairs and subjects, from other sites' mail.

Its file holds hashed counts and nothing else. Headers stay out, because they describe a site and not spam.
"""

import io
from typing import NamedTuple, Self

import numpy as np

from milterd.classifier.counts import SketchedCounts
from milterd.classifier.vocabulary import Counts, Floats, Keys

#: It has the rows of the site's plain counts. No two of its keys share one, so one look finds each.
ROWS = SketchedCounts.ROWS
#: Weighted counts are whole numbers of this unit.
WEIGHT_UNIT = 50
_SMOOTHING = 0.3
_PLAIN_SHARE = 0.05


class StarterCounts(NamedTuple):
    keys: Keys
    #: For each key and label: how many messages had it, and what the errors on those weighed.
    seen: Counts
    weights: Counts
    #: The same two sums over all messages.
    totals: Counts

    def to_bytes(self) -> bytes:
        """Sorted keys as steps, and each byte of the numbers apart, since that compresses best."""
        columns = np.column_stack([np.diff(self.keys, prepend=0), self.seen, self.weights]).astype("<u4")
        file = io.BytesIO()
        np.savez_compressed(file, columns=columns.view(np.uint8).T.copy(), totals=self.totals)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data)) as file:
            columns = file["columns"].T.copy().view("<i4")
            return cls(columns[:, 0].cumsum(dtype=np.uint32), columns[:, 1:3], columns[:, 3:], file["totals"])

    def leaning_and_emphasis(self) -> tuple[Floats, Floats]:
        """What the plain counts add to each key's log ratio, and how much the key counts: 1 on average."""
        leaning, seen = log_ratios(self.seen, self.totals[0], 0.5), self.seen.sum(axis=1)
        squares = (2 + leaning**2) * np.log1p(self.totals[0].sum() / (seen + 1))
        return _PLAIN_SHARE * leaning, np.sqrt(squares / np.average(squares, weights=seen))

    def values(self) -> Floats:
        leaning, emphasis = self.leaning_and_emphasis()
        return emphasis * (
            leaning + weighted_ratios(self.weights / WEIGHT_UNIT, self.totals[1] / WEIGHT_UNIT)
        )


def weighted_ratios(weights: Floats, totals: Floats) -> Floats:
    return log_ratios(weights, totals, _SMOOTHING)


def log_ratios(counts: Counts | Floats, totals: Counts | Floats, smoothing: float) -> Floats:
    logs: Floats = np.log1p(counts / (2 * smoothing * (totals + 1) / (totals.sum() + 2)))
    return logs[:, 1] - logs[:, 0]


class Starter:
    def __init__(self, counts: StarterCounts) -> None:
        self._table = np.zeros(ROWS, [("key", np.uint32), ("value", np.float32)])
        rows = counts.keys & ROWS - 1
        self._table["key"][rows], self._table["value"][rows] = counts.keys, counts.values()

    def get(self, keys: Keys, rows: np.ndarray) -> Floats:
        """Each key's evidence, or 0 if it is unknown. `rows` are the keys' low bits."""
        found = self._table.take(rows)
        values: Floats = found["value"] * (found["key"] == keys)
        return values
