import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from milterd.evaluation import measures
from milterd.evaluation.measures import Confusion, Ranking


def sample(seed, size=3000, gap=2.5):
    """Overlapping classes, with many tied scores."""
    chance = np.random.default_rng(seed)
    is_spam = chance.random(size) < 0.3
    return is_spam, (chance.normal(size=size) + gap * (is_spam - 0.5)).round(1 + seed % 3)


@pytest.mark.parametrize("cut", [-9, 0, 1, 9])
def test_the_matrix_and_its_rates_are_scikit_learns(cut):
    is_spam, scores = sample(1)
    flagged = scores > cut
    ours = Confusion.of(is_spam, flagged)
    assert metrics.confusion_matrix(is_spam, flagged).tolist() == [
        [ours.true_negatives, ours.false_positives],
        [ours.false_negatives, ours.true_positives],
    ]
    theirs = metrics.precision_recall_fscore_support(is_spam, flagged, average="binary", zero_division=0)
    assert (ours.precision, ours.recall, ours.f1) == pytest.approx(theirs[:3])
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(is_spam, flagged))


@pytest.mark.parametrize("seed", range(3))
def test_the_roc_and_what_is_read_from_it_are_scikit_learns(seed):
    is_spam, scores = sample(seed)
    ranking = Ranking(is_spam, scores)
    misfiled, caught, _ = metrics.roc_curve(is_spam, scores, drop_intermediate=False)
    assert np.allclose(ranking.roc(), (misfiled[::-1], 1 - caught[::-1]))
    assert ranking.area_above_roc() == pytest.approx(1 - metrics.roc_auc_score(is_spam, scores))
    for rate in (0.001, 0.01):
        assert ranking.spam_missed(rate) == pytest.approx(1 - caught[misfiled <= rate].max())


def test_calibration_is_scikit_learns():
    is_spam, scores = sample(2)
    probabilities = 1 / (1 + np.exp(-scores - 0.0001))  # off the bins' edges
    observed, stated = calibration_curve(is_spam, probabilities, n_bins=10, strategy="uniform")
    sizes = np.histogram(probabilities, 10, (0, 1))[0]
    assert np.allclose(measures.reliability(is_spam, probabilities), (stated, observed, sizes))
    expected = abs(stated - observed) @ sizes / len(scores)
    assert measures.calibration_error(is_spam, probabilities) == pytest.approx(expected)


def test_certainty_falls_in_the_outermost_bins():
    is_spam = np.array([False, True, True, False])
    assert measures.calibration_error(is_spam, np.array([0.0, 1.0, 0.9, 1.0])) == pytest.approx(0.9 / 4)
    assert Ranking(is_spam, np.array([-np.inf, np.inf, 2, np.inf])).area_above_roc() == 1.5 / 4


def test_the_bootstrap_spreads_as_fresh_samples_do():
    spread = np.std([Ranking(*sample(seed, 1000)).area_above_roc() for seed in range(300)])
    ranking = Ranking(*sample(1, 1000))
    low, high = measures.interval(ranking.resampled_areas())
    assert low < ranking.area_above_roc() < high
    assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.25)


def test_bootstraps_of_the_same_mail_are_paired():
    is_spam, scores = sample(1)
    assert (
        Ranking(is_spam, scores).resampled_areas() == Ranking(is_spam, 3 * scores).resampled_areas()
    ).all()


@pytest.mark.parametrize(
    ("highest", "rate", "threshold"),
    [
        ([0.7312, 0.95, 0.999871], 0.0001, 0.99988),
        ([0.7312, 0.95, 0.999871], 0.001, 0.95),
        ([0.7312, 0.95, 0.999871], 0.002, 0.74),
        ([0.7312, 0.95, 0.999871], 0.01, 0.5),
        ([1.0, 1.0, 1.0], 0.001, 1.0),
    ],
)
def test_the_threshold_is_a_short_valid_setting_that_keeps_the_rate(highest, rate, threshold):
    assert measures.threshold_for(np.array([0.01] * 997 + highest), rate) == threshold
