"""What the filter makes of a message: first a reading, then a verdict for each mailbox."""

from dataclasses import dataclass, field
from typing import Any

from milterd.checks.results import Results
from milterd.classifier import Features, Label
from milterd.classifier.interface import Score
from milterd.features.lists import ListDecision
from milterd.features.rules import Rule
from milterd.message.read import Message

#: Stands for certainty, where a step of the policy decides.
DECIDED_LOG_ODDS = 40.0


@dataclass(slots=True)
class Reading:
    """A message, parsed and reduced to features once, however many recipients it has."""

    message: Message
    results: Results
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
    #: The name of a step in `policy.STEPS`, if one decided.
    decided_by: str = "classifier"
    #: That step's reason, in a sentence for the recipient.
    reason: str = ""
    #: A sentence on an allow entry that did not count.
    ignored: str = ""
    #: False if this user wants spam marked, and left in the inbox.
    is_filed: bool = True
    results: Results = field(default_factory=Results, compare=False, repr=False)

    @property
    def may_reject(self) -> bool:
        """What a check or a rule flags may be good mail that was broken on the way."""
        return self.flagged and self.decided_by in ("classifier", "deny")

    @property
    def log_fields(self) -> dict[str, str]:
        fields = self.results.words()
        if self.reason:
            fields["decided_by"] = self.decided_by
        if self.ignored:
            fields["ignored"] = self.ignored
        return fields

    @property
    def corrected(self) -> Label | None:
        """The label that the user gave to a near copy of this message, by moving it."""
        return self.score.corrected if self.score else None
