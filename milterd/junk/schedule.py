"""When each mailbox is next looked at. No I/O."""

from collections import Counter
from dataclasses import dataclass, field

from milterd.classifier import Label

QUIET_INTERVALS = 15  # between two looks that need a login, at a mailbox whose user is away
_LONGEST_BACK_OFF = 900


@dataclass
class Report:
    """How one look went."""

    login: str
    learned: Counter[Label] = field(default_factory=Counter)
    error: str | None = None
    finished: bool = True
    quiet: bool = False  # its user is away, and the next look needs a login


def back_off(interval: float, failures: int) -> float:
    """The wait after a failure that follows so many others."""
    return min(interval * (1 << min(failures, 20)), max(interval, _LONGEST_BACK_OFF))


class Schedule:
    """In any monotonic seconds."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._due: dict[str, float] = {}
        self._failures: Counter[str] = Counter()
        self._taken: dict[str, float] = {}

    def take(self, logins: list[str], now: float) -> list[str]:
        due = [name for name in logins if name not in self._taken and self._due.get(name, now) <= now]
        self._taken |= dict.fromkeys(due, now)
        return due

    def give_back(self, report: Report, now: float) -> None:
        login, began = report.login, self._taken.pop(report.login)
        if report.error:
            self._due[login] = now + back_off(self._interval, self._failures[login])
            self._failures[login] += 1
        else:
            # From when it began, and a little early, so that a move counts within one interval.
            wait = (QUIET_INTERVALS if report.quiet else 0.95) * self._interval
            self._due[login] = began + wait if report.finished else now
            del self._failures[login]

    def failing(self, logins: list[str]) -> int:
        return sum(login in self._failures for login in logins)

    def retry_failures(self) -> None:
        for login in self._failures:
            self._due.pop(login, None)
