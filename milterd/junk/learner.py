"""When mailboxes are visited: for ever inside `serve`, or once for `sync`.

A mailbox that fails is logged with its cause and tried again later. It holds up no other.
"""

import queue
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from milterd.addresses import Mailboxes
from milterd.classifier import Label
from milterd.config import Config
from milterd.config.imap import ImapSettings
from milterd.errors import ConfigError, MilterdError, StoreError
from milterd.filter import Filter
from milterd.junk.accounts import Accounts
from milterd.junk.mailbox_sync import MailboxSync
from milterd.junk.status import read_status, write_status
from milterd.store.database import ReplacedError

_TICK = 0.5
_LONGEST_BACK_OFF = 900
_STOP_SECONDS = 2

log = structlog.get_logger()


@dataclass
class Report:
    login: str
    learned: Counter[Label] = field(default_factory=Counter)
    error: str | None = None
    finished: bool = True


class _Round:
    """The users, secrets and aliases of one polling interval."""

    def __init__(self, config: Config, filter: Filter, stop: threading.Event) -> None:
        self.accounts = Accounts(imap_settings(config))
        self._mailboxes = Mailboxes(config.addresses)
        self._config, self._filter, self._stop = config, filter, stop

    def visit(self, login: str) -> Report:
        report, user = Report(login), self._mailboxes.mailbox(login)
        try:
            visit = MailboxSync(self._config, self._filter, login, user, self._stop)
            report.learned = visit.learned
            report.finished = visit.run(self.accounts)
        except Exception as error:  # whatever is wrong with one mailbox, the others go on
            expected = isinstance(error, MilterdError)
            report.error = str(error) if expected else repr(error)
            if not self._stop.is_set():
                log.warning("mailbox not read", user=login, cause=report.error, exc_info=not expected)
                self._note_failure(user, report.error)
        return report

    def visit_fully(self, login: str) -> Report:
        report = self.visit(login)
        while not report.finished and not self._stop.is_set():
            earlier, report = report, self.visit(login)
            report.learned += earlier.learned
        return report

    def _note_failure(self, user: str, cause: str) -> None:
        places = self._filter.store.places
        with suppress(StoreError), self._filter.transaction():  # the store may be the cause, which is logged
            status = read_status(places, user)
            status.error, status.error_time = cause, time.time()
            write_status(places, user, status)


def imap_settings(config: Config) -> ImapSettings:
    if config.imap is None:
        where = config.file or "no configuration file"
        raise ConfigError(f"{where}: there is no [imap] table, so no mailbox to learn from")
    return config.imap


def sync_once(config: Config, filter: Filter) -> Iterator[Report]:
    """MailboxSync every mailbox. What was moved before the call has been learned when its Report comes."""
    stop = threading.Event()
    this_round = _Round(config, filter, stop)
    with ThreadPoolExecutor(this_round.accounts.settings.connections) as pool:
        try:
            yield from pool.map(this_round.visit_fully, this_round.accounts.logins)
        finally:
            stop.set()


class Schedule:
    """When each mailbox is next due, in any monotonic seconds."""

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
            wait = self._interval * 2 ** min(self._failures[login], 20)
            self._due[login] = now + min(wait, max(self._interval, _LONGEST_BACK_OFF))
            self._failures[login] += 1
        else:
            # From when it began, and a little early, so that a move counts within one interval.
            self._due[login] = began + 0.95 * self._interval if report.finished else now
            del self._failures[login]


def run_learner(config: Config, filter: Filter, stop: threading.Event) -> None:
    """Poll until `stop` is set, and only while this process is the store's one learner.

    Raises ReplacedError when `filter` must be opened again.
    """
    settings = imap_settings(config)
    schedule = Schedule(settings.interval)
    waiting: queue.SimpleQueue[tuple[_Round, str] | None] = queue.SimpleQueue()
    reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
    leading = False

    def work() -> None:
        while (job := waiting.get()) and not stop.is_set():
            this_round, login = job
            reports.put(this_round.visit(login) if leading else Report(login))

    # Daemon threads: a server that has gone silent must not hold up the exit.
    workers = [
        threading.Thread(target=work, name="learner", daemon=True) for _ in range(settings.connections)
    ]
    for worker in workers:
        worker.start()
    this_round, renew_at = None, 0.0
    try:
        while not stop.is_set():
            if time.monotonic() >= renew_at:
                renew_at = time.monotonic() + settings.interval
                leading = _lead(filter, leading)
                if leading:
                    this_round = _next_round(config, filter, stop) or this_round
            while not reports.empty():
                schedule.give_back(reports.get(), time.monotonic())
            if leading and this_round:
                for login in schedule.take(this_round.accounts.logins, time.monotonic()):
                    waiting.put((this_round, login))
            stop.wait(min(_TICK, settings.interval / 20))
    finally:
        for _ in workers:
            waiting.put(None)
        deadline = time.monotonic() + _STOP_SECONDS
        for worker in workers:
            worker.join(max(0, deadline - time.monotonic()))
        with suppress(StoreError):
            filter.store.resign()


def _lead(filter: Filter, was_leading: bool) -> bool:
    try:
        leading = filter.store.lead()
    except ReplacedError:
        raise  # waiting would not help
    except StoreError as error:
        log.warning("learner is waiting for the store", cause=str(error))
        return False
    if leading != was_leading:
        log.info("learner started" if leading else "learner left to another process")
    return leading


def _next_round(config: Config, filter: Filter, stop: threading.Event) -> _Round | None:
    try:
        return _Round(config, filter, stop)
    except MilterdError as error:
        log.error("learner cannot read its users or secrets", cause=str(error))
        return None
