"""Naive Bayes as it is taught: every message counts once, and an absent rule is evidence too."""

import math

import numpy as np

from milterd.classifier import Floats, Pair

SMOOTHING = 1.0
# Without smoothing a likelihood can be 0, and two such features would give 0/0.
_LEAST_LIKELIHOOD = 1e-12


def prior(totals: Pair) -> float:
    ham, spam = totals
    return math.log(spam / ham) if ham and spam else 0.0


def likelihoods(counts: Floats, totals: Floats, smoothing: float) -> Floats:
    """P(feature | ham) and P(feature | spam), a row for each feature. With nothing to go on, a half."""
    below = np.broadcast_to(totals + 2 * smoothing, counts.shape)
    shares: Floats = np.divide(counts + smoothing, below, out=np.full(counts.shape, 0.5), where=below > 0)
    return shares


def evidence(shares: Floats) -> Floats:
    logs = np.log(np.maximum(shares, _LEAST_LIKELIHOOD))
    return logs[:, 1] - logs[:, 0]
