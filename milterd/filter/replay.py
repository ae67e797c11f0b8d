"""Learn lessons again from nothing, as a new generation of the ledger.

Later weights are residuals of earlier ones, so merely subtracting old lessons would leave a worse model.
The weighing is done without the writers' lock. It is taken only to add what came meanwhile, and to swap.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from milterd.classifier import Features, Label
from milterd.classifier.interface import Classifier
from milterd.classifier.lesson import Entry, Lesson, Standing
from milterd.classifier.models import SiteModel
from milterd.filter.live_models import Models

#: Passes long work through, with a word for what is being done to it.
Progress = Callable[[Iterable[Any], str], Iterable[Any]]


def quietly(items: Iterable[Any], doing: str) -> Iterable[Any]:
    return items


class Replay:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._models = Models(SiteModel(), classifier, math.inf)
        self._weighed: dict[tuple[str, bytes], Lesson] = {}
        self._firsts: dict[tuple[bytes, Label], Lesson] = {}

    @property
    def site(self) -> SiteModel:
        return self._models.site

    @property
    def lessons(self) -> Sequence[Lesson]:
        return list(self._weighed.values())

    def add(self, entries: Iterable[Entry]) -> None:
        for lesson, features in entries:
            if lesson.sign > 0:
                self._learn(lesson, features)
            elif earlier := self._weighed.pop((lesson.mailbox, lesson.message), None):
                self._models.add([(earlier.reversed(), features)])
                if earlier.standing is Standing.FIRST:
                    del self._firsts[earlier.message, earlier.label]

    def _learn(self, lesson: Lesson, features: Features) -> None:
        site, own = self.site, self._models.personal(lesson.mailbox)
        lesson = lesson.after(self._firsts.get((lesson.message, lesson.label)))
        lesson = self._classifier.weigh(site, own, lesson, features, self._classifier.look_up(site, features))
        self._firsts.setdefault((lesson.message, lesson.label), lesson)
        self._weighed[lesson.mailbox, lesson.message] = lesson
        self._models.add([(lesson, features)])
