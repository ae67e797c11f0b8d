"""The classifier that the settings ask for."""

from functools import cache
from importlib.resources import files

from milterd.classifier.formula import Formula
from milterd.classifier.interface import Classifier
from milterd.classifier.params import Params
from milterd.classifier.starter import Starter, StarterCounts
from milterd.classifier.textbook import TextbookBayes
from milterd.classifier.weighted import WeightedBayes
from milterd.config import Config
from milterd.features.extractor import NOT_RULES
from milterd.features.sender_marks import FIRST_WEIGHTS


def choose_classifier(config: Config) -> Classifier:
    bayes, sources = config.bayes, config.features.sources
    if bayes.method == "textbook":
        return TextbookBayes(1.0 if bayes.smoothing is None else bayes.smoothing, NOT_RULES)
    params = Params(smoothing=bayes.smoothing) if bayes.smoothing else Params()
    # Without words it would have nothing to go on, and could not stand in for the site's own spam.
    starter = bundled_starter() if bayes.starter and "words" in sources else None
    return WeightedBayes(Formula(params, starter, FIRST_WEIGHTS, tfidf="tfidf" in sources))


@cache
def bundled_starter() -> Starter:
    """Processes that are forked after the first call share its memory."""
    return Starter(StarterCounts.from_bytes(files("milterd").joinpath("starter.npz").read_bytes()))
