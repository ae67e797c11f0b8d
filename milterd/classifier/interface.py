"""What the filter asks of a method of scoring. There are two: `WeightedBayes` and `TextbookBayes`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from milterd.classifier.lesson import Lesson
from milterd.classifier.models import PersonalModel, SiteModel
from milterd.classifier.vocabulary import Features, Field, Floats, Label, Mark, Pair


@dataclass(slots=True)
class Score:
    """The terms of a message's log-odds, each toward spam."""

    prior: float
    #: The sum of the keys' terms in each field that the message has.
    fields: dict[Field, float]
    #: Gives a term for each key, and the emphasis that went into it. Only an explanation needs them.
    by_key: Callable[[], tuple[Floats, Floats]]
    marks: dict[Mark, float]
    #: For checks that found nothing, where the method takes that for evidence.
    absent_marks: dict[Mark, float] = field(default_factory=dict)
    #: P(mark | ham) and P(mark | spam), where the method has them.
    likelihoods: dict[Mark, Pair] = field(default_factory=dict)
    #: How much higher the message's core scores than the whole of it.
    core: float = 0.0
    #: What being a near copy of one of the user's corrections adds, and that correction's label.
    correction: float = 0.0
    corrected: Label | None = None
    log_odds: float = 0.0


class Classifier(ABC):
    #: Saved counts are kept under this name.
    name: str
    #: Whether a lesson's weight depends on those before it, so that their order matters.
    weighs_errors: bool

    @abstractmethod
    def look_up(self, site: SiteModel, features: Features) -> Any:
        """The work on a message's keys that all its recipients share. It holds until `site` changes."""

    @abstractmethod
    def score(self, site: SiteModel, own: PersonalModel | None, features: Features, found: Any) -> Score:
        """`found` is from `look_up`, on features with the same keys."""

    @abstractmethod
    def judge(
        self, site: SiteModel, own: PersonalModel | None, draft: Lesson, features: Features, found: Any
    ) -> Lesson:
        """A new lesson with its label, its chances and its weights, from the models as they are before it."""

    @abstractmethod
    def weigh(
        self, site: SiteModel, own: PersonalModel | None, lesson: Lesson, features: Features, found: Any
    ) -> Lesson:
        """An old lesson with new weights. Its label stands, because a half-built model is no judge of it."""

    @abstractmethod
    def mark_worth(self, site: SiteModel, mark: Mark) -> float:
        """The log-odds that a mark adds."""

    @abstractmethod
    def lacks(self, site: SiteModel) -> list[Label]:
        """The classes that the site needs before anything is flagged."""

    def as_counted(self, lesson: Lesson) -> Lesson:
        """The lesson as this method's models take it."""
        return lesson
