"""The one process that serves no mail: it runs the learner, expires old lessons, and answers Prometheus.

With no learner and no metrics it would only sleep, so then the supervisor starts it for each expiry.
"""

import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import structlog

from milterd.config import Config
from milterd.errors import MilterdError
from milterd.filter import Filter
from milterd.metrics import Metrics

log = structlog.get_logger()

FIRST_EXPIRY_SECONDS = 300
EXPIRY_SECONDS = 3600

_RETRY_SECONDS = 10
_STOP_SECONDS = 5  # the store commits whole or not at all, so work that is cut short loses nothing
_SCRAPE_SECONDS = 5


def is_resident(config: Config) -> bool:
    return bool(config.imap or config.metrics.address)


def run_background(
    config: Config, scraped: Sequence[socket.socket], metrics: Metrics, supervisor: socket.socket
) -> None:
    """Returns on SIGTERM, when the supervisor has died, or after one expiry unless it `is_resident`."""
    stop = threading.Event()

    def leave(*_: object) -> None:
        supervisor.shutdown(socket.SHUT_RD)

    def expire_and_leave() -> None:
        _attempt("expiry", partial(_open_and_expire, config))
        leave()

    signal.signal(signal.SIGTERM, leave)
    for listening in scraped:
        _start(partial(_answer_scrapes, listening, metrics))
    chores = _start(partial(keep_house, config, stop) if is_resident(config) else expire_and_leave)
    with suppress(OSError):
        supervisor.recv(1)
    stop.set()
    chores.join(_STOP_SECONDS)


def keep_house(config: Config, stop: threading.Event, first_expiry: float = FIRST_EXPIRY_SECONDS) -> None:
    """Learn and expire until `stop` is set, whatever fails on the way."""
    if config.imap:
        _keep_trying("the learner", stop, 0, _RETRY_SECONDS, partial(_learn, config, stop, first_expiry))
    else:
        _keep_trying("expiry", stop, first_expiry, EXPIRY_SECONDS, partial(_open_and_expire, config))


def _learn(config: Config, stop: threading.Event, first_expiry: float) -> None:
    from milterd.junk.learner import run_learner  # IMAPClient is loaded only where it is used

    with Filter.open(config, download=False) as filter:
        ended = threading.Event()
        expiry = _start(
            partial(_keep_trying, "expiry", ended, first_expiry, EXPIRY_SECONDS, partial(_expire, filter))
        )
        try:
            run_learner(config, filter, stop)
        finally:
            ended.set()
            expiry.join()


def _open_and_expire(config: Config) -> None:
    with Filter.open(config, download=False) as filter:  # closing it lets another host, or `sync`, lead
        _expire(filter)


def _expire(filter: Filter) -> None:
    if filter.store.lead() and (expired := filter.expire()):
        log.info("expired old lessons", lessons=expired)


def _keep_trying(
    name: str, stop: threading.Event, first: float, every: float, work: Callable[[], None]
) -> None:
    delay = first
    while not stop.wait(delay):
        delay = every
        _attempt(name, work)


def _attempt(name: str, work: Callable[[], None]) -> None:
    try:
        work()
    except MilterdError as error:
        log.error(f"{name} failed, and will be tried again", cause=str(error))
    except Exception:
        log.exception(f"{name} failed, and will be tried again")


def _answer_scrapes(listening: socket.socket, metrics: Metrics) -> None:
    from prometheus_client import CollectorRegistry, MetricsHandler  # only this process pays its memory

    registry = CollectorRegistry()
    registry.register(metrics)
    handler = MetricsHandler.factory(registry)

    def answer(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.settimeout(_SCRAPE_SECONDS)
            handler(connection, ("", 0), None)

    listening.setblocking(True)
    while True:
        with suppress(OSError):
            _start(partial(answer, listening.accept()[0]))


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
