"""What each user has told the site's model, by which their next lesson is judged. A sum of lessons, too."""

from collections import Counter, defaultdict
from typing import Any, Self

from milterd.classifier import FIELD_SHIFT, Features, Field, Label
from milterd.classifier.lesson import Lesson, Standing


class Voices:
    def __init__(self) -> None:
        self.spam: Counter[str] = Counter()
        self.disputed: Counter[str] = Counter()
        self.influence: Counter[str] = Counter()  # the site weight of bounded lessons
        self._junked: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def add(self, lesson: Lesson, features: Features) -> None:
        user, sign = lesson.mailbox, lesson.sign
        self.spam[user] += sign * lesson.label
        if lesson.standing in (Standing.TRUSTED, Standing.IGNORED):
            return
        self.influence[user] += sign * lesson.site_weight
        self.disputed[user] += sign * (lesson.standing is Standing.DISPUTED)
        if lesson.label is Label.SPAM and (likeness := _likeness(features)):
            users = self._junked[likeness]
            users[user] = users.get(user, 0) + sign

    def who_junked(self, features: Features) -> set[str]:
        """The users whose word that a near copy is spam has not been taken yet."""
        return {user for user, times in self._junked.get(_likeness(features), {}).items() if times}

    def pack(self) -> list[object]:
        return [self.spam, self.disputed, self.influence, self._junked]

    @classmethod
    def unpack(cls, packed: list[Any]) -> Self:
        voices = cls()
        voices.spam, voices.disputed, voices.influence = map(Counter, packed[:3])
        voices._junked.update(packed[3])
        return voices


def _likeness(features: Features) -> str:
    """A MinHash: near copies mostly share their smallest word pairs. Empty if there is too little text."""
    start, end = features.keys.searchsorted([Field.PAIRS << FIELD_SHIFT, Field.PAIRS + 1 << FIELD_SHIFT])
    return features.keys[start : start + 3].tobytes().hex() if end - start >= 3 else ""
