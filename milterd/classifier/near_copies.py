"""The texts that one user has corrected. A near copy of one follows the correction, whatever others teach."""

from typing import NamedTuple

import numpy as np

from milterd.classifier.lesson import Lesson
from milterd.classifier.params import Params
from milterd.classifier.vocabulary import TEXT_END, Features, Floats, Keys, Label

_SAMPLE = 48


class _Text(NamedTuple):
    when: tuple[int, int]
    label: Label
    size: int
    sample: Keys
    sender: int  # whom a copy must be from, or 0 for anyone


def choose_focus(features: Features, seen: Floats, messages: float, params: Params) -> bytes:
    """What sets a text apart, if enough does. So a list's footer is left out.

    `seen` is how many of the other class's `messages` had each key. Headers are much alike in all of a
    user's mail, and serve only where there is nothing else.
    """
    text = seen[: _text_size(features.keys)]
    rare = text <= params.rare_share * messages
    if rare.sum() < params.least_focus:
        rare &= rare.all()  # a very short text, or none
    return np.packbits(rare).tobytes()


class NearCopies:
    """A near copy repeats what set the text apart, or comes from the same sender and repeats all of it."""

    def __init__(self) -> None:
        self._texts: dict[bytes, list[_Text]] = {}
        self._index: tuple[list[_Text], Keys, np.ndarray] | None = None

    def add(self, lesson: Lesson, features: Features) -> None:
        self._index = None
        if lesson.sign < 0:
            self._texts.pop(lesson.message, None)
            return
        whole, focus = features.keys[: _text_size(features.keys)], lesson.focus_keys(features)
        focus = focus[focus <= whole[-1]]
        ways = [(focus, 0)] if len(focus) else []
        if features.sender or not ways:
            ways.append((whole, features.sender))
        when = lesson.time, lesson.features_id
        self._texts[lesson.message] = [
            _Text(when, lesson.label, len(whole), keys[np.arange(_SAMPLE) * len(keys) // _SAMPLE], sender)
            for keys, sender in ways
        ]

    def match(self, features: Features, params: Params) -> tuple[float, Label] | None:
        """How surely the message is a near copy, from 0 to 1, and the label. Of sure ones, the latest."""
        if not self._texts:
            return None
        keys = features.keys
        texts, samples, owners = self._index = self._index or self._build_index()
        starts = samples.searchsorted(keys)
        found = (samples.take(starts, mode="clip") == keys).nonzero()[0]
        if not len(found):
            return None
        starts = starts.take(found)
        sizes = samples.searchsorted(keys.take(found), "right") - starts
        ends = sizes.cumsum()
        repeated = np.bincount(owners.take((starts - ends + sizes).repeat(sizes) + np.arange(ends[-1])))
        matches = []
        for at in (repeated > params.likeness[0] * _SAMPLE).nonzero()[0].tolist():
            text = texts[at]
            if text.sender in (0, features.sender) and _text_size(keys) <= params.most_growth * text.size:
                likeness = params.whole_likeness if text.sender else params.likeness
                if sureness := float(np.interp(repeated[at] / _SAMPLE, likeness, (0, 1))):
                    matches.append((sureness, text.when, text.label))
        return max(matches)[::2] if matches else None

    def _build_index(self) -> tuple[list[_Text], Keys, np.ndarray]:
        texts = [text for ways in self._texts.values() for text in ways]
        samples = np.concatenate([text.sample for text in texts])
        order = samples.argsort()
        return texts, samples.take(order), order // _SAMPLE


def _text_size(keys: Keys) -> int:
    return int(keys.searchsorted(np.uint32(TEXT_END))) or len(keys)
