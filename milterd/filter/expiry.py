"""Which lessons a store keeps."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from milterd.classifier import Label
from milterd.classifier.lesson import Lesson, Origin
from milterd.config.durations import DAY
from milterd.config.scoring import StoreSettings

_CORRECTIONS_LAST_LONGER = 3
# When room is short, a lesson that has weight stays this many times as long as one without.
_WEIGHT_LASTS_LONGER = 10
# Expiry costs a replay, so it waits until this much more than a limit has gathered.
_SLACK = 1.1
# A longer time with no lesson and no mail is more likely a wrong clock, and counts as no more than this.
_LONGEST_SILENCE_DAYS = 14


def ages_in_days(busy_days: Iterable[int], today: int) -> dict[int, int]:
    """How old each day is. Days are numbered from 1970, and those in the future are new."""
    days = {today, *busy_days}
    ages = dict.fromkeys(days, 0)
    for later, day in pairwise(sorted((day for day in days if day <= today), reverse=True)):
        ages[day] = ages[later] + min(later - day, _LONGEST_SILENCE_DAYS)
    return ages


def surviving(
    lessons: Sequence[Lesson], sizes: Mapping[int, int], ages: Mapping[int, int], settings: StoreSettings
) -> Sequence[Lesson]:
    """All of them, until a limit is well passed. `sizes` are the bytes of their features."""

    def life_used(lesson: Lesson) -> float:
        longer = _CORRECTIONS_LAST_LONGER if lesson.origin is Origin.CORRECTION else 1
        return ages[lesson.time // DAY] / (settings.keep_days * longer)

    def rank(lesson: Lesson) -> tuple[bool, float, int]:
        longer = _WEIGHT_LASTS_LONGER if lesson.site_weight or lesson.personal_weight else 1
        age = ages[lesson.time // DAY] / longer
        return lesson.origin is not Origin.CORRECTION, age, -lesson.features_id

    ranked = sorted(lessons, key=rank)
    # A site that has stopped teaching must not find its filter gone a year later.
    floor = settings.max_lessons // 40
    core = {one for label in Label for one in [x for x in ranked if x.label is label][:floor]}
    rest = [lesson for lesson in ranked if lesson not in core]
    room = settings.max_megabytes * 1e6
    if (
        len(lessons) <= _SLACK * settings.max_lessons
        and sum(sizes[lesson.features_id] for lesson in lessons) <= _SLACK * room
        and max(map(life_used, rest), default=0) <= _SLACK
    ):
        return lessons
    kept: set[Lesson] = set()
    for lesson in [one for one in ranked if one in core] + [one for one in rest if life_used(one) <= 1]:
        room -= sizes[lesson.features_id]
        if room < 0 or len(kept) == settings.max_lessons:
            break
        kept.add(lesson)
    return [lesson for lesson in lessons if lesson in kept]
