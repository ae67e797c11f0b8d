"""The order in which to learn many lessons."""

from collections import Counter
from collections.abc import Hashable, Sequence

from milterd.classifier.lesson import Lesson, Origin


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
