"""Decide how much a lesson weighs, in the site's model and in its user's. Pure arithmetic on the models."""

import numpy as np
from numpy.typing import NDArray

from milterd.classifier import Features, Label, weighted
from milterd.classifier.calibration import score_bin
from milterd.classifier.lesson import Lesson, Origin, Standing
from milterd.filter.evidence import YOUNG_HAM, Method, SiteEvidence, WeightedMethod, personal_score
from milterd.filter.standing import bounded_weight, standing_of
from milterd.store.models import PersonalModel, SiteModel

# A correction puts its message this far past even odds, so that a near copy still passes the threshold.
_CORRECTED_LOG_ODDS = 7.0
_HEAVIEST_CORRECTION = 100 * weighted.UNIT
# It lands on what the other class hardly ever has, and so leaves that class alone.
_RARE_SHARE = 0.002
_LEAST_FOCUS = 0.35


def weigh(
    method: Method,
    site: SiteModel,
    model: PersonalModel | None,
    draft: Lesson,
    features: Features,
    standing: Standing | None = None,
) -> Lesson:
    """`draft` with its weights filled in, from the models as they are before it.

    A replay passes the `standing` that the lesson had, because a half-built model is no judge of it.
    """
    draft = Lesson(*draft.taught)
    if not isinstance(method, WeightedMethod):
        # The textbook counts every lesson as 1. These weights serve if the method is changed later.
        return draft._replace(site_weight=weighted.CAP, personal_weight=weighted.CAP if draft.mailbox else 0)
    evidence = method.site(site, features)
    own = personal_score(method, model, evidence)
    standing = standing_of(site, draft, evidence, own) if standing is None else standing
    if standing is Standing.IGNORED:
        return draft._replace(standing=standing)
    site_weight = weighted.lesson_weight(evidence.raw, draft.label)
    if standing is not Standing.TRUSTED:
        site_weight = min(site_weight, bounded_weight(method, site, draft, evidence))
    elif site_weight and draft.origin is not Origin.CORRECTION:
        credence = weighted.credence(evidence.trust * evidence.raw, draft.label, site.wrong_labels)
        site_weight = round(site_weight * credence)
    lesson = draft._replace(site_weight=site_weight, standing=standing)
    if draft.origin is Origin.CORRECTION and draft.mailbox:
        return _as_correction(method, site, model or PersonalModel(plain=False), lesson, evidence)
    # A young site is made of this very sample, and is rightly cautious. A second model of it would not be.
    young = site.marks.total.messages[Label.HAM] < YOUNG_HAM
    if draft.mailbox and not (young and draft.origin is Origin.SAMPLE):
        lesson = lesson._replace(personal_weight=weighted.lesson_weight(evidence.raw + own, draft.label))
    # Moves and settled mail are labelled by our own errors and verdicts, so they would skew the calibration.
    if site.ready and standing is Standing.TRUSTED and draft.origin in (Origin.TRAINING, Origin.SAMPLE):
        lesson = lesson._replace(score_bin=score_bin(evidence.trust * evidence.raw + own))
    return lesson


def _as_correction(
    method: WeightedMethod, site: SiteModel, model: PersonalModel, lesson: Lesson, evidence: SiteEvidence
) -> Lesson:
    label = lesson.label
    counts = model.weights.get(evidence.features.keys)
    pseudo = weighted.pseudo_counts(model.marks.total.weights, method.smoothing)
    own = float(evidence.emphases @ weighted.log_ratios(counts, pseudo))
    # The site's word counts in full when it objects, and only as far as it is trusted when it agrees.
    support = label.sign * evidence.raw
    support = min(support, support * evidence.trust) + label.sign * own
    target = label.sign * site.calibration.raw_for(label.sign * _CORRECTED_LOG_ODDS)
    distance = max(target, _CORRECTED_LOG_ODDS / 2) - support
    focus = _rare_in(label.other, site, evidence, counts[:, label.other] > 0)
    weight = weighted.weight_to_move(
        distance, evidence.emphases[focus], counts[focus, label], pseudo[label], _HEAVIEST_CORRECTION
    )
    # Even with no distance to go, the user's model must come to know the message: see `familiarity`.
    return lesson._replace(personal_weight=max(weight, 1), focus=np.packbits(focus).tobytes())


def _rare_in(
    label: Label, site: SiteModel, evidence: SiteEvidence, own: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """A familiar newsletter has few rare features, so at least the rarest part of the message is taken."""
    seen = evidence.seen[:, label] + own
    rarest_first = np.argsort(seen)
    enough = seen[rarest_first][np.cumsum(evidence.emphases[rarest_first] ** 2) >= _LEAST_FOCUS]
    most = max(enough[0] if len(enough) else 0, _RARE_SHARE * site.marks.total.messages[label])
    rare: NDArray[np.bool_] = seen <= most
    return rare
