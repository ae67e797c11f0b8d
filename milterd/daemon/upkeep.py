"""A worker's blocking chores: open the store, follow it, follow edited files, and save what mail has left.

Mail never waits for these. Until the store opens, mail is delivered unscored; if it fails later, or is
removed, the counts in memory go on serving.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog

from milterd.daemon.chores import Chore, Chores
from milterd.daemon.footprint import WARM_UP
from milterd.daemon.preflight import CheckedConfig
from milterd.errors import StoreError
from milterd.store import Store
from milterd.store.connect import require_store
from milterd.transport import Scanner

log = structlog.get_logger()

_LAST_SAVE_SECONDS = 10


class Upkeep:
    def __init__(self, checked: CheckedConfig, scanner: Scanner, *, may_create: bool) -> None:
        """Without `may_create`, a missing store is a fault, and no empty one takes its place."""
        #: Set once the first attempt to open the store has ended, well or badly.
        self.has_tried = threading.Event()
        self._checked, self._scanner, self._may_create = checked, scanner, may_create
        self._is_open = self._has_failed = False
        self._unsaved: Counter[tuple[str, str, str]] = Counter()
        self._writer: Store | None = None
        self._writer_lock = threading.Lock()
        self._chores = Chores(
            scanner.meter,
            Chore("use the store", self._follow_store, seconds=0.25),
            checked.rules.chore(lambda: scanner.filter),
            Chore("update the aliases; the old ones stay", self._follow_aliases, seconds=1, fault=None),
            Chore("save the tallies", self._save_tallies, seconds=3, is_done_last=True),
            Chore("save the history", self._save_history, seconds=0.5, is_done_last=True),
            Chore("save the noticed relays", self._save_carriers, seconds=1, is_done_last=True),
            Chore("expire the history", self._expire_history, seconds=3600, first_after=1),
        )

    def stop(self) -> None:
        self._chores.stop(_LAST_SAVE_SECONDS, wait_for_all=False)

    def _follow_store(self) -> None:
        try:
            self._refresh_or_open()
        except StoreError as error:
            self._has_failed = True
            effect = "scoring goes on from memory" if self._scanner.filter else "mail is delivered unscored"
            raise StoreError(f"{error}; {effect}") from None
        finally:
            self.has_tried.set()
        if self._has_failed:
            self._has_failed = False
            log.info("the store works again")

    def _refresh_or_open(self) -> None:
        if self._is_open and self._scanner.filter:
            try:
                self._scanner.filter.refresh()
            except StoreError:
                self._is_open = False  # the file may have been restored from a backup
                raise
            return
        try:
            self._open(read_only=False)
            self._is_open, self._may_create = True, False
        except StoreError:
            if not self._scanner.filter:
                with suppress(StoreError):  # a full disk can still be read
                    self._open(read_only=True)
            raise

    def _open(self, *, read_only: bool) -> None:
        filter = self._checked.open_filter(may_create=self._may_create and not read_only, read_only=read_only)
        old = self._scanner.filter
        if old and not old.needs() and filter.needs() and filter.store.secret != old.store.secret:
            filter.close()  # a command such as `allow` made it, after the store was lost
            raise StoreError(f"{old.store.database.name}: an untrained store has taken its place")
        self._scanner.filter = filter
        if old:
            old.close()
        filter.headers(reading := filter.read(WARM_UP), filter.score(reading))

    def _follow_aliases(self) -> None:
        if self._scanner.mailboxes.refresh():
            log.info("read the changed aliases")

    def _save_tallies(self) -> None:
        self._unsaved += self._scanner.take_tallies()
        if self._unsaved and self._is_open:
            with self._writing() as store:
                store.tallies.add(self._unsaved)
            self._unsaved = Counter()

    def _save_history(self) -> None:
        if self._scanner.recorder.is_waiting and self._is_open:
            with self._writing() as store:
                self._scanner.recorder.save(store)

    def _save_carriers(self) -> None:
        filter = self._scanner.filter
        if filter and filter.senders.carriers.is_waiting and self._is_open:
            with self._writing() as store:
                filter.senders.carriers.save(store)

    def _expire_history(self) -> None:
        self.has_tried.wait()
        if self._is_open:
            with self._writing() as store:
                store.history.expire(self._checked.config.history)

    @contextmanager
    def _writing(self) -> Iterator[Store]:
        """Not the filter's connection: waiting for a long writer would keep that from reading."""
        with self._writer_lock:
            if self._writer:
                try:
                    self._writer.require_current()
                except StoreError:
                    self._writer.close()
                    self._writer = None
            if not self._writer:
                require_store(self._checked.config.store)
                self._writer = Store.open(self._checked.config.store)
            yield self._writer
