"""Make a score a real probability: fit a line from raw log-odds to true ones.

The fit is a pure function of a histogram of scores taken before learning, so undoing a lesson undoes it too.
"""

from typing import NamedTuple

import numpy as np

from milterd.classifier import Counts

BINS = 129
_BIN_WIDTH = 0.25
_SCORES = (np.arange(BINS) - BINS // 2) * _BIN_WIDTH
_POWERS = np.stack([np.ones(BINS), _SCORES, _SCORES**2])
# How hard slope and intercept are pulled toward the identity, which matters while lessons are few.
_SLOPE_PULL = 10.0
_INTERCEPT_PULL = 300.0
_LEAST_SLOPE = 0.25
_MOST_STEPS = 30
_SURE_BINS = int((_SCORES < -2.5).sum())
_MOST_WRONG_LABELS = 0.1


class Calibration(NamedTuple):
    slope: float = 1.0
    intercept: float = 0.0

    def apply(self, raw: float) -> float:
        return self.slope * raw + self.intercept

    def raw_for(self, log_odds: float) -> float:
        return (log_odds - self.intercept) / self.slope


def score_bin(raw: float) -> int:
    return min(max(round(raw / _BIN_WIDTH) + BINS // 2, 0), BINS - 1)


def wrong_label_share(histogram: Counts) -> float:
    """How often a label contradicts a sure score, which the model itself hardly ever gets wrong."""
    ham_for_sure, spam_for_sure = histogram[:_SURE_BINS].sum(axis=0), histogram[-_SURE_BINS:].sum(axis=0)
    contradicted = int(ham_for_sure[1] + spam_for_sure[0])
    agreed = int(ham_for_sure[0] + spam_for_sure[1])
    return min((contradicted + 0.2) / (contradicted + agreed + 100), _MOST_WRONG_LABELS)


def fit(histogram: Counts) -> Calibration:
    """Logistic regression by Newton's method, in bounded steps."""
    spam = histogram[:, 1]
    both = spam + histogram[:, 0]
    slope, intercept = 1.0, 0.0
    for _ in range(_MOST_STEPS):
        expected = 1 / (1 + np.exp(-slope * _SCORES - intercept))
        expected_spam = both * expected
        by_intercept, by_slope, _ = (_POWERS @ (spam - expected_spam)).tolist()
        ii, si, ss = (_POWERS @ (expected_spam * (1 - expected))).tolist()
        by_slope -= _SLOPE_PULL * (slope - 1)
        by_intercept -= _INTERCEPT_PULL * intercept
        ss += _SLOPE_PULL
        ii += _INTERCEPT_PULL
        slope_step = (ii * by_slope - si * by_intercept) / (ss * ii - si * si)
        intercept_step = (ss * by_intercept - si * by_slope) / (ss * ii - si * si)
        size = max(abs(slope_step), abs(intercept_step))
        damping = max(1.0, 2 * size)
        slope = max(slope + slope_step / damping, _LEAST_SLOPE)
        intercept += intercept_step / damping
        if size < 0.01:
            break
    return Calibration(slope, intercept)
