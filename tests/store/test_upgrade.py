"""Migrations, from a store that 0.1.0 wrote."""

import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from milterd.config.scoring import StoreSettings
from milterd.errors import NewerStoreError, StoreError
from milterd.store import Store
from milterd.store.connect import connect
from milterd.store.rows import copy_rows
from milterd.store.upgrade import all_steps, steps_applied, tables_after
from tests.rigs.command import milterd
from tests.rigs.format1 import ALICE, LEAKED, OldSite

FIRST = all_steps()[:1]


@pytest.fixture
def old(tmp_path):
    (tmp_path / "milterd.toml").write_text("[dkim]\nverify = false\n")
    return OldSite(tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def outdated(request, old):
    """The settings of a format-1 store, in each database in turn."""
    if request.param == "sqlite":
        return old.store
    settings = StoreSettings(url=request.getfixturevalue("postgres_server").new_database())
    with closing(connect(old.store)) as source, closing(connect(settings)) as target:
        copy_rows(source, target)
    return settings


def taught(settings):
    with closing(connect(settings)) as database:
        return (
            database.query("SELECT mailbox, message, label, origin, time, sign FROM ledger ORDER BY seq"),
            database.query("SELECT count(*) FROM features"),
            database.query("SELECT DISTINCT mailbox FROM places ORDER BY 1"),
            database.query("SELECT day, mailbox, kind, number FROM tallies ORDER BY 1, 2, 3"),
        )


def steps_of(settings):
    with closing(connect(settings)) as database:
        return steps_applied(database)


def on_disk(folder, name="counts.db"):
    return b"".join(file.read_bytes() for file in folder.glob(f"{name}*"))


def open_and_kill(settings, at):
    """In a process that is killed just before the first statement that starts with `at`."""
    program = f"""
import os
from pathlib import PosixPath
from milterd.store.store import Store, StoreSettings, connect
kind = type(connect({settings!r}))
query = kind.query
kind.query = lambda self, sql, *rest: os.kill(os.getpid(), 9) if sql.startswith({at!r}) else query(self, sql, *rest)
Store.open({settings!r})
"""  # noqa: E501
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9


def test_everything_survives_the_upgrade(outdated):
    before = taught(outdated)
    assert steps_of(outdated) == FIRST
    Store.open(outdated).close()
    assert (steps_of(outdated), taught(outdated)) == (all_steps(), before)
    assert all(before)


def test_an_upgraded_store_has_the_columns_of_a_new_one(old):
    with Store.open(old.store) as upgraded, Store.open(StoreSettings()) as new:
        for name in tables_after(all_steps()):
            columns = f"SELECT name, type, pk FROM pragma_table_info('{name}')"
            assert upgraded.database.query(columns) == new.database.query(columns)


def test_a_kill_leaves_the_old_store_and_the_next_start_upgrades_it(outdated):
    before = taught(outdated)
    open_and_kill(outdated, "COMMIT")
    assert (steps_of(outdated), taught(outdated)) == (FIRST, before)
    Store.open(outdated).close()
    assert (steps_of(outdated), taught(outdated)) == (all_steps(), before)


def open_at_once(settings):
    together = threading.Barrier(6)

    def secret(_):
        together.wait()
        with Store.open(settings) as store:
            return store.secret

    with ThreadPoolExecutor(together.parties) as pool:
        return set(pool.map(secret, range(together.parties)))


def test_several_can_upgrade_at_once(outdated):
    before = taught(outdated)
    assert len(open_at_once(outdated)) == 1
    assert (steps_of(outdated), taught(outdated)) == (all_steps(), before)


def test_several_can_create_at_once(either_config):
    assert len(open_at_once(either_config.store)) == 1


def test_the_older_release_can_neither_open_the_store_nor_go_on_writing(outdated):
    with closing(connect(outdated)) as running:
        # What 0.1.0 asks when it opens a store, and then in every transaction.
        meta = dict(running.query("SELECT name, value FROM meta"))
        still_mine = "SELECT 1 FROM meta WHERE name = 'secret' AND value = ?", [meta["secret"]]
        assert (meta["format"], bool(running.query(*still_mine))) == ("1", True)
        with Store.open(outdated) as store:
            assert store.secret.hex() == meta["secret"]
        assert running.value("SELECT value FROM meta WHERE name = 'format'") == "2"
        assert not running.query(*still_mine)


def test_a_step_from_a_later_release_is_refused(either_config):
    with Store.open(either_config.store) as store:
        store.database.query("INSERT INTO meta VALUES ('step m999_unknown', 'done')")
    with pytest.raises(NewerStoreError):
        Store.open(either_config.store)


def test_reading_an_older_store_leaves_it_as_it_is(outdated):
    with Store.open(outdated, create=False) as store:
        assert len(store.ledger.all_live()) > 350
        with pytest.raises(StoreError):
            store.erase(ALICE)
    assert steps_of(outdated) == FIRST


def test_commands_that_only_read_do_not_upgrade(old, tmp_path):
    (tmp_path / "spam.eml").write_bytes(old.scores[1][0])
    before = on_disk(tmp_path)
    for command in (["stats"], ["score", "spam.eml"], ["explain", "spam.eml"], ["doctor"]):
        assert milterd(tmp_path, *command).stdout
    assert on_disk(tmp_path) == before


def test_quoted_mail_leaves_the_file_even_if_the_upgrade_is_killed(old, tmp_path):
    with closing(sqlite3.connect(old.store.path)) as older:  # an error of long ago, in free pages
        older.executescript(
            f"PRAGMA secure_delete = OFF; CREATE TABLE gone AS SELECT '{LEAKED.decode() * 20_000}'; DROP TABLE gone"  # noqa: E501
        )
    open_and_kill(old.store, "VACUUM")
    assert LEAKED in on_disk(tmp_path)
    with Store.open(old.store):
        assert LEAKED not in on_disk(tmp_path)


def test_a_backup_of_an_older_store_is_a_way_back_without_the_quoted_mail(old, tmp_path):
    assert LEAKED in on_disk(tmp_path, "backup.db")
    milterd(tmp_path, "backup", "backup.db")
    saved = StoreSettings(path=old.backup)
    assert (steps_of(old.store), steps_of(saved), taught(saved)) == (FIRST, FIRST, taught(old.store))
    assert LEAKED not in on_disk(tmp_path, "backup.db")


def test_an_older_backup_is_restored_and_stays_as_it_is(old, tmp_path):
    before, backup = taught(old.store), old.backup.read_bytes()
    old.store.path.unlink()
    milterd(tmp_path, "store", "restore", "backup.db")
    assert (steps_of(old.store), taught(old.store), old.backup.read_bytes()) == (all_steps(), before, backup)
    assert LEAKED not in on_disk(tmp_path)


def test_erasing_a_user_reaches_every_table_that_names_users(outdated):
    with Store.open(outdated) as store:
        with store.database.transaction():
            store.erase(ALICE)
        assert len(store.imap_state.users()) == 2
        assert store.tallies.since("")
        assert not store.tallies.since("", ALICE)


def test_a_database_in_sql_ascii_works(postgres_server):
    settings = StoreSettings(url=postgres_server.new_database("SQL_ASCII"))
    with Store.open(settings) as store:
        store.imap_state.put("zoë@example.org", "mark", b"1")
    with Store.open(settings) as store:
        assert store.imap_state.users() == ["zoë@example.org"]
