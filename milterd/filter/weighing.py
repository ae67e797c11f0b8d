"""Decide how much a lesson weighs, in the site's model and in its user's. Pure arithmetic on the models."""

import numpy as np
from numpy.typing import NDArray

from milterd.bayes import Counts, Features, Label, weighted
from milterd.bayes.calibration import score_bin
from milterd.filter.evidence import Method, SiteEvidence, WeightedMethod, personal_score
from milterd.store.lesson import Lesson, Origin
from milterd.store.models import PersonalModel, SiteModel

# A correction puts its message this far past even odds, so that a near copy still passes the threshold.
_CORRECTED_LOG_ODDS = 7.0
_HEAVIEST_CORRECTION = 100 * weighted.UNIT
# It lands on what the other class hardly ever has, and so leaves that class alone.
_RARE_SHARE = 0.002
_LEAST_FOCUS = 0.3

# One user moves the site's score of a message by at most a step, never past the ceiling toward spam,
# and by a bounded weight over all their live lessons.
_STEP = 2.0
_CEILING = 0.0
_MOST_INFLUENCE = weighted.UNIT
# The site's log-odds for a user's label, from which that label counts as anyone's would.
_AGREES = {Label.HAM: 0.0, Label.SPAM: 2.2}
_DOES_NOT_OBJECT = -1.0
_HAS_AN_OPINION = 1.0


def weigh(
    method: Method, site: SiteModel, model: PersonalModel | None, draft: Lesson, features: Features
) -> Lesson:
    """`draft` with its weights filled in, from the models as they are before it."""
    draft = Lesson(*draft[:6])
    if not isinstance(method, WeightedMethod):
        # The textbook counts every lesson as 1. These weights serve if the method is changed later.
        return draft._replace(site_weight=weighted.CAP, personal_weight=weighted.CAP if draft.mailbox else 0)
    label = draft.label
    evidence = method.site(site, features)
    site_weight = weighted.lesson_weight(evidence.raw, label)
    own = personal_score(method, model, evidence)
    bounded = bool(draft.mailbox) and _needs_bound(draft, evidence, own)
    if bounded:
        site_weight = min(site_weight, _bounded_weight(method, site, draft, evidence))
    lesson = draft._replace(site_weight=site_weight, bounded=bounded)
    if draft.origin is Origin.CORRECTION and draft.mailbox:
        return _as_correction(method, site, model, lesson, evidence, own)
    if draft.mailbox:
        lesson = lesson._replace(personal_weight=weighted.lesson_weight(evidence.raw + own, label))
    # Moves and settled mail are labelled by our own errors and verdicts, so they would skew the calibration.
    if site.ready and not bounded and draft.origin in (Origin.TRAINING, Origin.SAMPLE):
        lesson = lesson._replace(score_bin=score_bin(evidence.trust * evidence.raw + own))
    return lesson


def _needs_bound(lesson: Lesson, evidence: SiteEvidence, own: float) -> bool:
    """Whether this is one user's word against the site's."""
    label = lesson.label
    support = label.sign * evidence.raw
    if lesson.origin in (Origin.TRAINING, Origin.SAMPLE):
        # While the site lacks a class, its opinion is worth nothing.
        return support * evidence.trust**2 < _DOES_NOT_OBJECT and not _is_seconded(label, evidence, own)
    return support < _AGREES[label] and not _is_seconded(label, evidence, own)


def _is_seconded(label: Label, evidence: SiteEvidence, own: float) -> bool:
    """Whether someone else has taught a near copy the same way, and this user has not."""
    if label.sign * own > _HAS_AN_OPINION:
        return False
    uncontested = evidence.counts[:, label.other] == 0
    taught = np.count_nonzero(evidence.counts[uncontested, label])
    return bool(taught > 0.8 * np.count_nonzero(uncontested) and taught > 0.25 * len(uncontested))


def _bounded_weight(method: WeightedMethod, site: SiteModel, lesson: Lesson, evidence: SiteEvidence) -> int:
    step = _STEP
    if lesson.label is Label.SPAM:
        step = min(step, min(_CEILING, site.calibration.raw_for(_CEILING)) - evidence.raw)
    pseudo = weighted.pseudo_counts(site.marks.total.weights, method.smoothing)[lesson.label]
    weight = weighted.weight_to_move(
        step, evidence.emphases, evidence.counts[:, lesson.label], pseudo, weighted.CAP
    )
    # Even at the ceiling it leaves a trace, for a second user to agree with.
    return max(min(max(weight - 1, 1), _MOST_INFLUENCE - site.influence[lesson.mailbox]), 0)


def _as_correction(
    method: WeightedMethod,
    site: SiteModel,
    model: PersonalModel | None,
    lesson: Lesson,
    evidence: SiteEvidence,
    own: float,
) -> Lesson:
    label = lesson.label
    target = max(
        label.sign * site.calibration.raw_for(label.sign * _CORRECTED_LOG_ODDS), _CORRECTED_LOG_ODDS / 2
    )
    # The site's word counts in full when it objects, and only as far as it is trusted when it agrees.
    support = label.sign * evidence.raw
    distance = target - min(support, support * evidence.trust) - label.sign * own
    model = model or PersonalModel(plain=False)
    counts = model.weights.get(evidence.features.keys)
    focus = _rare_in_other_class(label, site, evidence, counts)
    pseudo = weighted.pseudo_counts(model.marks.total.weights, method.smoothing)[label]
    weight = weighted.weight_to_move(
        distance, evidence.emphases[focus], counts[focus, label], pseudo, _HEAVIEST_CORRECTION
    )
    return lesson._replace(personal_weight=weight, focus=np.packbits(focus).tobytes())


def _rare_in_other_class(
    label: Label, site: SiteModel, evidence: SiteEvidence, own: Counts
) -> NDArray[np.bool_]:
    """A familiar newsletter has few such features, so at least the rarest part of the message is taken."""
    seen = evidence.seen[:, label.other] + (own[:, label.other] > 0)
    if not len(seen):
        return np.zeros(0, np.bool_)
    least = np.quantile(seen, _LEAST_FOCUS, method="lower")
    rare: NDArray[np.bool_] = seen <= max(least, _RARE_SHARE * site.marks.total.messages[label.other])
    return rare
