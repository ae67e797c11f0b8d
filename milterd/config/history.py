"""Settings for the history of delivered mail, and for the sweep that works from it."""

from dataclasses import dataclass

from milterd.config.durations import DAY
from milterd.config.schema import setting


@dataclass(frozen=True)
class HistorySettings:
    enabled: bool = setting(True, "`false` records nothing, and removes what was recorded.")
    keep_days: int = setting(14, "Days that a row is kept.", at_least=1, at_most=3650)
    max_rows: int = setting(70_000, "Past this, the oldest rows are removed early.", at_least=10)


@dataclass(frozen=True)
class SweepSettings:
    automatic: bool = setting(False, "Do what `milterd sweep --move` does, again and again. Needs `[imap]`.")
    interval: float = setting(900.0, "Seconds between two automatic sweeps.", at_least=0.1, at_most=DAY)
    hours: int = setting(
        48, "Only mail that was delivered in the last so many hours.", at_least=1, at_most=336
    )
