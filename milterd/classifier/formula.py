"""The score: naive Bayes over the site's weighted counts and the user's, plus the starter's evidence.

A NumPy call costs more than its arithmetic does here. So a message's keys are the columns of a few small
matrices in single precision, and what depends on the model alone is worked out once, as its `Outlook`.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from milterd.classifier.fields import FieldRuns
from milterd.classifier.interface import Score
from milterd.classifier.lesson import UNIT
from milterd.classifier.models import PersonalModel, SiteModel
from milterd.classifier.params import Params
from milterd.classifier.starter import Starter
from milterd.classifier.vocabulary import Features, Field, Floats, Label, Mark, Pair

_LAST_TEXT_FIELD = Field.SUBJECT
_TINY = np.array(1e-30, np.float32)
# The rows of `KnownCounts.counts`. The last is all ones.
_SEEN, _WEIGHTS, _ONES = slice(0, 2), slice(2, 4), 4


@dataclass(slots=True)
class Outlook:
    """What a site's model brings to every message."""

    fractions: Floats  # see `Formula._fractions`
    plain_share: float
    prior: float
    starter_for_ham: float
    starter_for_spam: float
    core_discount: float
    marks: dict[Mark, float]  # filled as they are met


@dataclass(slots=True)
class KnownCounts:
    """What the site's model and the starter know of a message's keys. The last axis is the key's."""

    runs: FieldRuns
    counts: Floats
    ratios: Floats
    starter: Floats
    emphases: Floats  # the site's and the starter's, each for the whole message and for its core

    def seen(self, label: Label) -> Floats:
        """How many messages with that label had each key."""
        seen: Floats = self.counts[_SEEN][label]
        return seen


@dataclass(slots=True)
class Raw:
    """One user's view of a message, before calibration."""

    prior: float
    terms: Floats  # shaped like `KnownCounts.emphases`
    starter_weight: float
    fields: list[float]  # the sum of the terms in each of `KnownCounts.runs`
    marks: dict[Mark, float]
    whole: float
    core: float  # what the core adds to that

    @property
    def total(self) -> float:
        return self.whole + self.core


