"""What the learner last did for each user, for `stats`. It holds no text from any message."""

import json
from dataclasses import asdict, dataclass, field

from milterd.store.imap_state import ImapState

_KEY = "imap/status"
_LESSONS_KEPT = 20


@dataclass(frozen=True)
class Taught:
    time: float
    label: str  # "spam" or "ham"
    origin: str  # "correction", "settled" or "sample"
    folder: str  # named by the user: print it as text
    uid: int


@dataclass(frozen=True)
class Skipped:
    count: int
    time: float  # of the latest


@dataclass
class Status:
    """Times are seconds since the epoch."""

    last_read: float | None = None
    error: str | None = None  # why the latest attempt failed; None once one succeeds
    error_time: float | None = None
    lessons: list[Taught] = field(default_factory=list)  # newest last
    skipped: dict[str, Skipped] = field(default_factory=dict)  # by the reason, in words

    def add_lesson(self, lesson: Taught) -> None:
        self.lessons.append(lesson)
        if len(self.lessons) > _LESSONS_KEPT:
            # A user asks whether their move counted, so other lessons never crowd out all corrections.
            others = [old for old in self.lessons if old.origin != "correction"]
            self.lessons.remove(others[0] if len(others) > _LESSONS_KEPT // 2 else self.lessons[0])

    def add_skipped(self, reason: str, count: int, time: float) -> None:
        earlier = self.skipped[reason].count if reason in self.skipped else 0
        self.skipped[reason] = Skipped(earlier + count, time)


def read_status(saved: ImapState, user: str) -> Status:
    """For a mailbox that the learner has never tried, an empty Status."""
    fields = json.loads(saved.get(user, _KEY) or b"{}")
    lessons = [Taught(**lesson) for lesson in fields.pop("lessons", ())]
    skipped = {reason: Skipped(**entry) for reason, entry in fields.pop("skipped", {}).items()}
    return Status(**fields, lessons=lessons, skipped=skipped)


def write_status(saved: ImapState, user: str, status: Status) -> None:
    saved.put(user, _KEY, json.dumps(asdict(status)).encode())
