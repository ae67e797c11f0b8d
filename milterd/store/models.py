"""The counts in memory. Each model is the exact sum of its lessons, in whatever order they are added."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np

from milterd.classifier import Features, Label, Mark, Pair
from milterd.classifier.calibration import BINS, Calibration, fit, wrong_label_share
from milterd.classifier.lesson import Entry, Lesson, Origin, Standing
from milterd.store.corrected import Corrected
from milterd.store.counts import HashedCounts, SketchedCounts, SortedCounts
from milterd.store.voices import Voices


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

    def add(self, features: Features, label: Label, sign: int, weight: int) -> None:
        for tally in (
            self.total,
            self.by_checks[features.checks],
            *(self.by_mark[m] for m in features.marks),
        ):
            tally.add(label, sign, sign * weight)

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
    """With `plain`, for the textbook method, every lesson weighs 1."""

    def __init__(self, *, plain: bool) -> None:
        self._plain = plain
        self.weights = SortedCounts()
        self.marks = MarkCounts()
        self.corrected = Corrected()

    def add(self, entries: Iterable[Entry]) -> None:
        additions = []
        for lesson, features in entries:
            if self._plain:
                additions.append((features.keys, lesson.label, lesson.sign))
                self.marks.add(features, lesson.label, lesson.sign, 1)
            elif lesson.personal_weight:
                additions.append(
                    (lesson.personal_keys(features), lesson.label, lesson.sign * lesson.personal_weight)
                )
                if lesson.origin is Origin.CORRECTION:
                    self.corrected.add(features, lesson.label, lesson.sign)
                if not lesson.focus:
                    self.marks.total.add(lesson.label, lesson.sign, lesson.sign * lesson.personal_weight)
        if additions:
            self.weights.add_all(additions)


class SiteModel:
    """With `plain`, for the textbook method, every lesson weighs 1."""

    PARTS = ("small", "keys", "weights", "seen")

    def __init__(self, *, plain: bool) -> None:
        self._plain = plain
        self.weights = HashedCounts()
        self.seen = SketchedCounts()
        self.marks = MarkCounts()
        self.lessons = [0, 0]
        self.personal_lessons: Counter[str] = Counter()  # those that a mailbox's own model is made of
        self.voices = Voices()
        self._histogram = np.zeros((BINS, 2), np.int32)
        self._calibration: Calibration | None = None

    @property
    def ready(self) -> bool:
        return all(self.lessons)

    @property
    def calibration(self) -> Calibration:
        self._calibration = self._calibration or fit(self._histogram)
        return self._calibration

    @property
    def wrong_labels(self) -> float:
        return wrong_label_share(self._histogram)

    def add(self, lesson: Lesson, features: Features) -> None:
        label, sign = lesson.label, lesson.sign
        weight = 1 if self._plain else lesson.site_weight
        self.lessons[label] += sign
        if weight:
            self.weights.add(features.keys, label, sign * weight)
        if lesson.mailbox and (self._plain or lesson.personal_weight):
            self.personal_lessons[lesson.mailbox] += sign
        if lesson.mailbox:
            self.voices.add(lesson, features)
        if lesson.standing is not Standing.TRUSTED and not self._plain:
            return
        self.seen.add(features.keys, label, sign)
        self.marks.add(features, label, sign, weight)
        if lesson.score_bin is not None:
            self._histogram[lesson.score_bin, label] += sign
            self._calibration = None

    def pack(self) -> dict[str, bytes | memoryview]:
        """The arrays as they lie in memory, so that loading them takes no work."""
        small = {
            "lessons": self.lessons,
            "mix": int(self.weights.mix),
            "personal_lessons": self.personal_lessons,
            "voices": self.voices.pack(),
            "histogram": self._histogram.tolist(),
            "marks": [(mark, t.messages, t.weights) for mark, t in self.marks.by_mark.items()],
            "checks": [(sorted(checks), t.messages, t.weights) for checks, t in self.marks.by_checks.items()],
            "total": (self.marks.total.messages, self.marks.total.weights),
        }
        arrays = {"keys": self.weights.keys, "weights": self.weights.counts, "seen": self.seen.counts}
        return {"small": json.dumps(small).encode(), **{name: a.data.cast("B") for name, a in arrays.items()}}

    @classmethod
    def unpack(cls, parts: Mapping[str, memoryview], *, plain: bool) -> Self:
        model, small = cls(plain=plain), json.loads(bytes(parts["small"]))
        weights, seen = (np.frombuffer(parts[name], "<i4").reshape(-1, 2) for name in ("weights", "seen"))
        model.weights = HashedCounts(np.frombuffer(parts["keys"], "<u4"), weights, small["mix"])
        model.seen = SketchedCounts(seen)
        model.lessons = small["lessons"]
        model.personal_lessons.update(small["personal_lessons"])
        model.voices = Voices.unpack(small["voices"])
        model._histogram[:] = small["histogram"]
        model.marks.total = Tally(*map(tuple, small["total"]))
        for mark, messages, weighted in small["marks"]:
            model.marks.by_mark[Mark(*mark)] = Tally(tuple(messages), tuple(weighted))
        for checks, messages, weighted in small["checks"]:
            model.marks.by_checks[frozenset(checks)] = Tally(tuple(messages), tuple(weighted))
        return model
