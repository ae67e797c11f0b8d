"""The models, the score formula and the learning rule, with no I/O."""

from milterd.classifier.vocabulary import (
    FIELD_SHIFT,
    Counts,
    Features,
    Field,
    Floats,
    Keys,
    Label,
    Mark,
    Pair,
)

__all__ = ["FIELD_SHIFT", "Counts", "Features", "Field", "Floats", "Keys", "Label", "Mark", "Pair"]
