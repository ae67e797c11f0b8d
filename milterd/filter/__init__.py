"""Score, learn and forget: the only door to the classifier, and the Python API.

    with Filter.open(load_config(Path("milterd.toml"))) as spam_filter:
        spam_filter.learn(raw_spam, Label.SPAM)
        print(spam_filter.score(raw, user="alice@example.org").probability)

A `user` is a mailbox, as `milterd.addresses` gives it. Threads may share a filter; processes may not.
"""

from milterd.classifier import Label
from milterd.classifier.lesson import Behaviour, Lesson, Origin
from milterd.filter.explanation import Explanation, Reason, RuleWorth
from milterd.filter.filter import FLAG_HEADER, PROBABILITY_HEADER, Filter, own_headers
from milterd.filter.reasons import PlainReason
from milterd.filter.stamp import Stamp
from milterd.filter.teacher import Outcome
from milterd.filter.verdict import Reading, Verdict

__all__ = [
    "FLAG_HEADER", "PROBABILITY_HEADER", "Behaviour", "Explanation", "Filter", "Label", "Lesson", "Origin",
    "Outcome", "PlainReason", "Reading", "Reason", "RuleWorth", "Stamp", "Verdict", "own_headers",
]  # fmt: skip
