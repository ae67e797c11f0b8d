"""Look a message's features up in the models, and say what each is worth."""

from dataclasses import dataclass, field

import numpy as np

from milterd.classifier import Counts, Features, Floats, Label, Mark, textbook, weighted
from milterd.classifier.calibration import Calibration
from milterd.config import Config
from milterd.store.models import MarkCounts, PersonalModel, SiteModel

# Only padding has this many features. Its unknown ones are dropped, or they would drown what is known.
MOST_KEYS = 8_000
# A store with less ham than this cannot tell what is rare in it.
YOUNG_HAM = 50
# Shares of a corrected text.
_UNLIKE, _NEAR_COPY = 0.35, 0.55


@dataclass(slots=True)
class SiteEvidence:
    """What the site's model makes of a message. All its recipients share this."""

    features: Features
    emphases: Floats
    counts: Counts
    seen: Counts
    ratios: Floats
    prior: float
    marks: dict[Mark, float]
    trust: float
    absent_marks: dict[Mark, float] = field(default_factory=dict)
    raw: float = field(init=False)

    def __post_init__(self) -> None:
        marks = sum(self.marks.values()) + sum(self.absent_marks.values())
        self.raw = self.prior + float(self.emphases @ self.ratios) + marks


class WeightedMethod:
    def __init__(self, config: Config) -> None:
        self.smoothing = config.bayes.smoothing or weighted.SMOOTHING
        self._tfidf = "tfidf" in config.features.sources

    def site(self, site: SiteModel, features: Features, model: PersonalModel | None = None) -> SiteEvidence:
        """`model` matters only past `MOST_KEYS`, where what it knows is kept too."""
        counts = site.weights.get(features.keys)
        if len(counts) > MOST_KEYS:
            known = weighted.known(counts)
            if model:
                known |= weighted.known(model.weights.get(features.keys))
            features, counts = features.only(known), counts[known]
        total = site.marks.total
        seen = site.seen.get(features.keys)
        emphases, ratios = weighted.emphasis(features, seen, total.messages, tfidf=self._tfidf)
        ratios += weighted.log_ratios(counts, weighted.pseudo_counts(total.weights, self.smoothing))
        marks = {mark: self.mark(site.marks, mark) for mark in features.marks}
        prior, trust = weighted.prior(total.weights), weighted.trust(total.messages)
        return SiteEvidence(features, emphases, counts, seen, ratios, prior, marks, trust)

    def personal(self, model: PersonalModel, evidence: SiteEvidence) -> tuple[Floats, float]:
        """Each key's log ratio, and what the marks add."""
        pseudo = weighted.pseudo_counts(model.marks.total.weights, self.smoothing)
        counts = model.weights.get(evidence.features.keys)
        return weighted.familiarity(evidence.emphases, counts) * weighted.log_ratios(counts, pseudo), 0.0

    def mark(self, counts: MarkCounts, mark: Mark) -> float:
        checked = counts.checked(mark.check)
        return weighted.mark_evidence(
            counts.marked(mark).weights, checked.weights, checked.messages, self.smoothing
        )

    def calibration(self, site: SiteModel) -> Calibration:
        return site.calibration


class TextbookMethod:
    def __init__(self, config: Config, not_rules: frozenset[int]) -> None:
        """`not_rules` are the checks whose silence says nothing."""
        self.smoothing = textbook.SMOOTHING if config.bayes.smoothing is None else config.bayes.smoothing
        self._not_rules = not_rules

    def site(self, site: SiteModel, features: Features, model: PersonalModel | None = None) -> SiteEvidence:
        counts = site.weights.get(features.keys)
        ratios = self._key_ratios(counts, site.marks)
        present, absent = self._marks(site.marks, features)
        prior = textbook.prior(site.marks.total.messages)
        return SiteEvidence(
            features, np.ones(len(counts)), counts, counts, ratios, prior, present, 1.0, absent
        )

    def personal(self, model: PersonalModel, evidence: SiteEvidence) -> tuple[Floats, float]:
        present, absent = self._marks(model.marks, evidence.features)
        ratios = self._key_ratios(model.weights.get(evidence.features.keys), model.marks)
        return ratios, sum(present.values()) + sum(absent.values())

    def mark(self, counts: MarkCounts, mark: Mark) -> float:
        return float(textbook.evidence(self.likelihoods(counts, [mark]))[0])

    def likelihoods(self, counts: MarkCounts, marks: list[Mark]) -> Floats:
        marked = np.array([counts.marked(mark).messages for mark in marks], float).reshape(-1, 2)
        checked = np.array([counts.checked(mark.check).messages for mark in marks], float).reshape(-1, 2)
        return textbook.likelihoods(marked, checked, self.smoothing)

    def calibration(self, site: SiteModel) -> Calibration:
        return Calibration()

    def _key_ratios(self, counts: Counts, marks: MarkCounts) -> Floats:
        shares = textbook.likelihoods(counts.astype(float), np.array(marks.total.messages), self.smoothing)
        return np.where(weighted.known(counts), textbook.evidence(shares), 0.0)

    def _marks(self, counts: MarkCounts, features: Features) -> tuple[dict[Mark, float], dict[Mark, float]]:
        present = list(features.marks)
        absent = [
            Mark(check) for check in sorted(features.checks - self._not_rules) if Mark(check) not in present
        ]
        for_present = textbook.evidence(self.likelihoods(counts, present)).tolist()
        for_absent = textbook.evidence(1 - self.likelihoods(counts, absent)).tolist()
        return dict(zip(present, for_present, strict=True)), dict(zip(absent, for_absent, strict=True))


Method = WeightedMethod | TextbookMethod


def personal_score(method: Method, model: PersonalModel | None, evidence: SiteEvidence) -> float:
    if model is None:
        return 0.0
    ratios, marks = method.personal(model, evidence)
    return float(evidence.emphases @ ratios) + marks


def heard(site: SiteModel, model: PersonalModel | None, features: Features, own: float) -> float:
    """From 0 to 1: how much of `own`, the personal score, counts.

    A correction lands on what the other class seldom has, and a young store cannot tell what that is.
    So there it is heard only on near copies, which need no trained store at all.
    """
    if model is None:
        return 0.0
    label, experience = Label(own > 0), 0.0
    if site.ready:
        experience = (site.marks.total.messages[Label.HAM] / YOUNG_HAM) ** 2
        if experience >= 1 or label is Label.HAM or not model.corrected.any(label):
            return 1.0
    likeness = model.corrected.likeness(features, label)
    return float(np.interp(likeness, (_UNLIKE, _NEAR_COPY), (experience, 1)))


def log_odds(method: Method, site: SiteModel, model: PersonalModel | None, evidence: SiteEvidence) -> float:
    """Until the store has seen both classes, even odds for all but near copies of a user's corrections."""
    if own := personal_score(method, model, evidence):
        own *= heard(site, model, evidence.features, own)
    if not site.ready:
        return own or 0.0  # not -0.0
    return method.calibration(site).apply(evidence.trust * evidence.raw + own)
