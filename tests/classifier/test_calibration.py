import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from milterd.classifier.calibration import BINS, fit, score_bin


def histogram(scores, labels):
    counts = np.zeros((BINS, 2), np.int32)
    np.add.at(counts, ([score_bin(score) for score in scores], labels.astype(int)), 1)
    return counts


def test_with_no_lessons_scores_stay_as_they_are():
    assert fit(np.zeros((BINS, 2), np.int32)) == (1, 0)


@pytest.mark.parametrize("slope", [0.4, 2.5])
def test_with_many_lessons_the_fit_is_a_logistic_regression(slope):
    chance = np.random.default_rng(0)
    scores = chance.normal(0, 2, 200_000)
    labels = chance.random(len(scores)) < 1 / (1 + np.exp(-slope * scores - 0.5))
    theirs = LogisticRegression().fit(scores[:, None], labels)
    assert fit(histogram(scores, labels)) == pytest.approx(
        (theirs.coef_.item(), theirs.intercept_.item()), abs=0.05
    )


def test_the_slope_stays_positive_on_backward_labels():
    scores = np.linspace(-20, 20, 5000)
    assert fit(histogram(scores, scores < 0)).slope > 0
