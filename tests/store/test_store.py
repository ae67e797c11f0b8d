import sqlite3
import stat
from contextlib import closing
from dataclasses import replace

import pytest

from milterd.config.scoring import StoreSettings
from milterd.errors import StoreError
from milterd.filter import Filter, Label
from milterd.store import Store
from milterd.store.copy import copy_store
from milterd.store.database import ReplacedError
from tests.rigs.mail import message
from tests.rigs.ports import free_port


def test_the_store_is_private_and_holds_no_text(sqlite_config, tmp_path):
    with Filter.open(sqlite_config) as spam_filter:
        spam_filter.learn(message("confidential", "secretive"), Label.HAM)
        spam_filter.store.lead()
        files = list(tmp_path.iterdir())
        assert len(files) == 4
        assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    kept = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert not any(word in kept for word in (b"confid", b"secretive", b"sender@"))


@pytest.mark.parametrize("auto_vacuum", ["INCREMENTAL", "NONE"])  # format 1 had none
def test_the_file_shrinks_after_a_large_expiry(sqlite_config, auto_vacuum):
    path = sqlite_config.store.path
    long_mail = [
        (Label(n % 2), message(" ".join(f"w{n}x{i}" for i in range(3000)), f"{n}")) for n in range(100)
    ]
    with Filter.open(sqlite_config) as spam_filter:
        spam_filter.train(long_mail)
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA auto_vacuum").fetchone() == (2,)
        connection.executescript(f"PRAGMA auto_vacuum = {auto_vacuum}; VACUUM")
    before = path.stat().st_size
    with Filter.open(replace(sqlite_config, store=StoreSettings(path=path, max_lessons=10))) as spam_filter:
        assert spam_filter.expire() == 90
        assert not spam_filter.store.database.faults()
    assert path.stat().st_size < before / 4


def test_an_empty_file_that_becomes_the_store_becomes_private(sqlite_config):
    sqlite_config.store.path.touch(0o644)
    Store.open(sqlite_config.store).close()
    assert stat.S_IMODE(sqlite_config.store.path.stat().st_mode) == 0o600


def test_a_reader_notices_that_its_file_was_replaced(sqlite_config, tmp_path):
    with Filter.open(sqlite_config) as old:
        for file in tmp_path.iterdir():
            file.unlink()
        with Filter.open(sqlite_config) as new:
            new.learn(message(), Label.HAM)
            with pytest.raises(ReplacedError):
                old.refresh()
            old.close()
            with Store.open(sqlite_config.store) as store:
                assert len(store.ledger.all_live()) == 1


def test_a_reader_notices_that_another_store_was_copied_into_its_own(either_config):
    with Filter.open(either_config) as reader, Filter.scratch(either_config) as source:
        with Store.open(either_config.store) as target:
            copy_store(source.store, target)
        with pytest.raises(ReplacedError):  # or it would go on signing stamps with the old key
            reader.refresh()


def test_reading_does_not_create_a_store(sqlite_config, tmp_path):
    with Filter.open(sqlite_config, create=False) as spam_filter:
        assert spam_filter.score(message()).probability == 0.5
    assert not list(tmp_path.iterdir())


def test_a_store_from_a_newer_release_is_refused_untouched(sqlite_config):
    with Store.open(sqlite_config.store) as store:
        store.database.query("UPDATE meta SET value = '99' WHERE name = 'format'")
    before = sqlite_config.store.path.read_bytes()
    with pytest.raises(StoreError, match=r"counts\.db: a newer milterd wrote this store"):
        Store.open(sqlite_config.store)
    assert sqlite_config.store.path.read_bytes() == before


def test_another_programs_database_is_refused(sqlite_config):
    with closing(sqlite3.connect(sqlite_config.store.path)) as other:
        other.execute("CREATE TABLE theirs (a)")
    with pytest.raises(StoreError, match="belongs to another program"):
        Store.open(sqlite_config.store)


def test_a_file_that_is_no_database_is_named(sqlite_config):
    sqlite_config.store.path.write_text("not a database " * 100)
    with pytest.raises(StoreError, match=r"counts\.db: file is not a database"):
        Store.open(sqlite_config.store)


@pytest.mark.parametrize(
    "password",
    ["hunter2", "hunter2%zz", "a/hunter2", "hunter2/a", "a@hunter2", "1/a?hunter2", "hunter2/?user=a"],
)
def test_no_error_shows_the_database_password(password):
    with pytest.raises(StoreError) as raised:
        Store.open(StoreSettings(url=f"postgresql://me:{password}@127.0.0.1:{free_port()}/mail"))
    assert "hunter2" not in str(raised.value)


def test_no_error_quotes_a_row(either_config):
    with Store.open(either_config.store) as store:
        store.database.query("INSERT INTO meta VALUES ('hunter2', '')")
        unreadable = "name AS integer" if either_config.store.url else "name || x'ff' AS text"
        for sql in (
            "INSERT INTO meta VALUES ('hunter2', '')",
            f"SELECT CAST({unreadable}) FROM meta WHERE value = ''",
        ):
            with pytest.raises(StoreError) as raised:
                store.database.query(sql)
            assert "hunter2" not in str(raised.value)


def test_reading_leaves_an_empty_file_empty(sqlite_config, tmp_path):
    sqlite_config.store.path.touch()
    Store.open(sqlite_config.store, create=False).close()
    assert [file.stat().st_size for file in tmp_path.iterdir()] == [0]
