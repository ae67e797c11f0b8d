"""Say which features moved a score, and by how much."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from milterd.checks.results import Results
from milterd.classifier import FIELD_SHIFT, Field, Mark
from milterd.classifier.interface import Classifier, Score
from milterd.classifier.models import SiteModel
from milterd.features.extractor import SOURCE_OF_FIELD, Extractor
from milterd.features.rules import Rule
from milterd.features.sender_marks import SIGNS, result_marks
from milterd.filter.verdict import Reading, Verdict

_MOST_NAMED_KEYS = 500


class Reason(NamedTuple):
    source: str
    name: str
    log_odds: float  # toward spam
    personal: float = 0.0  # the part of it that comes from the user's own model
    emphasis: float = 1.0  # how much the feature counts: by its field, its leaning and TF-IDF
    likelihoods: tuple[float, float] | None = None  # in ham and in spam, for the textbook method


@dataclass(frozen=True)
class Explanation:
    """The prior and the reasons add up to the log-odds, unless a step of the policy decided."""

    verdict: Verdict
    prior: float
    reasons: list[Reason]
    rules: list[str]
    results: Results


class RuleWorth(NamedTuple):
    rule: Rule
    spam: int
    ham: int
    checked_spam: int
    checked_ham: int
    log_odds: float


def worth(classifier: Classifier, site: SiteModel, rule: Rule) -> RuleWorth:
    mark = Mark(rule.fingerprint)
    ham, spam = site.marks.marked(mark).messages
    checked_ham, checked_spam = site.marks.checked(mark.check).messages
    log_odds = classifier.mark_worth(site, mark)
    return RuleWorth(rule, int(spam), int(ham), int(checked_spam), int(checked_ham), log_odds)


def explanation(
    extractor: Extractor, reading: Reading, verdict: Verdict, score: Score, sites: Score
) -> Explanation:
    """`sites` is the score without the user's own model."""
    reasons = [
        *_key_reasons(extractor, reading, score, sites),
        *_mark_reasons(extractor, reading, score, sites),
        Reason("core", "without its later text and its reply or list headers, it is like spam", score.core),
        Reason(
            "correction",
            "it is a near copy of a message that this user moved",
            score.correction,
            score.correction,
        ),
    ]
    reasons = [
        reason for reason in reasons if reason.log_odds or reason.source in ("rules", "dkim", "senders")
    ]
    reasons.sort(key=lambda reason: (reason.source == "other", -abs(reason.log_odds)))
    return Explanation(verdict, score.prior, reasons, [rule.name for rule in reading.rules], reading.results)


def _key_reasons(extractor: Extractor, reading: Reading, score: Score, sites: Score) -> Iterator[Reason]:
    terms, emphases = score.by_key()
    own = terms - sites.by_key()[0]
    # One feature of an embedding says nothing to a person, so they are shown as one.
    meaning = reading.features.keys >> FIELD_SHIFT == Field.MEANING
    yield Reason("embeddings", "what the text means", terms[meaning].sum().item(), own[meaning].sum().item())
    ranked = np.argsort(-np.abs(terms), kind="stable")
    ranked = ranked[~meaning[ranked]]
    named, rest = ranked[:_MOST_NAMED_KEYS], ranked[_MOST_NAMED_KEYS:]
    keys = reading.features.keys[named].tolist()
    names = extractor.layout(reading.message, reading.results).names(set(keys))
    for key, at in zip(keys, named, strict=True):
        source = SOURCE_OF_FIELD[key >> FIELD_SHIFT]
        yield Reason(source, names[key], terms.item(at), own.item(at), emphases.item(at))
    yield Reason("other", f"{len(rest):,} weaker features", terms[rest].sum().item(), own[rest].sum().item())


def _mark_reasons(extractor: Extractor, reading: Reading, score: Score, sites: Score) -> Iterator[Reason]:
    rule_names = {rule.fingerprint: rule.name for rule in extractor.rules.rules}
    of_sender = {one.mark: one for one in (*SIGNS, *result_marks(reading.results))}
    everyones = sites.marks | sites.absent_marks
    for mark, term in (score.marks | score.absent_marks).items():
        fired = "fired" if mark in score.marks else "did not fire"
        source, name = "rules", f"the rule {rule_names.get(mark.check)} {fired}"
        if mark in of_sender:
            _, text, source = of_sender[mark]
            name = f"{'' if mark in score.marks else 'not so: '}{text[0].lower()}{text[1:]}"
        yield Reason(source, name, term, term - everyones[mark], likelihoods=score.likelihoods.get(mark))
