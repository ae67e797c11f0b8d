"""Take lessons out of the store: old ones, and all of one user's."""

import time
from collections.abc import Sequence
from datetime import date

from milterd.classifier.lesson import Lesson
from milterd.config.durations import DAY
from milterd.config.scoring import StoreSettings
from milterd.errors import MilterdError
from milterd.filter.expiry import ages_in_days, surviving
from milterd.filter.teacher import Teacher
from milterd.store import Store
from milterd.store.tallies import day_of

_FIRST_DAY = date(1970, 1, 1)


class Housekeeping:
    def __init__(self, store: Store, teacher: Teacher, settings: StoreSettings) -> None:
        self._store, self._teacher, self._settings = store, teacher, settings

    def expire(self) -> int:
        ledger, today = self._store.ledger, int(time.time() // DAY)
        ages: dict[int, int] = {}

        def keep(lessons: Sequence[Lesson]) -> Sequence[Lesson] | None:
            days = self._store.database.query("SELECT DISTINCT day FROM tallies")
            with_mail = {(date.fromisoformat(day) - _FIRST_DAY).days for (day,) in days}
            ages.update(ages_in_days(with_mail | {lesson.time // DAY for lesson in lessons}, today))
            kept = surviving(lessons, ledger.feature_sizes(), ages, self._settings)
            return kept if len(kept) < len(lessons) or ledger.is_replay_owed() else None

        _, dropped = self._teacher.replay(keep)
        first_kept = min(day for day, age in ages.items() if age <= self._settings.keep_days)
        self._store.tallies.drop_before(day_of(first_kept * DAY))
        return dropped

    def erase(self, user: str) -> int:
        if not user:
            raise MilterdError("erasing needs a user's address")
        dropped = 0
        while True:  # the learner may teach more of theirs during a replay
            with self._teacher.transaction():
                if not self._store.ledger.mentions(user):
                    self._store.erase(user)
                    break
            _, gone = self._teacher.replay(lambda lessons: [one for one in lessons if one.mailbox != user])
            dropped += gone
        self._teacher.drop_unused_features()
        self._store.database.compact()
        return dropped
