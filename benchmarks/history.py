"""What the history costs: CPU for each copy, and searches and pages over a million rows.

python -m benchmarks.history CORPUS [--rows 1000000] [--url postgresql://…]

The rows are CORPUS's messages, with their real senders, subjects and reasons, spread over 200 users and a
fortnight. Each time is the middle one of five. A page is timed from its request to its last byte of HTML.
"""

import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import click

from milterd.admin.health import RecentFindings
from milterd.config import Config
from milterd.config.dkim import DkimSettings
from milterd.config.history import HistorySettings
from milterd.config.scoring import StoreSettings
from milterd.filter import Filter, Label
from milterd.filter.recorder import Note, Recorder
from milterd.message.sources import read_index
from milterd.metrics import Metrics
from milterd.store.history import Action, Copy, Search
from milterd.store.tallies import day_of
from milterd.web import WebSite
from milterd.web.app import make_app
from milterd.web.sessions import WebSession

USERS = [f"user{number}@example.org" for number in range(200)]
_FORTNIGHT = 14 * 86_400 * 10**9
_ABSENT = "the absent sender"  # common letters and no match: every row is read, slowly


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(path_type=Path))
@click.option("--rows", default=1_000_000, show_default=True)
@click.option("--url", help="An empty PostgreSQL database, in place of SQLite.")
def main(corpus: Path, rows: int, url: str | None) -> None:
    mail = [(Label(is_spam), path.read_bytes()) for is_spam, path in read_index(corpus)]
    with tempfile.TemporaryDirectory() as folder:
        store = StoreSettings(url=url) if url else StoreSettings(path=Path(folder, "counts.db"))
        config = Config(store=store, dkim=DkimSettings(verify=False), history=HistorySettings(max_rows=rows))
        with Filter.open(config) as spam_filter:
            spam_filter.train(mail[::2])
            for label, raw in mail[:200]:
                spam_filter.learn(raw, label, USERS[0])
            notes = time_recording(spam_filter, [raw for _, raw in mail[1::2]])
            fill(spam_filter, notes, rows)
            time_searches(spam_filter)
            time_pages(spam_filter)


def time_recording(spam_filter: Filter, mail: list[bytes]) -> list[tuple[str, Note]]:
    recorder, notes, on_the_loop, saving = Recorder(spam_filter.config.history), [], 0.0, 0.0
    for number, raw in enumerate(mail, 1):
        user, reading = USERS[number % len(USERS)], spam_filter.read(raw)
        verdict = spam_filter.score(reading, user)
        headers = spam_filter.headers(reading, verdict)
        outcome, started = "flagged" if verdict.flagged else "passed", time.process_time()
        note = recorder.make_note(spam_filter, reading, verdict, headers)
        recorder.add(note, [user], outcome, f"{number:011X}")
        noted = time.process_time()
        if number % 500 == 0 or number == len(mail):  # half a second of a busy worker
            recorder.save(spam_filter.store)
        on_the_loop, saving = on_the_loop + noted - started, saving + time.process_time() - noted
        notes.append((outcome, note))
    each = 1000 / len(mail)
    print(f"CPU a copy: {on_the_loop * each:.3f} ms with its reasons, then {saving * each:.3f} ms to save it")
    return notes


def fill(spam_filter: Filter, notes: list[tuple[str, Note]], rows: int) -> None:
    store, chance, start = spam_filter.store, random.Random(0), time.time_ns() - _FORTNIGHT
    before, tallies = store.database.size(), Counter()
    for first in range(0, rows, 10_000):
        copies = []
        for number in range(first, min(first + 10_000, rows)):
            outcome, (_, details) = chance.choice(notes)
            details = details._replace(queue_id=f"{number:011X}")
            moment = start + number * _FORTNIGHT // rows
            copies.append(Copy(moment, chance.choice(USERS), outcome, chance.randbytes(16), details))
        store.history.add(copies)
        tallies.update((day_of(copy.time), copy.mailbox, copy.outcome) for copy in copies)
        with store.database.transaction():
            for copy in copies[::2]:
                store.history.note_action(copy.mailbox, copy.message, Action.READ)
    store.tallies.add(tallies)
    store.database.query("ANALYZE" if spam_filter.config.store.url else "SELECT 1")  # as autovacuum would
    print(f"{rows:,} rows: {(store.database.size() - before) / rows:.0f} bytes each")


def time_searches(spam_filter: Filter) -> None:
    for name, search in {
        "newest": Search(),
        "one user": Search(USERS[0]),
        "one user, no match": Search(USERS[0], text=_ABSENT),
        "one user, rescued": Search(USERS[0], action=Action.RESCUED),
        "everyone, a common word": Search(text="patch"),
        "everyone, no match in From": Search(sender=_ABSENT),
        "everyone, no match in the subject": Search(subject=_ABSENT),
        "everyone, no match anywhere": Search(text=_ABSENT),
    }.items():
        report(f"search: {name}", partial(spam_filter.store.history.search, search, 50))


def time_pages(spam_filter: Filter) -> None:
    server = mock.Mock(mailboxes=lambda: USERS, full_name=str)
    site = WebSite(spam_filter, lambda: server, RecentFindings(list), Metrics().meter())
    client = make_app(site).test_client()
    client.set_cookie("milterd-session", site.sessions.start(WebSession(USERS[0], USERS[0], True)))
    [copy] = spam_filter.store.history.search(Search(USERS[0]), 1)

    def load(path: str) -> None:
        assert client.get(path).status_code == 200, path

    own = ("/mail", f"/mail?q={_ABSENT}", f"/mail/{copy.name}", "/filter")
    pages = ("", "/history", f"/history?q={_ABSENT}", "/users", "/lists", "/sweep", "/rules", "/check")
    for path in (*own, *(f"/admin{page}" for page in pages)):
        report(f"page: {path}", partial(load, path))


def report(name: str, work: Callable[[], object]) -> None:
    elapsed, cpu = [], []
    for _ in range(5):
        started, used = time.perf_counter(), time.process_time()
        work()
        elapsed.append(time.perf_counter() - started)
        cpu.append(time.process_time() - used)
    print(f"{name:<45}{statistics.median(elapsed):7.3f} s, {statistics.median(cpu):.3f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
