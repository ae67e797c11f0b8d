"""How far one user's word counts for the whole site.

A user's own model takes every lesson at full weight. The site's does so only where that cannot
get another user's good mail flagged, and otherwise within bounds that no number of lessons can pass.
"""

from milterd.classifier import Label, weighted
from milterd.classifier.lesson import Lesson, Origin, Standing
from milterd.filter.evidence import SiteEvidence, WeightedMethod
from milterd.store.models import SiteModel

# The site's raw log-odds for the user's label.
_OBJECTS = -1.0
_AGREES = 1.0
_IS_SURE = 2.2
_MESSAGES_TO_HAVE_AN_OPINION = 20
_OTHERS_TO_AGREE = 2
_DISPUTES_TO_DOUBT, _DISPUTED_SHARE_TO_DOUBT = 2, 0.2

# A bounded lesson moves its message by at most a step, and toward spam never past the ceiling.
_STEP = 1.0
_CEILING = 1.0
# All of one user's live bounded lessons together weigh as much as one ordinary lesson.
_MOST_INFLUENCE = weighted.CAP


def standing_of(site: SiteModel, lesson: Lesson, evidence: SiteEvidence, own: float) -> Standing:
    """`own` is what the user's model adds to the site's raw log-odds."""
    # Mail that we suspected, and the user left alone, is too often an error that went uncorrected.
    if lesson.origin is Origin.SETTLED and site.ready and lesson.label.sign * (evidence.raw + own) < _AGREES:
        return Standing.IGNORED
    if not lesson.mailbox:
        return Standing.TRUSTED
    support = lesson.label.sign * evidence.raw
    objects = support < _OBJECTS and min(site.marks.total.messages) >= _MESSAGES_TO_HAVE_AN_OPINION
    if lesson.label is Label.HAM:
        contrary = lesson.origin is Origin.CORRECTION or (objects and lesson.origin is Origin.SETTLED)
        return Standing.BOUNDED if contrary else Standing.TRUSTED
    voices = site.voices
    disputes = voices.disputed[lesson.mailbox]
    doubted = disputes >= max(_DISPUTES_TO_DOUBT, _DISPUTED_SHARE_TO_DOUBT * voices.spam[lesson.mailbox])
    if len(voices.who_junked(evidence.features) - {lesson.mailbox}) >= _OTHERS_TO_AGREE:
        return Standing.TRUSTED
    if objects:
        return Standing.DISPUTED
    if (
        doubted
        or lesson.origin is Origin.CORRECTION
        or (lesson.origin is Origin.SETTLED and support < _IS_SURE)
    ):
        return Standing.BOUNDED
    return Standing.TRUSTED


def bounded_weight(method: WeightedMethod, site: SiteModel, lesson: Lesson, evidence: SiteEvidence) -> int:
    left = _MOST_INFLUENCE - site.voices.influence[lesson.mailbox]
    step = _STEP
    if lesson.label is Label.SPAM:
        step = min(step, min(_CEILING, site.calibration.raw_for(_CEILING)) - evidence.raw)
    pseudo = weighted.pseudo_counts(site.marks.total.weights, method.smoothing)[lesson.label]
    return weighted.weight_to_move(step, evidence.emphases, evidence.counts[:, lesson.label], pseudo, left)
