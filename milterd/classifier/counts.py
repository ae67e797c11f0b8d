"""Three tables from keys to a count for each label. All work on a whole message's keys at once."""

import secrets

import numpy as np
from numpy.typing import NDArray

from milterd.classifier.vocabulary import Counts, Keys, Label

_Slots = NDArray[np.intp]


class HashedCounts:
    """Exact, and as quick with millions of keys as with few: a cuckoo hash table. For the site's weights.

    Each key has two places. Key 0 marks an empty one, and a last row of zeros answers for unknown keys.
    """

    _MOST_LOAD = 0.42
    _MOST_EVICTIONS = 300

    def __init__(self, keys: Keys | None = None, counts: Counts | None = None, mix: int = 0) -> None:
        # Secret, or a sender could choose words that contend for places, and make the table grow without end.
        self.mix = np.uint32(mix or secrets.randbits(32) | 1)
        self.keys = np.zeros(1 << 12, np.uint32) if keys is None else keys
        self.counts = np.zeros((len(self.keys) + 1, 2), np.int32) if counts is None else counts
        self._size: int | None = None

    def get(self, keys: Keys) -> Counts:
        return self.counts.take(self._find(keys), axis=0)

    def add(self, keys: Keys, label: Label, amount: int) -> None:
        slots = self._find(keys)
        known = slots >= 0
        self.counts[:, label][slots[known]] += amount
        new = keys[~known]
        counts = np.zeros((len(new), 2), np.int32)
        counts[:, label] = amount
        self._size = len(self) + len(new)
        if self._size <= self._MOST_LOAD * len(self.keys):
            new, counts = self._place(new, counts)
        while len(new):
            new, counts = self._grow(new, counts)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.keys)) if self._size is None else self._size

    def _places(self, keys: Keys) -> tuple[_Slots, _Slots]:
        """Keys are hashes already, so their low bits serve for one place."""
        size = len(self.keys)
        second = keys * self.mix
        second >>= 33 - size.bit_length()
        return (keys & size - 1).astype(np.intp), second.astype(np.intp)

    def _find(self, keys: Keys) -> _Slots:
        first, second = self._places(keys)
        np.putmask(second, self.keys.take(second) != keys, -1)
        np.putmask(first, self.keys.take(first) != keys, second)
        return first

    def _place(self, keys: Keys, counts: Counts) -> tuple[Keys, Counts]:
        """Put new keys in, each pushing any occupant to its other place. Returns those left without one."""
        table = self.counts.view(np.int64)[:, 0]  # both counts move as one
        rows = counts.view(np.int64)[:, 0]
        first, second = self._places(keys)
        slots = np.where(self.keys.take(first), second, first)
        for _ in range(self._MOST_EVICTIONS):
            if not len(keys):
                break
            occupants, their_rows = self.keys.take(slots), table.take(slots)
            self.keys[slots] = keys
            won = self.keys.take(slots) == keys
            table[slots[won]] = rows[won]
            keys, rows = np.where(won, occupants, keys), np.where(won, their_rows, rows)
            homeless = keys.nonzero()[0]
            keys, rows = keys.take(homeless), rows.take(homeless)
            first, second = self._places(keys)
            slots = first ^ second ^ slots.take(homeless)
        return keys, rows.view(np.int32).reshape(-1, 2)

    def _grow(self, keys: Keys, counts: Counts) -> tuple[Keys, Counts]:
        used = self.keys.nonzero()[0]
        keys, counts = np.concatenate([self.keys[used], keys]), np.concatenate([self.counts[used], counts])
        size = 2 * len(self.keys)
        while len(keys) > self._MOST_LOAD * size:
            size *= 2
        self.keys, self.counts = np.zeros(size, np.uint32), np.zeros((size + 1, 2), np.int32)
        # In slices, so that the working arrays stay small beside the table.
        left = [
            self._place(keys[at : at + 65536], counts[at : at + 65536]) for at in range(0, len(keys), 65536)
        ]
        return np.concatenate([k for k, _ in left]), np.concatenate([c for _, c in left])


class SortedCounts:
    """Exact and compact, at 12 bytes a key: sorted arrays. For personal weights, of which there are many."""

    def __init__(self) -> None:
        # The largest key closes the table, so that every search lands on a row.
        self.keys = np.array([2**32 - 1], np.uint32)
        self.counts = np.zeros((1, 2), np.int32)

    def get(self, keys: Keys) -> Counts:
        rows = self.keys.searchsorted(keys)
        counts: Counts = self.counts.take(rows, axis=0) * (self.keys.take(rows) == keys)[:, None]
        return counts

    def add_all(self, additions: list[tuple[Keys, Label, int]]) -> None:
        """Many lessons at once, because each call copies the table."""
        keys = np.concatenate([keys for keys, _, _ in additions])
        sizes = [len(keys) for keys, _, _ in additions]
        distinct, positions = np.unique(keys, return_inverse=True)
        rows = self.keys.searchsorted(distinct)
        new = self.keys.take(rows) != distinct
        self.keys = np.insert(self.keys, rows[new], distinct[new])
        self.counts = np.insert(self.counts.view(np.int64)[:, 0], rows[new], 0).view(np.int32).reshape(-1, 2)
        cells = 2 * (rows + np.cumsum(new) - new)[positions] + np.repeat([a[1] for a in additions], sizes)
        np.add.at(
            self.counts.reshape(-1), cells, np.repeat(np.array([a[2] for a in additions], np.int32), sizes)
        )

    @property
    def bytes(self) -> int:
        return self.keys.nbytes + self.counts.nbytes


class SketchedCounts:
    """Of fixed size, since keys share rows. For how many messages had a feature.

    Sharing adds about 0.1% of all messages to each count, however large the store. Exact counts of every
    feature ever seen would be ten times the weights' size, and measure no better.
    """

    ROWS = 1 << 20

    def __init__(self, counts: Counts | None = None) -> None:
        self.counts = np.zeros((self.ROWS, 2), np.int32) if counts is None else counts

    def rows(self, keys: Keys) -> _Slots:
        return (keys & (self.ROWS - 1)).astype(np.intp)

    def get(self, rows: _Slots) -> Counts:
        return self.counts.take(rows, axis=0)

    def add(self, keys: Keys, label: Label, amount: int) -> None:
        self.counts[:, label][self.rows(keys)] += amount
