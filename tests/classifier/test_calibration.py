import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from milterd.classifier.calibration import BINS, fit, score_bin
from milterd.classifier.params import Params


def histogram(scores, labels):
    counts = np.zeros((2, BINS))
    np.add.at(counts, (labels.astype(int), [score_bin(score) for score in scores]), 1)
    return counts


def test_with_no_lessons_the_line_is_the_usual_one():
    assert fit(*np.zeros((2, BINS)), Params()) == (Params().slope, 0)


@pytest.mark.parametrize("slope", [0.4, 2.5])
def test_with_many_lessons_the_fit_is_a_logistic_regression(slope):
    chance = np.random.default_rng(0)
    scores = chance.normal(0, 2, 200_000)
    labels = chance.random(len(scores)) < 1 / (1 + np.exp(-slope * scores - 0.5))
    theirs = LogisticRegression().fit(scores[:, None], labels)
    assert fit(*histogram(scores, labels), Params(slip=1e-12)) == pytest.approx(
        (theirs.coef_.item(), theirs.intercept_.item()), abs=0.05
    )


def test_the_slope_stays_positive_on_backward_labels():
    scores = np.linspace(-20, 20, 5000)
    assert fit(*histogram(scores, scores < 0), Params()).slope > 0


def test_a_few_slips_on_sure_scores_do_not_flatten_the_line():
    chance = np.random.default_rng(0)
    scores = chance.normal(0, 6, 100_000)
    labels = (chance.random(len(scores)) < 1 / (1 + np.exp(-2 * scores))) ^ (
        chance.random(len(scores)) < 0.003
    )
    assert fit(*histogram(scores, labels), Params()).slope == pytest.approx(2, abs=0.15)
