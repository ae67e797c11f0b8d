"""Make a score a real probability: fit a line from raw scores to true log-odds.

The fit is a pure function of a histogram of scores taken before learning, so undoing a lesson undoes it too.
"""

from typing import NamedTuple

import numpy as np

from milterd.classifier.params import Params
from milterd.classifier.vocabulary import Floats

BINS = 129
_BIN_WIDTH = 0.25
# The bins of ham and then those of spam, in one row.
_SCORES = np.tile(np.arange(BINS) - BINS // 2, 2) * _BIN_WIDTH
_POWERS = np.stack([_SCORES**2, _SCORES, np.ones(2 * BINS)])
_TOWARD_LABEL = _POWERS[1:] * np.repeat([-1, 1], BINS)
_LEAST_SLOPE = 0.25
_MOST_STEPS = 30


class Calibration(NamedTuple):
    slope: float
    intercept: float


def score_bin(raw: float) -> int:
    return min(max(round(raw / _BIN_WIDTH) + BINS // 2, 0), BINS - 1)


def fit(ham: Floats, spam: Floats, params: Params) -> Calibration:
    """Logistic regression by Newton's method, in bounded steps, on the messages in each bin."""
    slope, intercept, messages = params.slope, 0.0, np.concatenate([ham, spam])
    for _ in range(_MOST_STEPS):
        right = 0.5 + 0.5 * np.tanh(np.dot((slope / 2, intercept / 2), _TOWARD_LABEL))
        errors = messages * right / (right + params.slip) * (1 - right)
        by_slope, by_intercept = _TOWARD_LABEL.dot(errors).tolist()
        ss, si, ii = _POWERS.dot(errors * right).tolist()
        by_slope -= params.slope_pull * (slope - params.slope)
        by_intercept -= params.intercept_pull * intercept
        ss += params.slope_pull
        ii += params.intercept_pull
        slope_step = (ii * by_slope - si * by_intercept) / (ss * ii - si * si)
        intercept_step = (ss * by_intercept - si * by_slope) / (ss * ii - si * si)
        size = max(abs(slope_step), abs(intercept_step))
        damping = max(1.0, 2 * size)
        slope = max(slope + slope_step / damping, _LEAST_SLOPE)
        intercept += intercept_step / damping
        if size < 0.01:
            break
    return Calibration(slope, intercept)
