"""Say which features moved a score, and by how much."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from milterd.checks.dkim.result import DkimResult
from milterd.classifier import FIELD_SHIFT, Field, Mark
from milterd.features.extractor import DKIM_CHECK, SOURCE_OF_FIELD, Extractor, describe_dkim
from milterd.features.rules import Rule
from milterd.filter.evidence import Method, SiteEvidence, TextbookMethod, heard
from milterd.filter.verdict import Reading, Verdict
from milterd.store.models import PersonalModel, SiteModel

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
    """The prior and the reasons add up to the log-odds, unless a list decided."""

    verdict: Verdict
    prior: float
    reasons: list[Reason]
    rules: list[str]
    dkim: DkimResult


class RuleWorth(NamedTuple):
    rule: Rule
    spam: int
    ham: int
    checked_spam: int
    checked_ham: int
    log_odds: float


def worth(method: Method, site: SiteModel, rule: Rule) -> RuleWorth:
    mark = Mark(rule.fingerprint)
    ham, spam = site.marks.marked(mark).messages
    checked_ham, checked_spam = site.marks.checked(mark.check).messages
    log_odds = method.calibration(site).slope * method.mark(site.marks, mark)
    return RuleWorth(rule, int(spam), int(ham), int(checked_spam), int(checked_ham), log_odds)


def explanation(
    extractor: Extractor,
    method: Method,
    site: SiteModel,
    model: PersonalModel | None,
    reading: Reading,
    evidence: SiteEvidence,
    verdict: Verdict,
) -> Explanation:
    fired = [rule.name for rule in reading.rules]
    if not site.ready and (verdict.listed or not verdict.log_odds):
        return Explanation(verdict, 0.0, [], fired, reading.dkim)
    slope, intercept = method.calibration(site) if site.ready else (1.0, 0.0)
    scale = slope * evidence.trust
    own_ratios, own_marks = (
        method.personal(model, evidence) if model else (np.zeros(len(evidence.ratios)), 0.0)
    )
    own = evidence.emphases * own_ratios
    own *= slope * heard(site, model, evidence.features, own.sum())
    shares = scale * evidence.emphases * evidence.ratios + own
    # One feature of an embedding says nothing to a person, so they are shown as one.
    meaning = evidence.features.keys >> FIELD_SHIFT == Field.MEANING
    ranked = np.argsort(-np.abs(shares), kind="stable")
    ranked = ranked[~meaning[ranked]]
    named, rest = ranked[:_MOST_NAMED_KEYS], ranked[_MOST_NAMED_KEYS:]
    keys = evidence.features.keys[named].tolist()
    names = extractor.layout(reading.message, reading.dkim).names(set(keys))
    reasons = [
        Reason(
            SOURCE_OF_FIELD[key >> FIELD_SHIFT],
            names[key],
            shares.item(at),
            own.item(at),
            evidence.emphases.item(at),
        )
        for key, at in zip(keys, named, strict=True)
        if shares[at]
    ]
    if meaning.any():
        reasons.append(
            Reason(
                "embeddings", "what the text means", shares[meaning].sum().item(), own[meaning].sum().item()
            )
        )
    if shares[rest].any():
        reasons.append(Reason("other", f"{len(rest):,} weaker features", float(shares[rest].sum())))
    if own_marks:
        reasons.append(Reason("rules", "rules, in this user's own mail", own_marks, own_marks))

    rule_names = {rule.fingerprint: rule.name for rule in extractor.rules.rules}
    for present, marks in ((True, evidence.marks), (False, evidence.absent_marks)):
        for mark, share in marks.items():
            name = f"the rule {rule_names.get(mark.check)} {'fired' if present else 'did not fire'}"
            reason = Reason("rules", name, scale * share)
            if mark.check == DKIM_CHECK:
                reason = Reason("dkim", f"the DKIM result is {describe_dkim(reading.dkim)}", scale * share)
            if isinstance(method, TextbookMethod):
                ham, spam = method.likelihoods(site.marks, [mark])[0].tolist()
                reason = reason._replace(likelihoods=(ham, spam) if present else (1 - ham, 1 - spam))
            reasons.append(reason)
    reasons.sort(key=lambda reason: (reason.source == "other", -abs(reason.log_odds)))
    return Explanation(verdict, scale * evidence.prior + intercept, reasons, fired, reading.dkim)
