"""The words that the classifier, the features and the store share."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint32]
Flags = NDArray[np.bool_]
Floats = NDArray[np.floating]
Counts = NDArray[np.int32]  # a row for each feature, a column for each label
Pair = tuple[float, float]  # ham, spam


class Label(IntEnum):
    HAM = 0
    SPAM = 1

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def sign(self) -> int:
        """Which way the label points, in log-odds."""
        return 1 if self else -1

    @property
    def other(self) -> "Label":
        return Label(1 - self)


class Field(IntEnum):
    """The top three bits of a key. Each field has an equal say, however many features it holds."""

    WORDS = 1
    PAIRS = 2
    SUBJECT = 3
    HEADERS = 4
    ROUTE = 5
    LINKS = 6
    MEANING = 7


FIELD_SHIFT = 29
#: Keys below this one are of the text and the subject.
TEXT_END = Field.HEADERS << FIELD_SHIFT


class Mark(NamedTuple):
    """The outcome of a check: a rule that fired, or a DKIM result. Marks are few, and counted exactly."""

    check: int
    outcome: int = 0


class Features(NamedTuple):
    """All that is kept of a message.

    `keys` are its hashed features, sorted, and `repeats` says how often each occurs. `core` leaves out
    what costs a sender nothing to add: text after the opening, and the headers of a reply or a list.
    `checks` is what was looked for, so that a rule is judged only by the messages that it was tried on.
    """

    keys: Keys
    repeats: NDArray[np.uint8]
    core: Flags
    marks: tuple[Mark, ...]
    checks: frozenset[int]
    sender: int = 0  # a hash of the From address, or 0 if it was not kept

    def only(self, chosen: Flags) -> "Features":
        return self._replace(keys=self.keys[chosen], repeats=self.repeats[chosen], core=self.core[chosen])


def probability(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds)) if log_odds > -700 else 0.0
