"""What the filter makes of a message: first a reading, then a verdict for each mailbox."""

from dataclasses import dataclass, field
from typing import Any

from milterd.checks.dkim.result import DkimResult
from milterd.classifier import Features, Label
from milterd.classifier.interface import Score
from milterd.features.lists import ListDecision
from milterd.features.rules import Rule
from milterd.message.read import Message


@dataclass(slots=True)
class Reading:
    """A message, parsed and reduced to features once, however many recipients it has."""

    message: Message
    dkim: DkimResult
    features: Features
    rules: list[Rule]
    # What the classifier looked up, and the version of the models that it holds for.
    looked_up: tuple[object, Any] | None = None

    @property
    def identity(self) -> bytes:
        return self.message.identity


@dataclass(frozen=True, slots=True)
class Verdict:
    probability: float
    log_odds: float
    flagged: bool
    listed: ListDecision | None = None
    #: The classifier's terms.
    score: Score | None = field(default=None, compare=False, repr=False)

    @property
    def corrected(self) -> Label | None:
        """The label that the user gave to a near copy of this message, by moving it."""
        return self.score.corrected if self.score else None
