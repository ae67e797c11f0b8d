"""What one user's acts say about a message, as the log of how much likelier each is for spam than for ham."""

import math

from milterd.classifier.lesson import EVEN, UNIT, Behaviour, Lesson, Origin
from milterd.classifier.params import Params
from milterd.classifier.vocabulary import Label

_RIVALS = {one: [other for other in Behaviour if other.was_flagged == one.was_flagged] for one in Behaviour}


class Habits:
    """Sums over the user's lessons. Each is shared out by the chance that its label is right."""

    def __init__(self, acts: list[list[int]] | None = None, record: list[list[int]] | None = None) -> None:
        #: For each label, how often the user did each thing.
        self.acts = acts or [[0] * len(Behaviour) for _ in Label]
        #: For each label, how often the site doubted it and how often it believed it.
        self.record = record or [[0, 0] for _ in Label]

    def add(self, lesson: Lesson) -> None:
        label, sign = lesson.label, lesson.sign
        if lesson.belief == EVEN:
            return
        if lesson.behaviour is not None and lesson.origin is not Origin.SAMPLE:  # a sample has no deletions
            right = lesson.belief if lesson.is_observation else lesson.credence  # a move may be a slip
            self.acts[label][lesson.behaviour] += sign * right
            self.acts[label.other][lesson.behaviour] += sign * (UNIT - right)
        believed = min(lesson.credence, lesson.belief)
        self.record[label][0] += sign * (lesson.belief - believed)
        self.record[label][1] += sign * believed

    def evidence(self, lesson: Lesson, params: Params) -> float:
        """A diligent user's silence says much, and a lazy user's next to nothing."""
        behaviour = lesson.behaviour
        assert behaviour is not None

        def likelihood(label: Label) -> float:
            acts, expected = self.acts[label], UNIT * params.habit_messages
            times = acts[behaviour] + expected * params.habits[behaviour][label]
            return times / (sum(acts[rival] for rival in _RIVALS[behaviour]) + expected)

        kept = params.kept_evidence if lesson.origin is Origin.SAMPLE else 0
        return math.log(likelihood(Label.SPAM) / likelihood(Label.HAM)) - kept

    def reliability(self, label: Label, params: Params) -> float:
        """Toward `label`: what this user's word for it is worth to others."""
        doubted, believed = self.record[label]
        return math.log(
            (believed / UNIT + params.first_record[1]) / (doubted / UNIT + params.first_record[0])
        )

    def fairness(self, params: Params) -> float:
        """From 0 to 1. Others learn nothing from a user whose word is mostly doubted, not even by silence."""
        return min(max(min(self.reliability(label, params) for label in Label) / params.fair_record, 0), 1)
