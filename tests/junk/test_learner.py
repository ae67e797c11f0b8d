"""Polling, faults, and two learners at once."""

import dataclasses
import itertools
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from milterd.filter import Filter
from milterd.junk import mailbox_sync, session_pool, teaching
from milterd.junk.accounts import Accounts
from milterd.junk.connection import LoginError
from milterd.junk.diagnostics import stuck_mailboxes
from milterd.junk.imap import UNREADABLE, ImapSession
from milterd.junk.imap_state import MailboxState
from milterd.junk.learner import run_learner, sync_once
from milterd.junk.schedule import Report, Schedule
from milterd.junk.session_pool import SessionPool
from milterd.store.database import ReplacedError
from tests.rigs.learning import HAM_CORRECTION, SPAM_CORRECTION
from tests.rigs.ports import wait_for


@contextmanager
def learner(site):
    with site.polling():
        yield
    assert site.filter.store.lead(), "a learner that stops lets another lead"


def test_a_running_learner_picks_up_moves_and_new_users(make_site, tmp_path):
    (tmp_path / "users").write_text("")
    site = make_site(imap='interval = 0.1\nusers_file = "users"')
    site.deliver()
    with learner(site):
        wait_for(lambda: site.status().last_read)
        site.append("Junk", raw := site.writer.write())
        assert wait_for(lambda: site.lesson(raw)) == SPAM_CORRECTION
        (tmp_path / "users").write_text(newcomer := site.dovecot.add_user())
        assert wait_for(lambda: site.status(newcomer).last_read)


def test_only_the_leader_polls_and_sync_needs_no_lead(make_site, monkeypatch):
    site = make_site(imap="interval = 0.1")
    site.deliver()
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
    download = ImapSession.download_all

    def overtaken(*arguments):
        monkeypatch.setattr(ImapSession, "download_all", download)
        found = download(*arguments)
        site.move("Junk", "INBOX")
        site.sync()
        return found

    monkeypatch.setattr(ImapSession, "download_all", overtaken)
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
    if event == "return" and frame.f_code.co_name in ("put", "learn", "download_all", "_look"):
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
    assert teaching.ALREADY_LEARNED not in site.status().skipped


@pytest.mark.parametrize("call", ["listing", "uids"])
def test_a_dropped_connection_is_named_and_loses_nothing(site, monkeypatch, call):
    site.append("Junk", raw := site.writer.write())
    original = getattr(ImapSession, call)

    def dropping(session, *arguments):
        session.client.socket().shutdown(socket.SHUT_RDWR)
        return original(session, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ImapSession, call, dropping)
        assert "connection was lost" in site.reports()[0].error
    assert "connection was lost" in site.status().error
    assert site.sync() == 1
    assert (site.lesson(raw), site.status().error) == (SPAM_CORRECTION, None)


def test_a_connection_that_drops_once_in_a_download_loses_nothing(site, monkeypatch):
    site.append("Junk", raw := site.writer.write())
    download = ImapSession.download_all

    def dropping(session, *arguments):
        session.client.socket().shutdown(socket.SHUT_RDWR)
        return download(session, *arguments)

    monkeypatch.setattr(ImapSession, "download_all", dropping)
    assert site.sync() == 1
    assert site.lesson(raw) == SPAM_CORRECTION


def test_a_message_that_the_server_cannot_read_is_skipped(site):
    site.append("Junk", *(mail := [site.writer.write() for _ in range(3)]))
    for file in (site.dovecot.home(site.user) / "Maildir" / ".Junk").glob("*/*"):
        if file.read_bytes().replace(b"\r", b"") == mail[1].replace(b"\r", b""):
            file.chmod(0)
    site.sync()
    assert [site.lesson(raw) for raw in mail] == [SPAM_CORRECTION, None, SPAM_CORRECTION]
    assert site.status().skipped[UNREADABLE].count == 1


def test_a_message_that_the_reader_fails_on_is_skipped(site, monkeypatch):
    site.append("Junk", b"Subject: private\r\n\r\n", site.writer.write())
    read = site.filter.read
    monkeypatch.setattr(site.filter, "read", lambda raw: int(raw) if b"private" in raw else read(raw))
    assert site.sync() == 1
    assert teaching.NOT_UNDERSTOOD in site.status().skipped