class Formula:
    def __init__(
        self, params: Params, starter: Starter | None, first_weights: Mapping[Mark, float], *, tfidf: bool
    ) -> None:
        """`first_weights` are the log-odds of marks that count before the site has examples of them."""
        self.params, self.starter = params, starter
        self._first_weights, self._tfidf = first_weights, tfidf
        gains = 1 + params.repeat_gain * np.log(np.maximum(np.arange(256), 1))
        self._repeat_gains = (gains * gains).astype(np.float32)
        self._base_emphasis = np.array(params.base_emphasis, np.float32)
        self._shares = cache(self._field_shares)
        self._least_lengths = np.array([[[_TINY]], [[params.least_starter_features]]], np.float32)

    def look_up(self, site: SiteModel, features: Features) -> KnownCounts:
        keys = features.keys
        rows, runs = site.seen.rows(keys), FieldRuns(keys)
        counts = np.empty((_ONES + 1, len(keys)), np.float32)
        counts[_SEEN], counts[_WEIGHTS], counts[_ONES] = site.seen.get(rows).T, site.weights.get(keys).T, 1
        starter = self.starter.get(keys, rows) if self.starter else np.zeros(len(keys), np.float32)
        outlook = self._outlook(site)
        ratios, leaning, rarity = _log_ratios(outlook.fractions, counts, outlook.plain_share)

        # The emphases, squared. The starter's go by repeats alone, since its values hold the rest.
        squares = np.empty((2, 2, len(keys)), np.float32)
        whole = squares[:, 0]
        whole[:] = self._repeat_gains.take(features.repeats)
        leaning *= leaning
        leaning += self._base_emphasis
        whole[0] = leaning * rarity * whole[1] if self._tfidf else leaning
        np.multiply(whole, features.core, squares[:, 1])
        self._limit_unknown(whole, runs, counts, starter)
        # Each field is scaled to its share, so that length is no evidence.
        lengths = np.maximum(runs.sums(squares), self._least_lengths)
        squares *= (self._shares(runs.fields) / lengths).repeat(runs.sizes, -1)
        return KnownCounts(runs, counts, ratios, starter, np.sqrt(squares, squares))

    def raw(self, site: SiteModel, own: PersonalModel | None, features: Features, found: KnownCounts) -> Raw:
        params, outlook, ratios = self.params, self._outlook(site), found.ratios
        for mark in features.marks:
            if mark not in outlook.marks:
                outlook.marks[mark] = self.mark(site, mark)
        marks = {mark: outlook.marks[mark] for mark in features.marks}
        if own:
            fractions, counts = self._fractions(site, own.marks.total.weights), found.counts.copy()
            counts[_WEIGHTS] += own.weights.get(features.keys).T
            ratios = _log_ratios(fractions, counts, outlook.plain_share)[0]
        terms = found.emphases * np.array(((ratios,), (found.starter,)))
        (in_whole, in_core), (starter_in_whole, starter_in_core) = found.runs.sums(terms).tolist()
        of_whole, of_core = sum(starter_in_whole), sum(starter_in_core)
        text = bisect_right(found.runs.fields, _LAST_TEXT_FIELD)
        for_spam = outlook.starter_for_spam * min(sum(found.runs.sizes[:text]) / params.features_to_accuse, 1)
        for_whole = outlook.starter_for_ham if of_whole < 0 else for_spam
        for_core = outlook.starter_for_ham if of_core < 0 else for_spam

        whole_text, all_headers = sum(in_whole[:text]) + for_whole * of_whole, sum(in_whole[text:])
        core_text, core_headers = sum(in_core[:text]) + for_core * of_core, sum(in_core[text:])
        base = outlook.prior + sum(marks.values())
        whole = base + whole_text + all_headers
        core = base + max(whole_text, core_text) + max(all_headers, core_headers)
        if core_headers > all_headers:  # rules may have fired on those headers too
            core -= params.forgeable_marks * sum(term for term in marks.values() if term < 0)
        # The core is judged on less, so it has a say only near the threshold, and little on a young site.
        core -= outlook.core_discount
        core -= params.core_discount * max(params.core_counts_from - core, 0)
        fields = [ours + for_whole * its for ours, its in zip(in_whole, starter_in_whole, strict=True)]
        return Raw(outlook.prior, terms, for_whole, fields, marks, whole, max(core - whole, 0))

    def score(
        self, site: SiteModel, own: PersonalModel | None, features: Features, found: KnownCounts
    ) -> Score:
        raw, (slope, intercept) = self.raw(site, own, features, found), site.calibration(self.params)
        scale = slope * self.trust(site)
        score = Score(
            scale * raw.prior + intercept,
            {field: scale * term for field, term in zip(found.runs.fields, raw.fields, strict=True)},
            lambda: (np.dot((scale, scale * raw.starter_weight), raw.terms[:, 0]), found.emphases[0, 0]),
            {mark: scale * term for mark, term in raw.marks.items()},
            core=scale * raw.core,
            log_odds=scale * raw.total + intercept,
        )
        if own and (match := own.near_copies.match(features, self.params)):
            sureness, label = match
            lacking = max(self.params.corrected_log_odds - label.sign * score.log_odds, 0)
            score.correction = label.sign * sureness * lacking
            score.corrected = label if sureness == 1 else None
            score.log_odds += score.correction
        return score

    def log_odds(self, site: SiteModel, raw: Raw) -> float:
        slope, intercept = site.calibration(self.params)
        return slope * self.trust(site) * raw.total + intercept

    def trust(self, site: SiteModel) -> float:
        """From 0 toward 1. A model errs on a class that it has hardly seen; the starter knows spam."""
        lessons = site.messages[0] if self.starter else min(site.messages)
        return _trust(lessons, self.params.lessons_for_half_trust)

    def acquaintance_with_spam(self, site: SiteModel) -> float:
        """From 0 toward 1. With no starter and little spam, a model takes all mail for good."""
        return 1 if self.starter else _trust(site.messages[1], self.params.spam_for_half_doubt, 2)

    def experience(self, site: SiteModel) -> float:
        """From 0 toward 1: how well the site knows its good mail."""
        return _trust(site.messages[0], self.params.ham_for_half_experience, 2)

    def mark(self, site: SiteModel, mark: Mark) -> float:
        """A mark is judged only by the lessons that its check was run on."""
        params, checked = self.params, site.marks.checked(mark.check)
        ham, spam = site.marks.marked(mark).weights
        share, smoothing = _spam_share(checked.weights), 2 * UNIT * params.smoothing
        ratio = math.log((1 + spam / (smoothing * share)) / (1 + ham / (smoothing * (1 - share))))
        learned = params.mark_share * _trust(min(checked.messages), params.lessons_for_half_trust) * ratio
        return learned + self._first_weights.get(mark, 0.0) / params.slope

    def steepness(self, site: SiteModel, label: Label, found: KnownCounts) -> float:
        """How far the message's raw score moves for a little more weight with this label."""
        row = self._outlook(site).fractions[0 if label else 3]  # the side of the evidence that grows
        smoothed = row @ found.counts / row[_WEIGHTS][label]
        return float((found.emphases[0] / smoothed).sum(axis=1).max())

    def _outlook(self, site: SiteModel) -> Outlook:
        if not (outlook := site.derived.get(self)):
            outlook = site.derived[self] = self._new_outlook(site)
        return outlook

    def _new_outlook(self, site: SiteModel) -> Outlook:
        params, scarcer, (ham, spam) = self.params, min(site.messages), site.marks.total.weights
        # Without spam to set beside them, the plain counts and the prior would say that all mail is good.
        maturity = _trust(site.messages[1], params.lessons_to_grow_up / 2)
        youth, experience = 1 - _trust(scarcer, params.lessons_to_grow_up), self.experience(site)
        return Outlook(
            self._fractions(site, (0, 0)),
            plain_share=params.plain_share * maturity,
            prior=params.prior_share * maturity * math.log((spam + UNIT) / (ham + UNIT)),
            starter_for_ham=params.starter_for_ham * experience,
            starter_for_spam=(params.starter_for_spam + youth * params.young_starter_for_spam) * experience,
            core_discount=params.young_core_discount * (1 - _trust(scarcer, params.lessons_to_trust_core, 2)),
            marks={},
        )

    def _fractions(self, site: SiteModel, own_weights: Pair) -> Floats:
        """The matrix that takes a key's counts to the numerators and denominators of its `_log_ratios`.

        Smoothing is shared out as the classes are, so that a feature never seen is no evidence.
        """
        params, messages, (ham, spam) = self.params, sum(site.messages), site.marks.total.weights
        share = _spam_share((ham + own_weights[0], spam + own_weights[1]))
        plain = (site.messages[1] + 1) / (messages + 2)
        once = 1 / (messages + 1)  # a key's frequency is this times (ham seen + spam seen + 1)
        # Among the first few messages every feature looks common.
        common = 2 * UNIT * params.common_smoothing * _trust(messages, params.lessons_to_grow_up, 2) * once
        smoothing = 2 * UNIT * params.smoothing + common
        rows = (
            # ham seen, spam seen, ham's weight, spam's weight, 1
            (common, common, 0, 1 / share, smoothing),
            (0, 1 / plain, 0, 0, 1),
            (once, once, 0, 0, once + 1),
            (common, common, 1 / (1 - share), 0, smoothing),
            (1 / (1 - plain), 0, 0, 0, 1),
            (once, once, 0, 0, once),
        )
        return np.array(rows, np.float32)

    def _field_shares(self, fields: tuple[Field, ...]) -> Floats:
        """The site's and the starter's, which knows only text."""
        site = [self.params.field_shares.get(field, 1.0) for field in fields]
        shares = np.array([[site], [[field <= _LAST_TEXT_FIELD for field in fields]]], np.float32)
        shares /= shares.sum(axis=-1, keepdims=True) + _TINY
        return shares

    def _limit_unknown(self, squares: Floats, runs: FieldRuns, counts: Floats, starter: Floats) -> None:
        """However many unknown keys a field has, together they count as `most_unknown` would."""
        most = self.params.most_unknown
        for start, size in zip(runs.starts.tolist(), runs.sizes, strict=True):
            if size > most:
                run = slice(start, start + size)
                known = np.logical_or(np.add(*counts[_WEIGHTS, run]), starter[run])
                if (unknown := size - np.count_nonzero(known)) > most:
                    squares[:, run] *= np.array((most / unknown, 1), np.float32).take(known)


def _spam_share(weights: Pair) -> float:
    return (weights[1] + UNIT) / (weights[0] + weights[1] + 2 * UNIT)


def _trust(lessons: float, for_half: float, steepness: int = 1) -> float:
    return float(lessons**steepness / (lessons**steepness + for_half**steepness))


def _log_ratios(fractions: Floats, counts: Floats, plain_share: float) -> Floats:
    """Three rows: each key's evidence for spam, its leaning in the plain counts alone, and its rarity.

    The first two are log P(key | spam) / P(key | ham), and the third is log(1 + 1 / frequency).
    """
    parts = fractions.dot(counts)
    logs: Floats = np.log(parts[:3] / parts[3:])
    logs[0] += plain_share * logs[1]
    return logs
