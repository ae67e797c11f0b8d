"""The default method: naive Bayes over counts in which each lesson weighs as much as the model erred on it.

docs/classifier.md has the formula and what each part is worth.
"""

import math
from bisect import bisect_left
from operator import sub

import numpy as np
from numpy.typing import NDArray

from milterd.classifier import FIELD_SHIFT, Counts, Features, Field, Floats, Label, Pair

# Weights are whole numbers of this unit, so that undoing a lesson is exact.
UNIT = 10_000
SMOOTHING = 0.3
# No one lesson, right or wrong, weighs more than this.
CAP = UNIT // 4
_FLOOR = UNIT // 50
_TRUE_SLOPE = 2.0  # what calibration finds when labels are right
_LEAST_CREDENCE = 0.1
_PRIOR_SHARE = 0.5
_PLAIN_SMOOTHING = 0.5
_PLAIN_SHARE = 0.05
_LEANING_GAIN = 0.5
_MARK_SHARE = 0.3
_REPEAT_GAIN = (1 + 0.2 * np.log(np.maximum(np.arange(256), 1))) ** 2
_FIELD_STARTS = np.array([field << FIELD_SHIFT for field in Field], np.uint32)
_FIELD_SHARES = [0.25 if field is Field.LINKS else 1.0 for field in Field]
_TRUST_AT_HALF = 3
_FAMILIAR_SHARE = 0.25


def probability(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds)) if log_odds > -700 else 0.0


def lesson_weight(log_odds: float, label: Label) -> int:
    error = round(UNIT * probability(-label.sign * log_odds))
    return min(error, CAP) if error >= _FLOOR else 0


def credence(log_odds: float, label: Label, wrong_labels: float) -> float:
    """The chance that a label is right, given the score and how often this store's labels are wrong."""
    odds = _TRUE_SLOPE * label.sign * log_odds + math.log((1 - wrong_labels) / wrong_labels)
    return max(probability(odds), _LEAST_CREDENCE)


def prior(totals: Pair) -> float:
    return _PRIOR_SHARE * math.log((totals[1] + UNIT) / (totals[0] + UNIT))


def trust(messages: Pair) -> float:
    """From 0 toward 1 as the scarcer class grows. A model that has hardly seen ham calls everything spam."""
    return min(messages) / (min(messages) + _TRUST_AT_HALF)


def pseudo_counts(totals: Pair, smoothing: float, unit: int = UNIT) -> Pair:
    """Smoothing, shared out as the classes are, so that a feature never seen is no evidence."""
    spam_share = (totals[1] + unit) / (totals[0] + totals[1] + 2 * unit)
    return 2 * smoothing * unit * (1 - spam_share), 2 * smoothing * unit * spam_share


def log_ratios(counts: Counts, pseudo: Pair) -> Floats:
    """log P(feature | spam) / P(feature | ham) for each row."""
    return _log_ratios(_columns(counts), pseudo)


def _columns(counts: Counts) -> Floats:
    """One conversion, because NumPy is several times slower on strided integers than on packed floats."""
    return counts.T.astype(np.float64, order="C")


def _log_ratios(columns: Floats, pseudo: Pair) -> Floats:
    ratios: Floats = columns[1] * (pseudo[0] / pseudo[1])
    ratios += pseudo[0]
    ratios /= columns[0] + pseudo[0]
    return np.log(ratios, ratios)


def mark_evidence(counts: Pair, totals: Pair, messages: Pair, smoothing: float) -> float:
    """What one mark says. `totals` and `messages` cover only the lessons that its check was run on."""
    ham, spam = pseudo_counts(totals, smoothing)
    return _MARK_SHARE * trust(messages) * math.log((counts[1] / spam + 1) / (counts[0] / ham + 1))


def emphasis(features: Features, plain: Counts, messages: Pair, *, tfidf: bool) -> tuple[Floats, Floats]:
    """How much each feature counts, and what its plain counts add to its log ratio.

    A feature counts more when it leans to one class, and with `tfidf` when it is rare in the store and
    frequent in the message. Each field is then scaled to its share, so length is no evidence.
    """
    seen = _columns(plain)
    leaning = _log_ratios(seen, pseudo_counts(messages, _PLAIN_SMOOTHING, unit=1))
    squares = leaning * leaning
    squares += 1 / _LEANING_GAIN
    if tfidf:
        rarity = seen[0] + seen[1]
        rarity += 1.0
        squares *= np.log1p((messages[0] + messages[1] + 1.0) / rarity)
        squares *= _REPEAT_GAIN.take(features.repeats)
    # Keys are sorted, so each field is one run of them.
    edges = [*features.keys.searchsorted(_FIELD_STARTS).tolist(), len(squares)]
    runs = [run for run in zip(edges, edges[1:], _FIELD_SHARES, strict=False) if run[0] < run[1]]
    if runs:
        starts, ends, shares = zip(*runs, strict=True)
        lengths, whole = np.add.reduceat(squares, starts).tolist(), sum(shares)
        scales = np.array([share / (whole * length) for share, length in zip(shares, lengths, strict=True)])
        squares *= scales.repeat(list(map(sub, ends, starts)))
    leaning *= _PLAIN_SHARE
    return np.sqrt(squares, squares), leaning


def known(counts: Counts) -> NDArray[np.bool_]:
    return (counts[:, 0] | counts[:, 1]).astype(np.bool_)


def familiarity(emphases: Floats, counts: Counts) -> float:
    """From 0 to 1: how much of a message a personal model knows, and so how far it is heard.

    A near copy of a correction is known well. Other mail shares a stray word with it, and is left alone.
    """
    familiar = emphases[known(counts)]
    return min(float(familiar @ familiar) / _FAMILIAR_SHARE, 1.0) ** 2


def weight_to_move(distance: float, emphases: Floats, counts: Counts, pseudo: float, most: int) -> int:
    """The least weight, up to `most`, that moves a message by `distance` when added to these counts."""
    before = counts + pseudo
    return bisect_left(range(most), distance, key=lambda weight: float(emphases @ np.log1p(weight / before)))