def test_doctor_is_told_of_a_mailbox_that_fails_or_is_no_longer_read(site, monkeypatch):
    def stuck():
        return [cause for _, cause in stuck_mailboxes(site.config, site.filter.store, site.users)]

    assert stuck() == []
    later = time.time() + 5.5 * 3_600
    monkeypatch.setattr(time, "time", lambda: later)
    assert stuck() == ["the learner has not read it for 5 hours"]
    monkeypatch.setattr(ImapSession, "listing", lambda session: int("private"))
    site.reports()
    [cause] = stuck()
    assert "ValueError" in cause
    assert "private" not in cause


def logins(site):
    return sum(
        "method=PLAIN" in line and f"<{site.user}>" in line for line in site.dovecot.log().splitlines()
    )


def looks_pass(site, count):
    for _ in range(count):
        last = site.status().last_read
        wait_for(lambda last=last: site.status().last_read != last)


def test_polling_keeps_its_session_and_sees_moves_through_it(make_site, monkeypatch):
    monkeypatch.setattr(session_pool, "_SESSION_LASTS", 10_000)
    site = make_site(imap="interval = 0.1")
    with site.client() as client, learner(site):
        raw = site.deliver()
        looks_pass(site, 3)
        for source, target, lesson in (("INBOX", "Junk", SPAM_CORRECTION), ("Junk", "INBOX", HAM_CORRECTION)):
            client.select_folder(source)
            client.move(client.search(), target)
            wait_for(lambda lesson=lesson: site.lesson(raw) == lesson)
    assert logins(site) == 2  # the user's, and the learner's


def test_a_session_that_the_server_closed_is_replaced(site):
    accounts, pool = Accounts(site.config.imap), SessionPool(site.config.imap)
    pool.give_back(site.user, session := pool.take(accounts, site.user), 0)
    session.client.socket().shutdown(socket.SHUT_RDWR)
    assert pool.take(accounts, site.user).listing()


def test_the_sessions_that_stay_open_are_those_of_active_users(make_site):
    site = make_site(users=3, imap="open_sessions = 1")
    accounts, pool = Accounts(site.config.imap), SessionPool(site.config.imap)
    sessions = [pool.take(accounts, user) for user in site.users]
    assert list(map(pool.give_back, site.users, sessions, (1, 2, 2))) == [True, True, False]
    assert [pool.take(accounts, user) in sessions for user in site.users] == [False, True, False]


def test_a_user_who_is_away_and_has_no_session_is_looked_at_seldom():
    schedule = Schedule(60)
    schedule.take(["away", "active"], 0)
    schedule.give_back(Report("away", quiet=True), 1)
    schedule.give_back(Report("active"), 1)
    assert schedule.take(["away", "active"], 899) == ["active"]
    assert schedule.take(["away", "active"], 900) == ["away"]


def test_reading_a_message_makes_a_user_active_and_a_delivery_does_not(site):
    def last_active():
        site.sync()
        return MailboxState.decode(
            site.filter.store.imap_state.get(site.user, f"imap/{site.user}/place")
        ).last_active

    site.deliver()
    assert not last_active()
    with site.client() as client:
        client.add_flags([1], [rb"\Seen"])
    assert last_active()


def test_a_wrong_master_password_is_not_tried_for_every_mailbox(make_site, tmp_path):
    site = make_site(users=6)
    (tmp_path / "imap.secret").write_text("wrong")
    accounts, pool, tried = Accounts(site.config.imap), SessionPool(site.config.imap), []
    for user in site.users:
        with pytest.raises(LoginError) as raised:
            pool.take(accounts, user)
        tried.append(str(raised.value) != session_pool.NOT_TRIED)
    assert tried == [True] * 3 + [False] * 3


def test_polling_creates_no_folder_for_an_unused_account_and_misses_nothing_later(make_site):
    site = make_site(imap="interval = 0.1")
    with learner(site):
        looks_pass(site, 2)
        assert list((site.dovecot.home(site.user) / "Maildir").glob(".*")) == []
        raw = site.deliver(flagged=True)
        site.move("Junk", "INBOX")
        assert wait_for(lambda: site.lesson(raw)) == HAM_CORRECTION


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
