"""Look at every mailbox: for ever inside `serve`, or once for `sync`.

A mailbox that fails is logged with its cause and tried again later. It holds up no other.
"""

import queue
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import structlog

from milterd.addresses import Mailboxes
from milterd.classifier import Label
from milterd.config import Config
from milterd.config.imap import ImapSettings
from milterd.errors import ConfigError, MilterdError, StoreError, cause_of
from milterd.filter import Filter
from milterd.junk.accounts import Accounts
from milterd.junk.imap import open_session
from milterd.junk.mailbox_sync import MailboxSync
from milterd.junk.schedule import Report, Schedule
from milterd.junk.session_pool import SessionPool
from milterd.junk.status import Taught, read_status, write_status
from milterd.metrics import Meter, Metrics
from milterd.store.database import ReplacedError

_TICK = 0.5
_STOP_SECONDS = 2
_ACTIVE_INTERVALS = 60  # a user who has done nothing for so long is away

log = structlog.get_logger()


class _Round:
    """The users, secrets and aliases of one polling interval."""

    def __init__(self, config: Config, filter: Filter, stop: threading.Event, meter: Meter) -> None:
        self.accounts = Accounts(imap_settings(config))
        self._mailboxes = Mailboxes(config.addresses)
        self._filter, self._stop, self._meter = filter, stop, meter

    def poll(self, login: str, pool: SessionPool) -> Report:
        """One look, with as little trace on the server as can be."""
        with self._reporting(login) as report, ExitStack() as on_failure:
            sync = self._mailbox_sync(report)
            session = pool.take(self.accounts, login)
            on_failure.callback(session.close)
            report.finished = sync.run(session, spare_unused=True)
            on_failure.pop_all()
            last_active = sync.state.last_active
            is_away = time.time() - last_active > _ACTIVE_INTERVALS * self.accounts.settings.interval
            report.quiet = not pool.give_back(login, session, last_active) and is_away
        return report

    def sync_fully(self, login: str) -> Report:
        with self._reporting(login) as report, open_session(self.accounts, login) as session:
            while not (self._mailbox_sync(report).run(session) or self._stop.is_set()):
                pass
        return report

    def _mailbox_sync(self, report: Report) -> MailboxSync:
        login, user = report.login, self._mailboxes.mailbox(report.login)
        on_lesson = partial(self._note_lesson, report, user)
        return MailboxSync(self.accounts.settings, self._filter, login, user, self._stop, on_lesson)

    def _note_lesson(self, report: Report, user: str, lesson: Taught) -> None:
        label, is_correction = Label[lesson.label.upper()], lesson.origin == "correction"
        report.learned[label] += 1
        self._meter.lesson(is_spam=label is Label.SPAM, is_correction=is_correction)
        write = log.info if is_correction else log.debug
        write(
            "learned",
            user=user,
            label=lesson.label,
            origin=lesson.origin,
            folder=lesson.folder,
            uid=lesson.uid,
        )

    @contextmanager
    def _reporting(self, login: str) -> Iterator[Report]:
        report = Report(login)
        try:
            yield report
        except Exception as error:  # whatever is wrong with one mailbox, the others go on
            report.error = cause_of(error)
            if not self._stop.is_set():
                unexpected = not isinstance(error, MilterdError)
                log.warning("mailbox not read", user=login, cause=report.error, exc_info=unexpected)
                self._note_failure(self._mailboxes.mailbox(login), report.error)
        self._meter.mailbox_read(ok=not report.error)

    def _note_failure(self, user: str, cause: str) -> None:
        saved = self._filter.store.imap_state
        with suppress(StoreError), self._filter.transaction():  # the store may be the cause, which is logged
            status = read_status(saved, user)
            status.error, status.error_time = cause, time.time()
            write_status(saved, user, status)


def imap_settings(config: Config) -> ImapSettings:
    if config.imap is None:
        where = config.file or "no configuration file"
        raise ConfigError(f"{where}: there is no [imap] table, so milterd cannot open any mailbox")
    return config.imap


def sync_once(config: Config, filter: Filter) -> Iterator[Report]:
    """Read every mailbox. What was moved before the call has been learned when its Report comes."""
    stop = threading.Event()
    this_round = _Round(config, filter, stop, Metrics().meter())
    with ThreadPoolExecutor(this_round.accounts.settings.connections) as threads:
        try:
            yield from threads.map(this_round.sync_fully, this_round.accounts.logins)
        finally:
            stop.set()


def run_learner(config: Config, filter: Filter, stop: threading.Event, meter: Meter | None = None) -> None:
    """Poll until `stop` is set, and only while this process is the store's one learner.

    Raises ReplacedError when `filter` must be opened again.
    """
    _Poller(config, filter, stop, meter or Metrics().meter()).run()


class _Poller:
    def __init__(self, config: Config, filter: Filter, stop: threading.Event, meter: Meter) -> None:
        self._config, self._filter, self._stop, self._meter = config, filter, stop, meter
        self._settings = imap_settings(config)
        self._schedule, self._pool = Schedule(self._settings.interval), SessionPool(self._settings)
        self._waiting: queue.SimpleQueue[tuple[_Round, str] | None] = queue.SimpleQueue()
        self._reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
        self._leading = False
        self._round: _Round | None = None

    def run(self) -> None:
        # Daemon threads: a server that has gone silent must not hold up the exit.
        count, interval = self._settings.connections, self._settings.interval
        workers = [threading.Thread(target=self._work, name="learner", daemon=True) for _ in range(count)]
        for worker in workers:
            worker.start()
        renew_at = 0.0
        try:
            while not self._stop.is_set():
                if time.monotonic() >= renew_at:
                    renew_at = time.monotonic() + interval
                    self._renew()
                self._hand_out()
                self._stop.wait(min(_TICK, interval / 20))
        finally:
            for _ in workers:
                self._waiting.put(None)
            deadline = time.monotonic() + _STOP_SECONDS
            for worker in workers:
                worker.join(max(0, deadline - time.monotonic()))
            self._pool.reset()
            with suppress(StoreError):
                self._filter.store.resign()

    def _work(self) -> None:
        while (job := self._waiting.get()) and not self._stop.is_set():
            this_round, login = job
            self._reports.put(this_round.poll(login, self._pool) if self._leading else Report(login))

    def _hand_out(self) -> None:
        while not self._reports.empty():
            self._schedule.give_back(self._reports.get(), time.monotonic())
        if self._leading and self._round:
            logins = self._round.accounts.logins
            self._meter.failing_mailboxes(self._schedule.failing(logins))
            for login in self._schedule.take(logins, time.monotonic()):
                self._waiting.put((self._round, login))

    def _renew(self) -> None:
        self._leading = self._lead()
        if not self._leading:
            self._pool.reset()
            return
        try:
            earlier, self._round = self._round, _Round(self._config, self._filter, self._stop, self._meter)
        except MilterdError as error:
            log.error("learner cannot read its users or secrets", cause=str(error))
            self._meter.fault("learner")
            return
        self._pool.keep_only(set(self._round.accounts.logins))
        if earlier and earlier.accounts.has_other_secrets(self._round.accounts):
            self._pool.reset()
            self._schedule.retry_failures()

    def _lead(self) -> bool:
        try:
            leading = self._filter.store.lead()
        except ReplacedError:
            raise  # waiting would not help
        except StoreError as error:
            log.warning("learner is waiting for the store", cause=str(error))
            return False
        if leading != self._leading:
            log.info("learner started" if leading else "learner left to another process")
        return leading
