"""The texts that one user has corrected. A near copy of one follows the correction, whatever others teach."""

from typing import NamedTuple

import numpy as np

from milterd.classifier.lesson import Lesson
from milterd.classifier.params import Params
from milterd.classifier.vocabulary import TEXT_END, Counts, Features, Keys, Label

_SAMPLE = 48


class _Text(NamedTuple):
    when: tuple[int, int]
    label: Label
    size: int
    sample: Keys


def choose_focus(features: Features, seen: Counts, messages: float, params: Params) -> bytes:
    """What sets a text apart. `seen` is how many of the other class's `messages` had each key.

    So a list's footer is left out. Headers are much alike in all of a user's mail, and serve only where
    there is nothing else.
    """
    size = _text_size(features.keys)
    if not size:
        return b""
    text = seen[:size]
    most = max(np.sort(text)[int(size * params.least_focus)], params.rare_share * messages)
    return np.packbits(text <= most).tobytes()


class NearCopies:
    def __init__(self) -> None:
        self._texts: dict[bytes, _Text] = {}
        self._index: tuple[list[_Text], Keys, np.ndarray] | None = None

    def add(self, lesson: Lesson, features: Features) -> None:
        self._index = None
        size = _text_size(features.keys)
        keys = lesson.focus_keys(features)
        keys = keys[keys <= features.keys[size - 1]]
        if lesson.sign < 0 or not len(keys):
            self._texts.pop(lesson.message, None)
            return
        sample = keys[np.arange(_SAMPLE) * len(keys) // _SAMPLE]
        self._texts[lesson.message] = _Text((lesson.time, lesson.features_id), lesson.label, size, sample)

    def match(self, keys: Keys, params: Params) -> tuple[float, Label] | None:
        """How surely the message is a near copy, from 0 to 1, and the label. Of sure ones, the latest."""
        if not self._texts:
            return None
        texts, samples, owners = self._index = self._index or self._build_index()
        starts = samples.searchsorted(keys)
        found = (samples.take(starts, mode="clip") == keys).nonzero()[0]
        if not len(found):
            return None
        starts = starts.take(found)
        sizes = samples.searchsorted(keys.take(found), "right") - starts
        ends = sizes.cumsum()
        repeated = np.bincount(owners.take((starts - ends + sizes).repeat(sizes) + np.arange(ends[-1])))
        unlike, alike = params.likeness
        matches = [
            (min((repeated.item(at) / _SAMPLE - unlike) / (alike - unlike), 1.0), text.when, text.label)
            for at in (repeated > unlike * _SAMPLE).nonzero()[0].tolist()
            if _text_size(keys) <= params.most_growth * (text := texts[at]).size
        ]
        return max(matches)[::2] if matches else None

    def _build_index(self) -> tuple[list[_Text], Keys, np.ndarray]:
        texts = list(self._texts.values())
        samples = np.concatenate([text.sample for text in texts])
        order = samples.argsort()
        return texts, samples.take(order), order // _SAMPLE


def _text_size(keys: Keys) -> int:
    return int(keys.searchsorted(np.uint32(TEXT_END))) or len(keys)
