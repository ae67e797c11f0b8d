"""What the checks found out about one message."""

from dataclasses import dataclass

from milterd.checks.dkim.result import UNCHECKED, DkimResult


@dataclass(frozen=True)
class Results:
    dkim: DkimResult = UNCHECKED


NO_RESULTS = Results()
