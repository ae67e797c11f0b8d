"""The measures of the TREC spam track, and calibration: arithmetic on labels and scores, with no I/O.

Rates are fractions. A higher score means spam. Measures of ranking need both classes to be present.
"""

from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal
from typing import Self

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Numbers = NDArray[np.float64]

_RESAMPLES = 1000
_BINS = 10


def share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


@dataclass(frozen=True)
class Confusion:
    """Spam is the positive class."""

    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int

    @classmethod
    def of(cls, is_spam: Flags, flagged: Flags) -> Self:
        cells = (is_spam & flagged, ~is_spam & flagged, is_spam & ~flagged, ~is_spam & ~flagged)
        return cls(*(int(cell.sum()) for cell in cells))

    @property
    def spam(self) -> int:
        return self.true_positives + self.false_negatives

    @property
    def ham(self) -> int:
        return self.false_positives + self.true_negatives

    @property
    def accuracy(self) -> float:
        return share(self.true_positives + self.true_negatives, self.spam + self.ham)

    @property
    def precision(self) -> float:
        return share(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> float:
        return share(self.true_positives, self.spam)

    @property
    def f1(self) -> float:
        return share(2 * self.true_positives, self.spam + self.true_positives + self.false_positives)

    @property
    def ham_flagged(self) -> float:
        return share(self.false_positives, self.ham)

    @property
    def spam_missed(self) -> float:
        return share(self.false_negatives, self.spam)


class Ranking:
    """The order that scores put the two classes in. Equal scores share a rank."""

    def __init__(self, is_spam: Flags, scores: Numbers) -> None:
        levels, ranks = np.unique(scores, return_inverse=True)
        self._levels = len(levels)
        self._spam, self._ham = ranks[is_spam], ranks[~is_spam]

    def area_above_roc(self) -> float:
        """1-ROCA: how often a random ham outranks a random spam. A tie counts half."""
        return self._misordered(self._spam, self._ham)

    def resampled_areas(self) -> Numbers:
        """1-ROCA of bootstrap samples drawn within each class.

        The draws depend on the classes' sizes alone, so two runs on the same mail pair up sample by sample.
        """
        chance = np.random.default_rng(0)
        spam, ham = self._spam, self._ham
        samples = ((chance.choice(spam, len(spam)), chance.choice(ham, len(ham))) for _ in range(_RESAMPLES))
        return np.array([self._misordered(*sample) for sample in samples])

    def spam_missed(self, ham_rate: float) -> float:
        """The spam missed by the lowest cut that misfiles at most `ham_rate` of the ham."""
        return float(np.mean(self._spam <= _cut(self._ham.astype(float), ham_rate)))

    def roc(self) -> tuple[Numbers, Numbers]:
        """Ham misfiled and spam missed at every cut, from flagging everything to flagging nothing."""

        def passed(ranks: NDArray[np.intp]) -> Numbers:
            counts = np.append(0, np.bincount(ranks, minlength=self._levels))
            return np.asarray(counts.cumsum() / len(ranks))

        return 1 - passed(self._ham), passed(self._spam)

    def _misordered(self, spam: NDArray[np.intp], ham: NDArray[np.intp]) -> float:
        level = np.bincount(ham, minlength=self._levels)
        above = len(ham) - level.cumsum() + level / 2
        return float(above[spam].sum() / (len(ham) * len(spam)))


def _cut(ham: Numbers, rate: float) -> float:
    return float(np.sort(ham)[-1 - int(len(ham) * rate)])


def interval(samples: Numbers) -> tuple[float, float]:
    """The middle 95%."""
    low, high = np.percentile(samples, [2.5, 97.5])
    return float(low), float(high)


def threshold_for(ham_probabilities: Numbers, rate: float) -> float:
    """The lowest `bayes.threshold` that flags at most `rate` of this ham, rounded up to be easy to type."""
    cut = Decimal(repr(max(_cut(ham_probabilities, rate), 0.5)))
    # Two digits of the distance from 1 are kept, so 0.99987 does not become 1.
    last_digit = Decimal(10) ** ((1 - cut).adjusted() - 1)
    return float(cut.quantize(last_digit, ROUND_CEILING))


def reliability(is_spam: Flags, probabilities: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """For each tenth of the scale that holds mail: its mean probability, share of spam, and size."""
    bins = np.minimum((probabilities * _BINS).astype(int), _BINS - 1)
    sizes = np.bincount(bins).astype(float)
    used = sizes > 0
    stated, observed = (np.bincount(bins, values)[used] / sizes[used] for values in (probabilities, is_spam))
    return stated, observed, sizes[used]


def calibration_error(is_spam: Flags, probabilities: Numbers) -> float:
    """The expected calibration error: the mean gap between stated probability and observed share."""
    stated, observed, sizes = reliability(is_spam, probabilities)
    return float(np.average(abs(stated - observed), weights=sizes))
