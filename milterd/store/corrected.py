"""The texts that one user has corrected, by which a near copy is known. A sum of lessons, too."""

from collections import Counter

import numpy as np

from milterd.classifier import FIELD_SHIFT, Features, Field, Keys, Label

_SAMPLE = 48
# Any long message repeats most of a very short one, and is no copy of it.
_MOST_GROWTH = 3


class Corrected:
    """Each text is kept as an even sample of its keys, and their number."""

    def __init__(self) -> None:
        self._texts = Counter[tuple[bytes, int]](), Counter[tuple[bytes, int]]()

    def add(self, features: Features, label: Label, sign: int) -> None:
        keys, texts = _text_keys(features.keys), self._texts[label]
        if len(keys):
            text = keys[np.arange(_SAMPLE) * len(keys) // _SAMPLE].tobytes(), len(keys)
            texts[text] += sign
            if not texts[text]:
                del texts[text]

    def any(self, label: Label) -> bool:
        return bool(self._texts[label])

    def likeness(self, features: Features, label: Label) -> float:
        """The largest share of any one text of that label that the message repeats."""
        keys = _text_keys(features.keys)
        samples = [sample for sample, size in self._texts[label] if len(keys) <= _MOST_GROWTH * size]
        table = np.frombuffer(b"".join(samples), np.uint32).reshape(-1, _SAMPLE)
        return float(np.isin(table, keys).mean(axis=1).max(initial=0))


def _text_keys(keys: Keys) -> Keys:
    """Headers are much alike in all of a user's mail, so they serve only where there is nothing else."""
    fields = keys >> FIELD_SHIFT
    text: Keys = keys[(fields != Field.HEADERS) & (fields != Field.ROUTE) & (fields != Field.MEANING)]
    return text if len(text) else keys
