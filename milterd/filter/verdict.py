"""What the filter makes of a message: first a reading, then a verdict for each mailbox."""

from dataclasses import dataclass

from milterd.checks.dkim.result import DkimResult
from milterd.classifier import Features
from milterd.features.lists import ListDecision
from milterd.features.rules import Rule
from milterd.filter.evidence import SiteEvidence
from milterd.message.read import Message


@dataclass(slots=True)
class Reading:
    """A message, parsed and reduced to features once, however many recipients it has."""

    message: Message
    dkim: DkimResult
    features: Features
    rules: list[Rule]
    # The site's evidence, and the version of the models that it holds for.
    looked_up: tuple[object, SiteEvidence] | None = None

    @property
    def identity(self) -> bytes:
        return self.message.identity


@dataclass(frozen=True, slots=True)
class Verdict:
    probability: float
    log_odds: float
    flagged: bool
    listed: ListDecision | None = None
