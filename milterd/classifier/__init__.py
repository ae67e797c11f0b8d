"""The models, the score formula and the learning rule, with no I/O. Their constants are in `params`."""

from milterd.classifier.vocabulary import (
    FIELD_SHIFT,
    Counts,
    Features,
    Field,
    Flags,
    Floats,
    Keys,
    Label,
    Mark,
    Pair,
    probability,
)

__all__ = [
    "FIELD_SHIFT", "Counts", "Features", "Field", "Flags", "Floats", "Keys", "Label", "Mark", "Pair",
    "probability",
]  # fmt: skip
