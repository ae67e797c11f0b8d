"""The score: naive Bayes over the site's weighted counts and the user's, plus the starter's evidence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from operator import sub

import numpy as np

from milterd.classifier.interface import Score
from milterd.classifier.lesson import UNIT
from milterd.classifier.models import PersonalModel, SiteModel
from milterd.classifier.params import Params
from milterd.classifier.starter import Starter
from milterd.classifier.vocabulary import FIELD_SHIFT, TEXT_END, Counts, Features, Field, Floats, Mark, Pair

_FIELD_STARTS = np.array([field << FIELD_SHIFT for field in Field], np.uint32)
_TEXT_FIELDS = (TEXT_END >> FIELD_SHIFT) - 1
_TINY = 1e-30


@dataclass(slots=True)
class Found:
    """What the site's model and the starter know of a message's keys."""

    weights: Floats  # a row for each label
    seen: Counts  # a column for each label
    smoothing: Floats
    leaning: Floats
    emphases: Floats  # a row for the whole message, and one for its core
    starter: Floats  # each key's term in the whole
    starter_sums: Pair  # for the whole and the core
    text_keys: int  # how many of the keys, from the first, are of the text and the subject


@dataclass(slots=True)
class Raw:
    """One user's view of a message, before calibration."""

    prior: float
    ratios: Floats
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
        self._repeat_gains = (1 + params.repeat_gain * np.log(np.maximum(np.arange(256), 1))) ** 2
        self._shares = [params.field_shares.get(field, 1.0) for field in Field]

    def look_up(self, site: SiteModel, features: Features) -> Found:
        params, keys = self.params, features.keys
        rows = site.seen.rows(keys)
        seen, weights = site.seen.get(rows), _by_label(site.weights.get(keys))
        ham, spam = _by_label(seen)
        messages = site.messages[0] + site.messages[1]
        spam_share = (site.messages[1] + 1) / (messages + 2)
        frequency = (ham + spam + 1.0) / (messages + 1)
        leaning = _log_ratios(ham, spam, 1.0, spam_share)
        starter = self.starter.get(keys, rows) if self.starter else np.zeros(len(keys))

        squares = np.empty((4, len(keys)))
        squares[0] = leaning * leaning + params.base_emphasis
        squares[2] = self._repeat_gains.take(features.repeats)
        if self._tfidf:
            squares[0] *= np.log1p(1 / frequency) * squares[2]
        emphases = self._scale_fields(features, squares, weights, starter)

        starter = emphases[2:] * starter
        whole, core = starter.sum(axis=1).tolist()
        for_whole, for_core = self._starter_weight(site, whole), self._starter_weight(site, core)
        # Among the first few messages every feature looks common.
        common = params.common_smoothing * _trust(messages, params.lessons_to_grow_up, 2)
        smoothing = frequency * (2 * UNIT * common)
        smoothing += 2 * UNIT * params.smoothing
        leaning *= params.plain_share * self._maturity(site)
        return Found(
            weights,
            seen,
            smoothing,
            leaning,
            emphases[:2],
            for_whole * starter[0],
            (for_whole * whole, for_core * core),
            int(keys.searchsorted(np.uint32(TEXT_END))),
        )

    def raw(self, site: SiteModel, own: PersonalModel | None, features: Features, found: Found) -> Raw:
        params, weights = self.params, found.weights
        ham, spam = site.marks.total.weights
        if own:
            weights = weights + own.weights.get(features.keys).T
            ham, spam = ham + own.marks.total.weights[0], spam + own.marks.total.weights[1]
        ratios = _log_ratios(weights[0], weights[1], found.smoothing, spam_share((ham, spam)))
        ratios += found.leaning
        prior = params.prior_share * self._maturity(site) * math.log((spam + UNIT) / (ham + UNIT))
        marks = {mark: self.mark(site, mark) for mark in features.marks}
        base = prior + sum(marks.values())
        text = found.text_keys
        whole_text, core_text = (found.emphases[:, :text] @ ratios[:text] + found.starter_sums).tolist()
        all_headers, core_headers = (found.emphases[:, text:] @ ratios[text:]).tolist()
        whole = base + whole_text + all_headers
        core = base + max(whole_text, core_text) + max(all_headers, core_headers)
        if core_headers > all_headers:  # rules may have fired on those headers too
            core -= params.forgeable_marks * sum(term for term in marks.values() if term < 0)
        # The core is judged on less, so it has a say only near the threshold, and little on a young site.
        core -= params.young_core_discount * (1 - _trust(min(site.messages), params.lessons_to_trust_core, 2))
        core -= params.core_discount * max(params.core_counts_from - core, 0)
        return Raw(prior, ratios, marks, whole, max(core - whole, 0))

    def score(self, site: SiteModel, own: PersonalModel | None, features: Features, found: Found) -> Score:
        raw, (slope, intercept) = self.raw(site, own, features, found), site.calibration(self.params)
        scale = slope * self.trust(site)
        terms = found.emphases[0] * raw.ratios
        terms += found.starter
        terms *= scale
        marks = {mark: scale * term for mark, term in raw.marks.items()}
        score = Score(scale * raw.prior + intercept, terms, found.emphases[0], marks, core=scale * raw.core)
        score.log_odds = scale * raw.total + intercept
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

    def experience(self, site: SiteModel) -> float:
        """From 0 toward 1: how well the site knows its good mail."""
        return _trust(site.messages[0], self.params.ham_for_half_experience, 2)

    def mark(self, site: SiteModel, mark: Mark) -> float:
        """A mark is judged only by the lessons that its check was run on."""
        params, checked = self.params, site.marks.checked(mark.check)
        ham, spam = site.marks.marked(mark).weights
        share, smoothing = spam_share(checked.weights), 2 * UNIT * params.smoothing
        ratio = math.log((1 + spam / (smoothing * share)) / (1 + ham / (smoothing * (1 - share))))
        learned = params.mark_share * _trust(min(checked.messages), params.lessons_for_half_trust) * ratio
        return learned + self._first_weights.get(mark, 0.0) / params.slope

    def _starter_weight(self, site: SiteModel, opinion: float) -> float:
        params = self.params
        if opinion < 0:
            return params.starter_for_ham * self.experience(site)
        youth = 1 - _trust(min(site.messages), params.lessons_to_grow_up)
        return (params.starter_for_spam + youth * params.young_starter_for_spam) * self.experience(site)

    def _maturity(self, site: SiteModel) -> float:
        """Without spam to set beside them, the plain counts and the prior would say that all mail is good."""
        return _trust(site.messages[1], self.params.lessons_to_grow_up / 2) if self.starter else 1

    def _scale_fields(self, features: Features, squares: Floats, weights: Floats, starter: Floats) -> Floats:
        """Emphases from their squares, with each field scaled to its share, so that length is no evidence.

        The rows are the site's for the whole message and for its core, then the starter's for the same.
        """
        # Keys are sorted, so each field is one run of them.
        edges = [*features.keys.searchsorted(_FIELD_STARTS).tolist(), len(features.keys)]
        fields = [field for field in range(len(Field)) if edges[field] < edges[field + 1]]
        if not fields:
            return squares
        starts = [edges[field] for field in fields]
        sizes = list(map(sub, [*starts[1:], edges[-1]], starts))
        np.multiply(squares[::2], features.core, out=squares[1::2])
        if max(sizes) > self.params.most_unknown:
            unknown = (weights[0] + weights[1] == 0) & (starter == 0)
            excess = np.add.reduceat(unknown, starts, dtype=np.intp) / self.params.most_unknown
            squares[::2] /= np.where(unknown, np.maximum(excess, 1).repeat(sizes), 1)
        site = [self._shares[field] for field in fields]
        text = [float(field < _TEXT_FIELDS) for field in fields]
        shares = np.array([site, site, text, text])
        lengths = np.add.reduceat(squares, starts, axis=1)
        lengths *= shares.sum(axis=1, keepdims=True)
        lengths += _TINY
        squares *= (shares / lengths).repeat(sizes, axis=1)
        return np.sqrt(squares, squares)


def spam_share(weights: Pair) -> float:
    return (weights[1] + UNIT) / (weights[0] + weights[1] + 2 * UNIT)


def _trust(lessons: float, for_half: float, steepness: int = 1) -> float:
    return float(lessons**steepness / (lessons**steepness + for_half**steepness))


def _by_label(counts: Counts) -> Floats:
    """One conversion, because NumPy is several times slower on strided integers than on packed floats."""
    return counts.T.astype(np.float64, order="C")


def _log_ratios(ham: Floats, spam: Floats, smoothing: Floats | float, spam_share: float) -> Floats:
    """log P(feature | spam) / P(feature | ham).

    Smoothing is shared out as the classes are, so that a feature never seen is no evidence.
    """
    ratios: Floats = spam / spam_share
    ratios += smoothing
    ratios /= ham / (1 - spam_share) + smoothing
    return np.log(ratios, ratios)
