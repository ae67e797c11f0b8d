"""How the installation is doing, for a page that must answer at once."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from milterd.admin.doctor.finding import Finding
from milterd.errors import cause_of
from milterd.junk.status import Status, read_status
from milterd.store import Store

_FRESH_SECONDS = 300
_WAIT_SECONDS = 0.1


class Examination(NamedTuple):
    time: float
    findings: list[Finding]


class RecentFindings:
    """`doctor` can take many seconds, so it runs on a thread, and only when someone has asked."""

    def __init__(self, examine: Callable[[], Iterable[Finding]]) -> None:
        self._examine = examine
        self._latest: Examination | None = None
        self._running = threading.Lock()

    def get(self) -> Examination | None:
        """None until the first run has ended."""
        is_stale = not self._latest or time.time() > self._latest.time + _FRESH_SECONDS
        if is_stale and self._running.acquire(blocking=False):
            running = threading.Thread(target=self._run, name="doctor", daemon=True)
            running.start()
            running.join(_WAIT_SECONDS)
        return self._latest

    def _run(self) -> None:
        try:
            findings = list(self._examine())
        except Exception as error:
            findings = [
                Finding("fault", "doctor", f"it could not finish: {cause_of(error)}", "run: milterd doctor")
            ]
        self._latest = Examination(time.time(), findings)
        self._running.release()


def unreadable_mailboxes(store: Store) -> dict[str, Status]:
    """Those that the learner failed to read at its last try."""
    statuses = {user: read_status(store.imap_state, user) for user in store.imap_state.users()}
    return {user: status for user, status in statuses.items() if status.error}
