"""Work that is done again and again, each piece on a thread of its own, whatever fails on the way."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from milterd.errors import MilterdError, StoreError, cause_of
from milterd.metrics import Fault, Meter

log = structlog.get_logger()

_RETRY_SECONDS = 2


@dataclass
class Chore:
    #: It follows "cannot" in the log.
    name: str
    work: Callable[[], object]
    seconds: float
    first_after: float = 0
    #: It is done once more when the process stops.
    is_done_last: bool = False
    #: Counted for each failure. One of the store counts as "store" in any case.
    fault: Fault | None = "store"
    _trouble: str = ""

    def attempt(self, meter: Meter) -> bool:
        """A failure is counted each time, and logged only if it is a new one."""
        try:
            self.work()
        except Exception as error:
            if fault := "store" if isinstance(error, StoreError) else self.fault:
                meter.fault(fault)
            known, self._trouble = self._trouble, cause_of(error)
            if self._trouble != known:
                is_bug = not isinstance(error, MilterdError)
                log.error(f"cannot {self.name}", cause=self._trouble, exc_info=is_bug)
            return False
        self._trouble = ""
        return True


class Chores:
    def __init__(self, meter: Meter, *chores: Chore, stop: threading.Event | None = None) -> None:
        self._meter = meter
        self._stop = stop or threading.Event()
        self._threads = [(chore, in_background(self._repeat, chore)) for chore in chores]

    def stop(self, seconds: float, *, wait_for_all: bool = True) -> None:
        """The store commits whole or not at all, so work that is cut short after `seconds` loses nothing."""
        self._stop.set()
        deadline = time.monotonic() + seconds
        for chore, thread in self._threads:
            if wait_for_all or chore.is_done_last:
                thread.join(max(deadline - time.monotonic(), 0))

    def _repeat(self, chore: Chore) -> None:
        delay = chore.first_after
        while not self._stop.wait(delay):
            delay = chore.seconds if chore.attempt(self._meter) else max(chore.seconds, _RETRY_SECONDS)
        if chore.is_done_last:
            chore.attempt(self._meter)


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
