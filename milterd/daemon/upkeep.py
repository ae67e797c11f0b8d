"""A worker's blocking chores, on threads: open the store, follow it, follow edited files, and save tallies.

Mail never waits for these. Until the store opens, mail is delivered unscored; if it fails later, the counts
in memory go on serving. Each failure is logged once, and tried again.
"""

import threading
from collections import Counter
from collections.abc import Callable

import structlog

from milterd.errors import ConfigError, MilterdError, StoreError
from milterd.filter import Filter
from milterd.store import Store
from milterd.transport import Scanner

log = structlog.get_logger()

_REFRESH_SECONDS = 0.25
_RETRY_SECONDS = 2
_FILES_SECONDS = 1
_TALLY_SECONDS = 3
_LAST_TALLY_SECONDS = 10
# Scored before any mail, which would wait for what is loaded on first use, such as the Public Suffix List.
_WARM_UP = (
    b"From: a@example.org\r\nSubject: =?latin1?q?=E9?=\r\nContent-Type: text/html\r\n\r\n"
    b'<a href="https://www.example.org/">Hello</a>\r\n'
)


class Upkeep:
    def __init__(self, scanner: Scanner) -> None:
        #: Set once the first attempt to open the store has ended, well or badly.
        self.has_tried = threading.Event()
        self._scanner = scanner
        self._stopping = threading.Event()
        self._unsaved: Counter[tuple[str, str, str]] = Counter()
        self._repeat(_REFRESH_SECONDS, "the store", self._follow_store)
        self._repeat(_FILES_SECONDS, "the rules", self._follow_rules)
        self._repeat(_FILES_SECONDS, "the aliases", self._follow_aliases)
        self._tallying = self._repeat(_TALLY_SECONDS, "the tallies", self._save_tallies, at_the_end=True)

    def stop(self) -> None:
        self._stopping.set()
        self._tallying.join(_LAST_TALLY_SECONDS)

    def _repeat(
        self, seconds: float, subject: str, chore: Callable[[], None], *, at_the_end: bool = False
    ) -> threading.Thread:
        def repeat() -> None:
            trouble = self._attempt(subject, chore, "")
            while not self._stopping.wait(max(seconds, _RETRY_SECONDS) if trouble else seconds):
                trouble = self._attempt(subject, chore, trouble)
            if at_the_end:
                self._attempt(subject, chore, trouble)

        thread = threading.Thread(target=repeat, name=subject, daemon=True)
        thread.start()
        return thread

    def _attempt(self, subject: str, chore: Callable[[], None], known_trouble: str) -> str:
        try:
            chore()
        except Exception as error:
            trouble = str(error) or repr(error)
            if trouble != known_trouble:
                details = {} if isinstance(error, MilterdError) else {"exc_info": error}
                effect = "scoring goes on as before" if self._scanner.filter else "mail is delivered unscored"
                log.error(f"cannot update {subject}; {effect}", cause=trouble, **details)
                if not isinstance(error, ConfigError):
                    self._scanner.meter.fault("store")
            return trouble
        if known_trouble and subject == "the store":
            log.info("the store works again")
        return ""

    def _follow_store(self) -> None:
        filter = self._scanner.filter
        if filter is None:
            self._open()
            return
        try:
            filter.refresh()
        except StoreError:
            self._open()  # the file may have been restored from a backup
            filter.close()
            raise

    def _open(self) -> None:
        try:
            filter = self._scanner.filter = Filter.open(self._scanner.config, download=False)
            filter.headers(reading := filter.read(_WARM_UP), filter.score(reading))
        finally:
            self.has_tried.set()

    def _follow_rules(self) -> None:
        if (filter := self._scanner.filter) and filter.reload_rules():
            log.info("read the changed rules", rules=len(filter.rules.rules))

    def _follow_aliases(self) -> None:
        if self._scanner.mailboxes.refresh():
            log.info("read the changed aliases")

    def _save_tallies(self) -> None:
        self._unsaved += self._scanner.take_tallies()
        if self._unsaved and self._scanner.filter:
            # Not the filter's connection: waiting for a long writer would keep it from reading.
            with Store.open(self._scanner.config.store) as store:
                store.tallies.add(self._unsaved)
            self._unsaved = Counter()
