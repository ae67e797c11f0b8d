"""The process that runs the learner and the sweep, expires old lessons, and answers Prometheus.

With no learner and no metrics it would only sleep, so then the supervisor starts it for each expiry.
"""

import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import structlog

from milterd.config import Config
from milterd.daemon.child import when_dismissed
from milterd.daemon.chores import Chore, Chores, in_background
from milterd.daemon.footprint import release_free_memory
from milterd.daemon.preflight import CheckedConfig
from milterd.filter import Filter
from milterd.metrics import Meter, Metrics
from milterd.store.copy import remove_partial_copies

log = structlog.get_logger()

FIRST_EXPIRY_SECONDS = 30  # soon, because after an upgrade it also weighs the lessons again
EXPIRY_SECONDS = 3600

_RETRY_SECONDS = 10
_STOP_SECONDS = 5
_SCRAPE_SECONDS = 5


def is_resident(config: Config) -> bool:
    return bool(config.imap or config.metrics.address)


def run_background(
    checked: CheckedConfig,
    scraped: Sequence[socket.socket],
    metrics: Metrics,
    meter: Meter,
    supervisor: socket.socket,
) -> None:
    """Returns when it is dismissed, or after one expiry unless it `is_resident`."""
    stop = when_dismissed(supervisor)
    for listening in scraped:
        in_background(_answer_scrapes, listening, metrics)

    def open_and_expire() -> None:
        with checked.open_filter() as filter:  # closing it lets another host, or `sync`, lead
            _expire(filter)

    def once() -> None:
        chore.attempt(meter)
        stop.set()

    if checked.config.imap:
        learn = partial(_learn, checked, meter, stop)
        chore = Chore("run the learner", learn, _RETRY_SECONDS, fault="learner")
    else:
        chore = _expiry(open_and_expire)
    if is_resident(checked.config):
        chores = Chores(meter, chore, Chore("release memory", release_free_memory, seconds=5), stop=stop)
        stop.wait()
        chores.stop(_STOP_SECONDS)
    else:
        in_background(once)
        stop.wait()


def _learn(checked: CheckedConfig, meter: Meter, stop: threading.Event) -> None:
    from milterd.junk.learner import run_learner  # IMAPClient is loaded only where it is used

    config = checked.config
    with checked.open_filter() as filter:
        beside = [checked.rules.chore(lambda: filter), _expiry(partial(_expire, filter))]
        if config.sweep.automatic:
            seconds = config.sweep.interval
            beside.append(Chore("sweep", partial(_sweep, filter, stop), seconds, seconds, fault="learner"))
        chores = Chores(meter, *beside)
        try:
            run_learner(config, filter, stop, meter)
        finally:
            chores.stop(_STOP_SECONDS)


def _expiry(work: Callable[[], None]) -> Chore:
    return Chore("expire old lessons", work, EXPIRY_SECONDS, first_after=FIRST_EXPIRY_SECONDS)


def _expire(filter: Filter) -> None:
    if path := filter.config.store.path:
        remove_partial_copies(path.parent)
    if filter.store.lead() and (expired := filter.expire()):
        log.info("expired old lessons", lessons=expired)


def _sweep(filter: Filter, stop: threading.Event) -> None:
    from milterd.admin.sweep import sweep_automatically

    if filter.store.lead():
        sweep_automatically(filter.config, filter, stop)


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
            in_background(answer, listening.accept()[0])
