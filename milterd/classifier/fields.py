"""A message's keys are sorted, so each field is one run of them."""

from itertools import compress
from operator import sub

import numpy as np

from milterd.classifier.vocabulary import FIELD_SHIFT, Field, Floats, Keys

_FIELDS = tuple(Field)
_FIRST_KEYS = np.array([field << FIELD_SHIFT for field in Field], np.uint32)


class FieldRuns:
    """The fields that a message has, where each starts among its keys, and how many keys it holds."""

    __slots__ = ("fields", "sizes", "starts")

    def __init__(self, keys: Keys) -> None:
        edges = [*keys.searchsorted(_FIRST_KEYS).tolist(), len(keys)]
        sizes = list(map(sub, edges[1:], edges))
        self.fields: tuple[Field, ...] = tuple(compress(_FIELDS, sizes))
        self.starts = np.array(list(compress(edges, sizes)), np.intp)
        self.sizes: list[int] = list(filter(None, sizes))

    def sums(self, by_key: Floats) -> Floats:
        """Along the last axis, from a number for each key to one for each field."""
        return np.add.reduceat(by_key, self.starts, -1)
