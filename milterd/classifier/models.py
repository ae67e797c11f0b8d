"""The counts in memory. Each model is the exact sum of its lessons."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from milterd.classifier.calibration import BINS, Calibration, fit
from milterd.classifier.counts import HashedCounts, SketchedCounts, SortedCounts
from milterd.classifier.habits import Habits
from milterd.classifier.lesson import LIKELY, UNIT, Entry, Lesson, Standing
from milterd.classifier.near_copies import NearCopies
from milterd.classifier.params import Params
from milterd.classifier.vocabulary import Features, Label, Mark, Pair


class Tally:
    """How many messages of each label, and their weight."""

    __slots__ = ("messages", "weights")

    def __init__(self, messages: Pair = (0, 0), weights: Pair = (0, 0)) -> None:
        self.messages, self.weights = messages, weights

    def add(self, label: Label, messages: float, weight: float) -> None:
        (ham, spam), (ham_weight, spam_weight) = self.messages, self.weights
        if label:
            self.messages, self.weights = (ham, spam + messages), (ham_weight, spam_weight + weight)
        else:
            self.messages, self.weights = (ham + messages, spam), (ham_weight + weight, spam_weight)


_NOTHING = Tally()


class MarkCounts:
    """Counts of marks, and of the lessons that each check was run on."""

    def __init__(self) -> None:
        self.total = Tally()
        self.by_mark: defaultdict[Mark, Tally] = defaultdict(Tally)
        self.by_checks: defaultdict[frozenset[int], Tally] = defaultdict(Tally)

    def add(self, features: Features, label: Label, messages: int, weight: int) -> None:
        for tally in (
            self.total,
            self.by_checks[features.checks],
            *(self.by_mark[m] for m in features.marks),
        ):
            tally.add(label, messages, weight)

    def marked(self, mark: Mark) -> Tally:
        return self.by_mark.get(mark, _NOTHING)

    def checked(self, check: int) -> Tally:
        tallies = [tally for checks, tally in self.by_checks.items() if check in checks]
        if len(tallies) == 1:
            return tallies[0]
        total = Tally()
        for tally in tallies:
            for label in Label:
                total.add(label, tally.messages[label], tally.weights[label])
        return total


class PersonalModel:
    """What counts for one user on top of the site's model."""

    def __init__(self) -> None:
        self.weights = SortedCounts()
        self.marks = MarkCounts()
        self.near_copies = NearCopies()

    def add(self, entries: Iterable[Entry]) -> None:
        additions = []
        for lesson, features in entries:
            if weight := lesson.sign * lesson.personal_weight:
                additions.append((features.keys, lesson.label, weight))
                self.marks.add(features, lesson.label, lesson.sign, weight)
            if lesson.focus:
                self.near_copies.add(lesson, features)
        if additions:
            self.weights.add_all(additions)


class SiteModel:
    PARTS = ("small", "keys", "weights", "seen")

    def __init__(self) -> None:
        self.weights = HashedCounts()
        self.seen = SketchedCounts()
        self.messages = [0, 0]  # of each label, that the site believes
        self.marks = MarkCounts()
        self.lessons = [0, 0]
        self.personal_lessons: Counter[str] = Counter()  # those that a mailbox's own model is made of
        self.habits: defaultdict[str, Habits] = defaultdict(Habits)
        self._histogram = np.zeros((2, BINS), np.int64)
        self._calibration: Calibration | None = None
        #: For what others work out from the counts. It is emptied whenever they change.
        self.derived: dict[object, Any] = {}

    def calibration(self, params: Params) -> Calibration:
        if not self._calibration:
            ham, spam = self._histogram / UNIT
            self._calibration = fit(ham, spam, params)
        return self._calibration

    def add(self, lesson: Lesson, features: Features) -> None:
        label, sign = lesson.label, lesson.sign
        self.derived.clear()
        self.lessons[label] += sign
        self.habits[lesson.mailbox].add(lesson)
        if lesson.is_personal:
            self.personal_lessons[lesson.mailbox] += sign
        if lesson.site_weight:
            self.weights.add(features.keys, label, sign * lesson.site_weight)
        counts = lesson.standing is Standing.FIRST and lesson.belief >= LIKELY
        self.marks.add(features, label, sign * counts, sign * lesson.site_weight)
        if counts and (lesson.credence >= LIKELY or not lesson.mailbox):
            self.messages[label] += sign
            if not lesson.focus:  # a user's correction has its one step, and no more
                self.seen.add(features.keys, label, sign)
        if lesson.score_bin is not None:
            self._histogram[label, lesson.score_bin] += sign * lesson.belief
            self._histogram[label.other, lesson.score_bin] += sign * (UNIT - lesson.belief)
            self._calibration = None

    def pack(self) -> dict[str, bytes | memoryview]:
        """The arrays as they lie in memory, so that loading them takes no work."""
        small = {
            "lessons": self.lessons,
            "messages": self.messages,
            "mix": int(self.weights.mix),
            "personal_lessons": self.personal_lessons,
            "habits": {mailbox: (habits.acts, habits.record) for mailbox, habits in self.habits.items()},
            "histogram": self._histogram.tolist(),
            "marks": [(mark, t.messages, t.weights) for mark, t in self.marks.by_mark.items()],
            "checks": [(sorted(checks), t.messages, t.weights) for checks, t in self.marks.by_checks.items()],
            "total": (self.marks.total.messages, self.marks.total.weights),
        }
        arrays = {"keys": self.weights.keys, "weights": self.weights.counts, "seen": self.seen.counts}
        return {"small": json.dumps(small).encode(), **{name: a.data.cast("B") for name, a in arrays.items()}}

    @classmethod
    def unpack(cls, parts: Mapping[str, memoryview]) -> Self:
        model, small = cls(), json.loads(bytes(parts["small"]))
        weights, seen = (np.frombuffer(parts[name], "<i4").reshape(-1, 2) for name in ("weights", "seen"))
        model.weights = HashedCounts(np.frombuffer(parts["keys"], "<u4"), weights, small["mix"])
        model.seen = SketchedCounts(seen)
        model.lessons, model.messages = small["lessons"], small["messages"]
        model.personal_lessons.update(small["personal_lessons"])
        model.habits.update((mailbox, Habits(*sums)) for mailbox, sums in small["habits"].items())
        model._histogram[:] = small["histogram"]
        model.marks.total = Tally(*map(tuple, small["total"]))
        for mark, messages, weighted in small["marks"]:
            model.marks.by_mark[Mark(*mark)] = Tally(tuple(messages), tuple(weighted))
        for checks, messages, weighted in small["checks"]:
            model.marks.by_checks[frozenset(checks)] = Tally(tuple(messages), tuple(weighted))
        return model
