"""Copy a store, whole and as of one moment, while others go on writing to it; back one up, and restore it."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from milterd.config.scoring import StoreSettings
from milterd.errors import StoreError
from milterd.store import Store
from milterd.store.audit import damage
from milterd.store.database import Database, Row
from milterd.store.schema import TABLES

_ROWS_AT_ONCE = {"counts": 8}
_SIDE_FILES = ("-wal", "-shm")
# Every connection holds a shared lock on this byte of the -shm file (SQLite's "WAL-mode File Format").
_CONNECTED_BYTE = 128


def open_existing(settings: StoreSettings) -> Store:
    """`Store.open` makes a store where there is none, and a copy of that would pass for a backup."""
    if settings.path and not (settings.path.exists() and settings.path.stat().st_size):
        raise StoreError(f"{settings.path}: there is no store here")
    return Store.open(settings)


def copy_store(source: Store, target: Store) -> None:
    """`target` must be unused, so that nothing is overwritten."""
    with source.database.transaction(write=False), target.database.transaction():
        if target.ledger.position().seq or target.places.users():
            raise StoreError(f"{target.database.name}: it already holds lessons; copy into an empty store")
        for name, table in TABLES.items():
            target.database.query(f"DELETE FROM {name}")
            columns, marks = ", ".join(table.columns), ", ".join("?" * len(table.columns))
            for rows in _pages(source.database, name):
                target.database.execute_many(f"INSERT INTO {name} ({columns}) VALUES ({marks})", rows)


def back_up(source: Store, path: Path) -> None:
    """Write a SQLite store at `path`. It appears, or replaces an older backup, only once it is whole."""
    path = Path(os.path.realpath(path))
    if not path.parent.is_dir():
        raise StoreError(f"{path.parent}: no such folder")
    if path.exists():
        if os.path.exists(source.database.name) and path.samefile(source.database.name):
            raise StoreError(f"{path}: this is the live store")
        _require_unused(path)
        try:
            Store.open(StoreSettings(path=path)).close()
        except StoreError as error:
            raise StoreError(f"{error}; only an older backup is replaced") from None
    with _copy_beside(source, path) as whole:
        whole.replace(path)


def restore(backup: Path, settings: StoreSettings) -> Path | None:
    """Make `backup` the live store. Returns where the store that it replaces is kept, if there was one."""
    path = settings.path and Path(os.path.realpath(settings.path))
    if path:
        if path.exists() and backup.exists() and path.samefile(backup):
            raise StoreError(f"{backup}: this is the live store")
        _require_unused(path)
    with open_existing(StoreSettings(path=backup)) as source:
        if lost := damage(source):
            raise StoreError(f"{backup}: this backup is damaged: {lost}")
        if not path:
            with Store.open(settings) as target:
                copy_store(source, target)
            return None
        with _copy_beside(source, path) as whole:
            _require_unused(path)  # again: a large copy takes a while
            aside = _set_aside(path)
            whole.replace(path)
    return aside


def _pages(database: Database, name: str) -> Iterator[list[Row]]:
    table = TABLES[name]
    columns, key, marks = ", ".join(table.columns), ", ".join(table.key), ", ".join("?" * len(table.key))
    key_at = [list(table.columns).index(column) for column in table.key]
    where, last, most = "", list[object](), _ROWS_AT_ONCE.get(name, 2000)
    while rows := database.query(f"SELECT {columns} FROM {name} {where} ORDER BY {key} LIMIT {most}", last):
        yield rows
        where, last = f"WHERE ({key}) > ({marks})", [rows[-1][at] for at in key_at]


@contextmanager
def _copy_beside(source: Store, path: Path) -> Iterator[Path]:
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with Store.open(StoreSettings(path=partial)) as target:
            target.database.query("PRAGMA journal_mode = OFF")
            copy_store(source, target)
            target.database.query("PRAGMA journal_mode = WAL")
            if lost := damage(target):
                raise StoreError(f"{source.database.name}: {lost}")
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def _require_unused(path: Path) -> None:
    """A process that has the old file open would go on writing to it, and to the new one's log."""
    try:
        with open(f"{path}-shm", "r+b") as shared:
            fcntl.lockf(shared, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _CONNECTED_BYTE)
    except FileNotFoundError:
        return
    except BlockingIOError:
        raise StoreError(f"{path}: this store is in use; stop milterd first") from None


def _set_aside(path: Path) -> Path | None:
    """The side files go too, even without their store: SQLite would apply an old log to the new file."""
    existed = path.exists()
    aside = path.with_name(f"{path.name}.replaced-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    for suffix in (*_SIDE_FILES, ""):
        if os.path.exists(f"{path}{suffix}"):
            os.rename(f"{path}{suffix}", f"{aside}{suffix}")
    return aside if existed else None
