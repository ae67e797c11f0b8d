"""Find delivered, unread mail that would be flagged now, and move it to Junk. A sweep teaches nothing."""

import dataclasses
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog

from milterd.config import Config
from milterd.config.durations import HOUR
from milterd.errors import MilterdError
from milterd.filter import Filter, Verdict
from milterd.junk.mover import ImapServer, MailServer
from milterd.store.history import Action, Copy, Search

log = structlog.get_logger()

_MOST_OF_A_MAILBOX = 5_000


class Catch(NamedTuple):
    copy: Copy
    probability: float  # now, and not at delivery


@dataclass
class MailboxReport:
    mailbox: str
    catches: list[Catch] = field(default_factory=list)
    error: str | None = None


def sweep(
    filter: Filter,
    server: MailServer,
    search: Search,
    *,
    move: bool,
    only: Collection[str] | None = None,
    stop: threading.Event | None = None,
) -> Iterator[MailboxReport]:
    """Among what `search` finds, or `only` those of these names. One mailbox's fault stops no other."""
    config, history, stopping = filter.config, filter.store.history, stop or threading.Event()
    filter.refresh()
    since = max(search.since, time.time() - config.sweep.hours * HOUR)
    preferences = filter.store.preferences.everyone()

    def candidates(name: str) -> list[Copy]:
        if name in preferences and not preferences[name].files_spam:
            return []
        narrowed = dataclasses.replace(search, mailbox=name, outcome="passed", since=since)
        # What was swept once, and is in the inbox again, was put back by its user.
        untouched = [copy for copy in history.search(narrowed, _MOST_OF_A_MAILBOX) if not copy.action]
        return [copy for copy in untouched if only is None or copy.name in only]

    def look_through(copies: list[Copy], report: MailboxReport) -> None:
        with server.open(report.mailbox) as mailbox:
            for copy in copies:
                if stopping.is_set():
                    return
                found = mailbox.find_unread(copy)
                if not found or not (verdict := _flagged_now(filter, copy, found.raw)):
                    continue
                if move:
                    mailbox.move_to_junk(found, swept=True)
                    history.note_action(copy.mailbox, copy.message, Action.SWEPT)
                report.catches.append(Catch(copy, verdict.probability))

    def visit(name: str) -> MailboxReport:
        report = MailboxReport(name)
        try:
            if not stopping.is_set() and (copies := candidates(name)):
                look_through(copies, report)
        except MilterdError as error:
            report.error = str(error)
        return report

    with ThreadPoolExecutor(config.imap.connections if config.imap else 1) as pool:
        yield from pool.map(visit, [search.mailbox] if search.mailbox else server.mailboxes())


def _flagged_now(filter: Filter, copy: Copy, raw: bytes) -> Verdict | None:
    reading = filter.read(raw)
    # If a later filter changed the message, the proof of who sent it was lost with the stamp.
    if copy.details.decided_by != "classifier" and not filter.stamp(reading):
        return None
    verdict = filter.score(reading, copy.mailbox)
    return verdict if verdict.flagged else None


def sweep_automatically(config: Config, filter: Filter, stop: threading.Event) -> None:
    for report in sweep(filter, ImapServer(config), Search(), move=True, stop=stop):
        if report.catches:
            log.info("swept to Junk", user=report.mailbox, messages=len(report.catches))
        if report.error:
            log.warning("mailbox not swept", user=report.mailbox, cause=report.error)
