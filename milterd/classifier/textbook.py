"""Naive Bayes as it is taught: every message counts once, and an absent rule is evidence too."""

import math

import numpy as np

from milterd.classifier.fields import FieldRuns
from milterd.classifier.interface import Classifier, Score
from milterd.classifier.lesson import UNIT, Lesson, Standing
from milterd.classifier.models import MarkCounts, PersonalModel, SiteModel
from milterd.classifier.params import Params
from milterd.classifier.vocabulary import Counts, Features, Floats, Label, Mark

# Without smoothing a likelihood can be 0, and two such features would give 0/0.
_LEAST_LIKELIHOOD = 1e-12


class TextbookBayes(Classifier):
    name = "textbook"
    weighs_errors = False

    def __init__(self, smoothing: float, not_rules: frozenset[int]) -> None:
        """`not_rules` are the checks whose silence says nothing."""
        self._smoothing, self._not_rules, self._params = smoothing, not_rules, Params()

    def look_up(self, site: SiteModel, features: Features) -> Floats:
        return self._key_ratios(site.weights.get(features.keys), site.marks)

    def score(self, site: SiteModel, own: PersonalModel | None, features: Features, found: Floats) -> Score:
        if self.lacks(site):
            return Score(0.0, {}, lambda: (np.zeros(len(found)), np.ones(len(found))), {})
        present = list(features.marks)
        silent = features.checks - self._not_rules - {mark.check for mark in present}
        absent = [Mark(check) for check in sorted(silent)]

        def likelihoods(counts: MarkCounts) -> Floats:
            shares = self._mark_likelihoods(counts, present + absent)
            shares[len(present) :] = 1 - shares[len(present) :]
            return shares

        shares = likelihoods(site.marks)
        keys, marks = found, _evidence(shares)
        if own:
            keys = keys + self._key_ratios(own.weights.get(features.keys), own.marks)
            marks += _evidence(likelihoods(own.marks))
        ham, spam = site.marks.total.messages
        prior, runs = math.log(spam / ham), FieldRuns(features.keys)
        return Score(
            prior,
            dict(zip(runs.fields, runs.sums(keys).tolist(), strict=True)),
            lambda: (keys, np.ones(len(keys))),
            marks=dict(zip(present, marks.tolist(), strict=False)),
            absent_marks=dict(zip(absent, marks[len(present) :].tolist(), strict=True)),
            likelihoods=dict(zip(present + absent, map(tuple, shares.tolist()), strict=True)),
            log_odds=prior + float(keys.sum() + marks.sum()),
        )

    def judge(
        self, site: SiteModel, own: PersonalModel | None, draft: Lesson, features: Features, found: Floats
    ) -> Lesson:
        if draft.is_observation:
            evidence = site.habits[draft.mailbox].evidence(draft, self._params)
            draft = draft.believed(self.score(site, own, features, found).log_odds + evidence)
        return self.weigh(site, own, draft, features, found)

    def weigh(
        self, site: SiteModel, own: PersonalModel | None, lesson: Lesson, features: Features, found: Floats
    ) -> Lesson:
        """These weights serve only if the method is changed later."""
        weight = round(self._params.most_weight * UNIT)
        return lesson._replace(site_weight=weight, personal_weight=0, score_bin=None)

    def mark_worth(self, site: SiteModel, mark: Mark) -> float:
        return float(_evidence(self._mark_likelihoods(site.marks, [mark]))[0])

    def lacks(self, site: SiteModel) -> list[Label]:
        return [label for label in (Label.SPAM, Label.HAM) if not site.marks.total.messages[label]]

    def as_counted(self, lesson: Lesson) -> Lesson:
        is_first, is_personal = int(lesson.standing is Standing.FIRST), int(bool(lesson.mailbox))
        return lesson._replace(
            belief=UNIT, credence=UNIT, site_weight=is_first, personal_weight=is_personal, focus=b""
        )

    def _key_ratios(self, counts: Counts, marks: MarkCounts) -> Floats:
        shares = self._likelihoods(counts.astype(float), np.array(marks.total.messages))
        return np.where(counts.any(axis=1), _evidence(shares), 0.0)

    def _mark_likelihoods(self, counts: MarkCounts, marks: list[Mark]) -> Floats:
        marked = np.array([counts.marked(mark).messages for mark in marks], float).reshape(-1, 2)
        checked = np.array([counts.checked(mark.check).messages for mark in marks], float).reshape(-1, 2)
        return self._likelihoods(marked, checked)

    def _likelihoods(self, counts: Floats, totals: Floats) -> Floats:
        """P(feature | ham) and P(feature | spam), a row for each feature. With nothing to go on, a half."""
        below = np.broadcast_to(totals + 2 * self._smoothing, counts.shape)
        shares: Floats = np.divide(
            counts + self._smoothing, below, out=np.full(counts.shape, 0.5), where=below > 0
        )
        return shares


def _evidence(shares: Floats) -> Floats:
    logs = np.log(np.maximum(shares, _LEAST_LIKELIHOOD))
    return logs[:, 1] - logs[:, 0]
