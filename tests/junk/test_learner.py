"""Polling, faults, and two learners at once."""

import dataclasses
import itertools
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from milterd.filter import Filter
from milterd.junk import mailbox_sync
from milterd.junk.imap import Session
from milterd.junk.learner import Report, Schedule, run_learner, sync_once
from milterd.store.database import ReplacedError
from tests.rigs.learning import HAM_CORRECTION, SPAM_CORRECTION
from tests.rigs.ports import wait_for


@contextmanager
def learner(site):
    stop = threading.Event()
    with Filter.open(site.config) as filter:
        thread = threading.Thread(target=run_learner, args=(site.config, filter, stop))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        assert site.filter.store.lead(), "a learner that stops lets another lead"


def test_a_running_learner_picks_up_moves_and_new_users(make_site, tmp_path):
    (tmp_path / "users").write_text("")
    site = make_site(imap='interval = 0.1\nusers_file = "users"')
    with learner(site):
        wait_for(lambda: site.status().last_read)
        site.append("Junk", raw := site.writer.write())
        assert wait_for(lambda: site.lesson(raw)) == SPAM_CORRECTION
        (tmp_path / "users").write_text(newcomer := site.dovecot.add_user())
        assert wait_for(lambda: site.status(newcomer).last_read)


def test_only_the_leader_polls_and_sync_needs_no_lead(make_site, monkeypatch):
    site = make_site(imap="interval = 0.1")
    assert site.filter.store.lead()
    answers, lead = [], type(site.filter.store).lead
    monkeypatch.setattr(
        type(site.filter.store), "lead", lambda store: answers.append(lead(store)) or answers[-1]
    )
    with learner(site):
        wait_for(lambda: answers.count(False) >= 3)
        assert site.status().last_read is None
        site.filter.store.resign()
        wait_for(lambda: site.status().last_read)
        site.append("Junk", raw := site.writer.write())
        site.sync()
        assert site.lesson(raw) == SPAM_CORRECTION


def test_a_learner_whose_store_is_removed_ends_so_that_it_can_start_afresh(site):
    for file in site.folder.glob("counts.db*"):
        file.unlink()
    with pytest.raises(ReplacedError):
        run_learner(site.config, site.filter, threading.Event())


@pytest.fixture
def store_settings(either_config):
    return f'[store]\nurl = "{either_config.store.url}"' if either_config.store.url else ""


def test_learners_that_race_share_the_lessons_and_repeat_none(store_settings, make_site, monkeypatch):
    site = make_site(toml=store_settings)
    site.sync()
    monkeypatch.setattr(mailbox_sync, "_BATCH_MESSAGES", 5)
    mail = [site.writer.write() for _ in range(40)]
    site.append("Junk", *mail)

    def sync(_):
        with Filter.open(site.config) as filter:
            [report] = sync_once(site.config, filter)
            assert all(filter.lesson(filter.read(raw).identity, site.user) for raw in mail)
        return report.learned.total()

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(sync, range(3))) == 40
    assert site.status().skipped == {}


def test_a_slow_learner_cannot_undo_what_a_quicker_one_saw_later(site, monkeypatch):
    site.append("Junk", raw := site.writer.write())
    download = Session.download

    def overtaken(*arguments):
        monkeypatch.setattr(Session, "download", download)
        found = download(*arguments)
        site.move("Junk", "INBOX")
        site.sync()
        return found

    monkeypatch.setattr(Session, "download", overtaken)
    site.sync()
    assert site.lesson(raw) == HAM_CORRECTION


KILLED_SYNC = """
import os, sys
from pathlib import Path
from milterd.config import load_config
from milterd.filter import Filter
from milterd.junk import learner, mailbox_sync

mailbox_sync._BATCH_MESSAGES = 2
config, points = load_config(Path(sys.argv[1])), 0

def trace(frame, event, _):
    global left
    if event == "return" and frame.f_code.co_name in ("put", "learn", "download", "_report", "_look"):
        if (left := left - 1) < 0:
            os.kill(os.getpid(), 9)

while True:  # each child gets one step further than the last
    left = points
    if not os.fork():
        learner.threading.setprofile(trace)
        with Filter.open(config) as filter:
            os._exit(any(report.error for report in learner.sync_once(config, filter)))
    if (status := os.wait()[1]) != 9:
        print(points)
        sys.exit(status != 0)
    points += 1
"""


def test_killing_the_learner_at_any_point_loses_no_lesson_and_repeats_none(site):
    wanted = [site.deliver(flagged=True) for _ in range(3)]
    site.sync()
    site.move("Junk", "INBOX")
    site.append("Junk", *(spam := [site.writer.write() for _ in range(4)]))
    kills = subprocess.check_output([sys.executable, "-c", KILLED_SYNC, site.config.file])
    assert int(kills.split()[-1]) >= 8
    assert [site.lesson(raw) for raw in wanted + spam] == [HAM_CORRECTION] * 3 + [SPAM_CORRECTION] * 4
    assert len(site.status().lessons) == 7
    assert mailbox_sync.ALREADY_LEARNED not in site.status().skipped


@pytest.mark.parametrize("call", ["listing", "uids", "download"])
def test_a_dropped_connection_is_named_and_loses_nothing(site, monkeypatch, call):
    site.append("Junk", raw := site.writer.write())
    original = getattr(Session, call)

    def dropping(session, *arguments):
        session.client.socket().shutdown(socket.SHUT_RDWR)
        return original(session, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Session, call, dropping)
        assert "connection was lost" in site.reports()[0].error
    assert "connection was lost" in site.status().error
    assert site.sync() == 1
    assert (site.lesson(raw), site.status().error) == (SPAM_CORRECTION, None)


def test_a_broken_mailbox_holds_up_no_other(make_site):
    site = make_site(users=2, imap="connections = 1")
    site.sync()
    broken, healthy = site.users
    site.dovecot.deliver(healthy, raw := site.scored())
    site.move("INBOX", "Junk", healthy)
    (site.dovecot.home(broken) / "Maildir").chmod(0)
    assert [bool(report.error) for report in site.reports()] == [True, False]
    assert site.lesson(raw, healthy) == SPAM_CORRECTION
    (site.dovecot.home(broken) / "Maildir").chmod(0o700)


def test_a_silent_server_times_out(site):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        imap = dataclasses.replace(site.config.imap, port=silent.getsockname()[1], timeout=0.1)
        site.config = dataclasses.replace(site.config, imap=imap)
        assert "timed out" in site.reports()[0].error


def test_failures_back_off_up_to_a_limit_and_success_ends_that():
    schedule, attempts = Schedule(60), []
    for now in range(4000):
        if schedule.take(["a"], now):
            attempts.append(now)
            schedule.give_back(Report("a", error="no" if len(attempts) < 7 else None), now)
    waits = [later - earlier for earlier, later in itertools.pairwise(attempts[:9])]
    assert waits == [60, 120, 240, 480, 900, 900, 57, 57]


def test_a_mailbox_is_not_visited_twice_at_once_and_unfinished_work_goes_on_at_once():
    schedule = Schedule(60)
    assert schedule.take(["a"], 0) == ["a"]
    assert schedule.take(["a", "b"], 100) == ["b"]
    schedule.give_back(Report("b", finished=False), 101)
    assert schedule.take(["a", "b"], 101) == ["b"]
