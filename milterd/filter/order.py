"""The order in which to learn many lessons, and which of them to keep."""

from collections import Counter
from collections.abc import Hashable, Sequence

from milterd.classifier import Label
from milterd.classifier.lesson import Lesson, Origin
from milterd.config.scoring import StoreSettings

DAY = 86_400
_CORRECTIONS_LAST_LONGER = 3
# Expiry costs a replay, so it waits until this much more than the limit has gathered.
_SLACK = 1.1


def interleaved(groups: Sequence[Hashable]) -> list[int]:
    """Positions in an order that spreads each group evenly, and keeps the order within it.

    Weights are errors, so one class learned in a block would teach next to nothing after its first few.
    """
    sizes, seen = Counter(groups), Counter[Hashable]()
    shares = []
    for group in groups:
        shares.append((seen[group] + 0.5) / sizes[group])
        seen[group] += 1
    return sorted(range(len(groups)), key=shares.__getitem__)


def replay_order(lessons: Sequence[Lesson]) -> list[Lesson]:
    """Corrections come last, so that each is weighed against the model that it has to overrule."""
    ordinary = [lesson for lesson in lessons if lesson.origin is not Origin.CORRECTION]
    order = interleaved([(lesson.mailbox, lesson.label) for lesson in ordinary])
    return [ordinary[at] for at in order] + [one for one in lessons if one.origin is Origin.CORRECTION]


def surviving(lessons: Sequence[Lesson], settings: StoreSettings, now: float) -> Sequence[Lesson]:
    """The lessons that expiry keeps: all of them, until a limit is well passed."""

    def age(lesson: Lesson) -> float:
        lifetime = settings.keep_days * (
            _CORRECTIONS_LAST_LONGER if lesson.origin is Origin.CORRECTION else 1
        )
        return (now - lesson.time) / (lifetime * DAY)

    youngest_first = sorted(lessons, key=age, reverse=True)[::-1]
    # A site that has stopped teaching must not find its filter gone a year later.
    floor = settings.max_lessons // 40
    core = {one for label in Label for one in [x for x in youngest_first if x.label is label][:floor]}
    rest = [lesson for lesson in youngest_first if lesson not in core]
    if len(lessons) <= _SLACK * settings.max_lessons and not (rest and age(rest[-1]) > _SLACK):
        return lessons
    young = [lesson for lesson in rest if age(lesson) <= 1]
    young.sort(key=lambda lesson: lesson.origin is not Origin.CORRECTION)
    kept = core.union(young[: settings.max_lessons - len(core)])
    return [lesson for lesson in lessons if lesson in kept]
