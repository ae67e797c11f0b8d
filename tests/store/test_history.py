import time

import pytest

from milterd.config.history import HistorySettings
from milterd.config.scoring import StoreSettings
from milterd.errors import StoreError
from milterd.filter import Filter
from milterd.filter.recorder import Note, Recorder
from milterd.store import Store
from milterd.store.copy import back_up
from milterd.store.history import Action, Copy, Details, Search
from tests.rigs.mail import message

ALICE, BOB = "alice@example.org", "bob@example.org"
DAY = 86_400 * 10**9


@pytest.fixture
def store(either_config):
    with Store.open(either_config.store) as store:
        yield store


def delivered(subject, mailbox=ALICE, days_ago=0, outcome="passed", **details):
    number = time.time_ns() - days_ago * DAY
    return Copy(
        number, mailbox, outcome, subject.encode(errors="replace"), Details(subject=subject, **details)
    )


def subjects(store, **search):
    return [copy.details.subject for copy in store.history.search(Search(**search), 99)]


def test_a_search_finds_text_in_the_right_field_in_any_case(store):
    store.history.add(
        [
            delivered("100% Ärger", days_ago=3, sender="ann@shop.example", queue_id="4Xq1"),
            delivered("From the shop", BOB, 2, "flagged", sender_name="Иван"),
            delivered("a_b\\ 100 \0\udcff", days_ago=1),
        ]
    )
    assert subjects(store, text="SHOP") == ["From the shop", "100% Ärger"]
    for search in ({"sender": "shop"}, {"subject": "äRGER"}, {"text": "0%"}, {"text": "4xq1"}):
        assert subjects(store, **search) == ["100% Ärger"]
    for search in ({"subject": "shop"}, {"sender": "иван"}, {"mailbox": BOB}, {"outcome": "flagged"}):
        assert subjects(store, **search) == ["From the shop"]
    for search in ({"text": "_"}, {"text": "\\"}, {"text": "\0"}, {"since": time.time() - 1.5 * 86_400}):
        assert subjects(store, **search) == ["a_b\\ 100 \0\udcff"]
    assert subjects(store, text="' OR 1=1 --") == subjects(store, subject="4xq1") == []


def test_a_move_outranks_reading_and_belongs_to_one_users_earlier_copies(store):
    store.history.add([delivered("x", days_ago=1), delivered("x", BOB, 1)])
    for action in (Action.READ, Action.JUNKED, Action.RESCUED, Action.DELETED):
        store.history.note_action(ALICE, b"x", action)
    store.history.add([delivered("x", days_ago=-1)])
    assert [copy.action for copy in store.history.search(Search(), 9)] == [None, None, Action.RESCUED]
    assert subjects(store, mailbox=ALICE, action=Action.RESCUED) == ["x"]


def test_rows_go_by_age_by_number_and_when_it_is_turned_off(store):
    store.history.add([delivered(str(days), days_ago=days) for days in range(20)])
    for settings, left in [
        (HistorySettings(), 14),
        (HistorySettings(max_rows=10), 10),
        (HistorySettings(enabled=False), 0),
    ]:
        store.history.expire(settings)
        assert subjects(store) == [str(days) for days in range(left)]
        assert store.database.value("SELECT count(*) FROM history_details") == left


def test_a_backup_holds_the_settings_but_no_history(store, tmp_path):
    store.history.add([delivered("confidential")])
    store.preferences.put_entry(ALICE, "shop.example", "deny")
    back_up(store.database, tmp_path / "backup.db")
    assert b"confidential" not in (tmp_path / "backup.db").read_bytes()
    with Store.open(StoreSettings(path=tmp_path / "backup.db")) as backup:
        assert backup.preferences.of(ALICE).deny == ("shop.example",)


def test_erasing_a_user_leaves_no_trace_of_their_mail_or_settings(sqlite_config, tmp_path):
    with Filter.open(sqlite_config) as spam_filter:
        store = spam_filter.store
        store.history.add([delivered("confidential"), delivered("other", BOB)])
        store.history.note_action(ALICE, b"confidential", Action.READ)
        store.preferences.put_entry(ALICE, "confidential.example", "deny")
        spam_filter.erase(ALICE)
        assert subjects(store) == ["other"]
        assert not any(b"confidential" in file.read_bytes() for file in tmp_path.iterdir())


def test_two_hosts_write_one_history_that_stays_within_its_bound(either_config, store):
    settings = HistorySettings(max_rows=100)
    with Store.open(either_config.store) as other:
        for number in range(60):
            for host in (store, other):
                recorder = Recorder(settings)
                recorder.add(
                    Note(b"x", Details(subject=str(number))), [f"{n}@x" for n in range(6)], "passed", ""
                )
                recorder.save(host)
    assert store.database.value("SELECT count(*) FROM history") == 100
    assert subjects(store)[:13] == ["59"] * 12 + ["58"]


def test_a_shared_copy_tells_nothing_of_another_recipients_lists(sqlite_config):
    with Filter.open(sqlite_config) as spam_filter:
        spam_filter.store.preferences.put_entry(ALICE, "example.net", "allow_unverified")
        spam_filter.refresh()
        verdict = spam_filter.score(reading := spam_filter.read(message()), ALICE)
        own, shared = (
            Recorder(HistorySettings()).make_note(spam_filter, reading, verdict, [], is_borrowed=is_borrowed)
            for is_borrowed in (False, True)
        )
    assert ("allow" in str(own.details), "allow" in str(shared.details)) == (True, False)


def test_rows_wait_while_the_store_fails(store):
    recorder = Recorder(HistorySettings())
    recorder.add(None, [ALICE], "unscored", "4Xq1")
    store.database.query("ALTER TABLE history_details RENAME TO away")
    with pytest.raises(StoreError):
        recorder.save(store)
    store.database.query("ALTER TABLE away RENAME TO history_details")
    recorder.add(None, [BOB], "unscored", "")
    while recorder.is_waiting:
        recorder.save(store)
    assert [copy.mailbox for copy in store.history.search(Search(), 9)] == [BOB, ALICE]
