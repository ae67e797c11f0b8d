"""`backup`, and the `store` commands that bring a backup back or move a store."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from milterd.config import load_config
from milterd.filter import Filter, Label, Origin
from milterd.store.copy import back_up
from tests.rigs.command import milterd
from tests.rigs.learning import Writer
from tests.rigs.ports import wait_for
from tests.rigs.postgres import Postgres

ALICE = "alice@example.org"


@pytest.fixture
def live(tmp_path):
    """A folder with a store that has a snapshot, a tail after it, a correction and a learner's place."""
    (tmp_path / "milterd.toml").touch()
    with opened(tmp_path) as spam_filter:
        spam_filter.train(Writer().lessons(160))
        spam_filter.learn(Writer(2).write("work"), Label.SPAM, ALICE, Origin.CORRECTION)
        spam_filter.store.imap_state.put(ALICE, "place", b"\0here")
    return tmp_path


def opened(folder):
    return Filter.open(load_config(folder / "milterd.toml"))


def beside(folder, name, store):
    (folder / name).mkdir()
    (folder / name / "milterd.toml").write_text(f"[store]\n{store}\n")
    return folder / name


def contents(folder):
    with opened(folder) as spam_filter:
        mail = [raw for _, raw in Writer(2).lessons(5)]
        scores = [spam_filter.score(raw, user).log_odds for raw in mail for user in (None, ALICE)]
        store = spam_filter.store
        return (
            scores,
            store.secret,
            store.imap_state.items(ALICE),
            store.tallies.since(""),
            store.ledger.all_live(),
        )


def test_a_backup_at_rest_is_private_and_scores_exactly_as_the_live_store(live):
    milterd(live, "backup", "saved.db", umask=0)
    assert sorted(path.name for path in live.iterdir()) == ["counts.db", "milterd.toml", "saved.db"]
    assert [path.stat().st_mode & 0o077 for path in live.glob("*.db")] == [0, 0]
    assert contents(beside(live, "other", 'path = "../saved.db"')) == contents(live)


def test_backups_taken_during_training_pass_doctor(live):
    with (live / "spam.mbox").open("wb") as spam, (live / "ham.mbox").open("wb") as ham:
        for label, raw in Writer(3).lessons(2500):
            (spam if label else ham).write(b"From a@example.org Mon Jan  6 09:00:00 2025\n" + raw + b"\n")
    command = [sys.executable, "-m", "milterd", "train", "--spam", "spam.mbox", "--ham", "ham.mbox"]
    with opened(live) as watcher, subprocess.Popen(command, cwd=live) as training:
        wait_for(lambda: watcher.store.ledger.position().seq > 321, "the first lessons to commit")
        back_up(watcher.store.database, live / "during.db")
        milterd(live, "backup", "later.db")
    assert training.returncode == 0
    lessons = []
    for name in ("during", "later"):
        folder = beside(live, name, f'path = "../{name}.db"')
        assert "ok      store" in milterd(folder, "doctor").stdout
        lessons.append(len(contents(folder)[-1]))
    assert 321 < lessons[0] < 5321
    assert lessons[0] <= lessons[1]


def test_a_backup_leaves_out_what_is_not_committed_and_does_not_wait_for_it(live):
    before = contents(live)
    with opened(live) as spam_filter, spam_filter.transaction():
        spam_filter.learn(Writer(4).write("pills"), Label.HAM)
        milterd(live, "backup", "saved.db")
    assert contents(beside(live, "other", 'path = "../saved.db"')) == before


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("counts.db", "this is the live store"),
        ("link.db", "this is the live store"),
        ("notes.txt", "only an older backup is replaced"),
        (".", "only an older backup is replaced"),
        ("gone/saved.db", "no such folder"),
    ],
)
def test_a_backup_replaces_nothing_but_a_backup(live, target, cause):
    (live / "link.db").symlink_to("counts.db")
    (live / "notes.txt").write_text("These are my notes.\n")
    before = {path: path.read_bytes() for path in live.iterdir()}
    assert cause in milterd(live, "backup", target, status=1).stderr
    assert {path: path.read_bytes() for path in live.iterdir()} == before


def test_what_a_killed_backup_left_goes_with_the_next_one(live):
    kill = "from milterd.store import copy; import os; copy.damage = lambda _: os.kill(os.getpid(), 9)"
    program = f"{kill}; from milterd.cli import main; main()"
    assert subprocess.run([sys.executable, "-c", program, "backup", "monday.db"], cwd=live).returncode == -9
    assert list(live.glob(".*.partial"))
    (older := live / ".sunday.db.0123abcd.partial").touch()
    os.utime(older, (0, 0))
    milterd(live, "backup", "tuesday.db")
    assert not list(live.glob(".*"))


def test_a_missing_or_damaged_store_never_replaces_a_good_backup(live):
    milterd(live, "backup", "saved.db")
    milterd(live, "backup", "saved.db")
    good = (live / "saved.db").read_bytes()
    with opened(live) as spam_filter:
        spam_filter.store.database.query("DELETE FROM features WHERE id = 7")
    assert "damaged" in milterd(live, "backup", "saved.db", status=1).stderr
    (live / "counts.db").unlink()
    assert "counts.db: there is no store here" in milterd(live, "backup", "saved.db", status=1).stderr
    assert ((live / "saved.db").read_bytes(), len(list(live.iterdir()))) == (good, 2)


def test_restore_replaces_a_ruined_store_keeps_it_and_suits_the_services_user(live):
    before = contents(live)
    milterd(live, "backup", "saved.db")
    (live / "counts.db").write_bytes(b"ruined" * 1000)
    (live / "counts.db-wal").write_bytes(b"stale")
    shutil.chown(live, "nobody")
    milterd(live, "store", "restore", "saved.db")
    assert ((live / "counts.db").owner(), (live / "counts.db").stat().st_mode & 0o077) == ("nobody", 0)
    assert sorted(path.read_bytes()[:6] for path in live.glob("*.replaced-*")) == [b"ruined", b"stale"]
    assert contents(live) == before


def test_restore_refuses_a_store_in_use_and_a_bad_backup(live):
    before = contents(live)
    milterd(live, "backup", "saved.db")
    with opened(live):
        assert "stop milterd first" in milterd(live, "store", "restore", "saved.db", status=1).stderr
    for size in (100_000, 0):
        os.truncate(live / "saved.db", size)
        assert "saved.db: " in milterd(live, "store", "restore", "saved.db", status=1).stderr
    assert (contents(live), list(live.glob("*.replaced-*"))) == (before, [])


def test_a_store_goes_to_postgresql_and_back_unchanged(live):
    with Postgres() as server:
        url = server.new_database()
        milterd(live, "store", "copy", url)
        shared = beside(live, "shared", f'url = "{url}"')
        assert contents(shared) == contents(live)
        assert "ok      store" in milterd(shared, "doctor").stdout
        assert json.loads(milterd(shared, "stats", "--json").stdout)["spam"] == 161
        assert "already holds lessons" in milterd(live, "store", "copy", url, status=1).stderr

        milterd(shared, "store", "copy", "../back.db")
        assert contents(beside(live, "back", 'path = "../back.db"')) == contents(live)
        milterd(shared, "backup", "../saved.db")
        restored = beside(live, "restored", f'url = "{server.new_database()}"')
        milterd(restored, "store", "restore", "../saved.db")
        assert contents(restored) == contents(live)
