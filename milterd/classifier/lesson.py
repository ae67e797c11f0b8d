"""A lesson: one row of the ledger."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from milterd.classifier.vocabulary import Features, Keys, Label


class Origin(IntEnum):
    TRAINING = 0  # an administrator's `train`
    CORRECTION = 1  # a user moved it
    SETTLED = 2  # an attentive user left it where it was filed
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


class Standing(IntEnum):
    """Unless trusted, a lesson adds a small weight to the site's model and stays out of its other counts."""

    TRUSTED = 0
    BOUNDED = 1
    DISPUTED = 2  # bounded, and the site took this spam for ham
    IGNORED = 3  # too doubtful for any weight


class Lesson(NamedTuple):
    mailbox: str  # "" for the site alone
    message: bytes
    label: Label
    origin: Origin
    time: int
    features_id: int
    sign: int = 1  # -1 reverses an earlier row, which it otherwise repeats
    site_weight: int = 0
    personal_weight: int = 0
    standing: Standing = Standing.TRUSTED
    focus: bytes = b""  # a bit for each key that the personal weight lands on; empty for all
    score_bin: int | None = None  # the score before learning, if it is fit for calibration

    @property
    def taught(self) -> tuple[str, bytes, Label, Origin, int, int]:
        """What a replay keeps."""
        return self.mailbox, self.message, self.label, self.origin, self.time, self.features_id

    def reversed(self) -> "Lesson":
        return self._replace(sign=-self.sign)

    def personal_keys(self, features: Features) -> Keys:
        if not self.focus:
            return features.keys
        chosen = np.unpackbits(np.frombuffer(self.focus, np.uint8), count=len(features.keys))
        return features.keys[chosen.view(np.bool_)]


Entry = tuple[Lesson, Features]
