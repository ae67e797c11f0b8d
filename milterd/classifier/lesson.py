"""A lesson: one row of the ledger."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from milterd.classifier.vocabulary import Features, Keys, Label, probability

#: Weights and chances are whole numbers of this unit, so that undoing a lesson is exact.
UNIT = 10_000
#: A lesson whose label has only this chance teaches nothing.
EVEN = UNIT // 2
#: A lesson is in the plain counts when its label has at least this chance.
LIKELY = 3 * UNIT // 4


class Origin(IntEnum):
    TRAINING = 0  # an administrator's `train`
    CORRECTION = 1  # a user moved it
    SETTLED = 2  # a user left it where it was filed
    SAMPLE = 3  # it was there when the mailbox was first read

    def __str__(self) -> str:
        return self.name.lower()


class Behaviour(IntEnum):
    """What a user did with a message. The numbers are stored."""

    ANSWERED = 0
    READ = 1
    UNREAD = 2
    READ_AND_DELETED = 3
    DELETED_UNREAD = 4
    JUNKED = 5
    LEFT_IN_JUNK = 6
    RESCUED = 7

    @property
    def was_flagged(self) -> bool:
        return self >= Behaviour.LEFT_IN_JUNK


class Standing(IntEnum):
    """The site counts a message once, however many mailboxes teach it with the same label."""

    FIRST = 0
    COUNTED = 1  # an earlier lesson put it in the plain counts
    TAUGHT = 2  # and had all the weight that this one could have


class Lesson(NamedTuple):
    mailbox: str  # "" for the site alone
    message: bytes
    label: Label
    origin: Origin
    time: int
    features_id: int
    behaviour: Behaviour | None = None
    belief: int = UNIT  # the chance that the label is right for this user
    credence: int = UNIT  # and for everybody else
    standing: Standing = Standing.FIRST
    sign: int = 1  # -1 reverses an earlier row, which it otherwise repeats
    site_weight: int = 0
    personal_weight: int = 0  # on top of the site's, for this user
    focus: bytes = b""  # of a correction: a bit for each key that its near copies are known by
    score_bin: int | None = None  # the score before learning, if it is fit for calibration

    @property
    def taught(self) -> tuple[str, bytes, Label, Origin, int, int]:
        """What no replay changes."""
        return self.mailbox, self.message, self.label, self.origin, self.time, self.features_id

    @property
    def is_personal(self) -> bool:
        return bool(self.personal_weight or self.focus)

    @property
    def is_observation(self) -> bool:
        """Whether the label is only inferred from what the user did."""
        return self.behaviour is not None and self.origin is not Origin.CORRECTION

    def after(self, first: "Lesson | None") -> "Lesson":
        """With its standing, given the first lesson that has its message and label."""
        in_full = first and first.behaviour is None and first.credence >= LIKELY
        return self._replace(
            standing=Standing.TAUGHT if in_full else Standing.COUNTED if first else Standing.FIRST
        )

    def believed(self, log_odds: float) -> "Lesson":
        """With the likelier label, and its chance."""
        return self._replace(label=Label(log_odds > 0), belief=round(UNIT * probability(abs(log_odds))))

    def reversed(self) -> "Lesson":
        return self._replace(sign=-self.sign)

    def focus_keys(self, features: Features) -> Keys:
        chosen = np.unpackbits(np.frombuffer(self.focus, np.uint8), count=len(features.keys))
        return features.keys[chosen.view(np.bool_)]


Entry = tuple[Lesson, Features]
