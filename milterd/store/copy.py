"""Copy a store, whole and as of one moment, while others go on writing to it; back one up, and restore it."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from milterd.config.scoring import StoreSettings
from milterd.errors import NoStoreError, StoreError
from milterd.store.audit import damage
from milterd.store.connect import connect_existing, require_store
from milterd.store.database import Database
from milterd.store.migrations.m020_scrub_errors import scrub_errors
from milterd.store.rows import copy_rows
from milterd.store.sqlite import SqliteDatabase
from milterd.store.store import Store
from milterd.store.upgrade import all_steps, steps_applied, upgrade

_PARTIAL_PREFIX, _PARTIAL = ".milterd-", ".partial"
# 0.1.0 wrote a plain file, with no lock.
_PARTIAL_OF_FORMAT_1, _ABANDONED_SECONDS = f".*.{'[0-9a-f]' * 8}{_PARTIAL}", 3600
_SIDE_FILES = ("-wal", "-shm")
# Every connection holds a shared lock on this byte of the -shm file (SQLite's "WAL-mode File Format").
_CONNECTED_BYTE = 128


def open_existing(settings: StoreSettings) -> Store:
    """For reading. Unlike `Store.open`, it does not take a missing store for an empty one."""
    return Store.reading(connect_existing(settings, to_read=True))


def copy_store(source: Store, target: Store) -> None:
    """`target` must be unused, so that nothing is overwritten."""
    with target.database.transaction():
        if target.ledger.position().seq or target.imap_state.users():
            raise StoreError(f"{target.database.name}: it already holds lessons; copy into an empty store")
        copy_rows(source.database, target.database, as_backup=True)


def back_up(source: Database, path: Path) -> None:
    """Write a SQLite store at `path`. It appears, or replaces an older backup, only once it is whole.

    It has the format of `source`, so a backup from before an upgrade is a way back to the older release.
    """
    path = Path(os.path.realpath(path))
    if not path.parent.is_dir():
        raise StoreError(f"{path.parent}: no such folder")
    if path.exists():
        if os.path.exists(source.name) and path.samefile(source.name):
            raise StoreError(f"{path}: this is the live store")
        _require_unused(path)
        try:
            with suppress(NoStoreError):  # an empty file, as mktemp makes
                require_store(StoreSettings(path=path))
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
        if lost := damage(source.database):
            raise StoreError(f"{backup}: this backup is damaged: {lost}")
        if not path:
            with Store.open(settings) as target:
                copy_store(source, target)
            return None
        with _copy_beside(source.database, path) as whole:
            _require_unused(path)  # again: a large copy takes a while
            aside = _set_aside(path)
            whole.replace(path)
    return aside


@contextmanager
def _copy_beside(source: Database, path: Path) -> Iterator[Path]:
    with _partial_folder(path) as folder:
        with closing(SqliteDatabase(folder / "store")) as target:
            upgrade(target, steps_applied(source))
            target.query("PRAGMA journal_mode = OFF")
            copy_rows(source, target, as_backup=True)
            if steps_applied(target) != all_steps():
                scrub_errors(target)
                target.compact()
            target.query("PRAGMA journal_mode = WAL")
            if lost := damage(target):
                raise StoreError(f"{source.name}: {lost}")
        yield folder / "store"


@contextmanager
def _partial_folder(path: Path) -> Iterator[Path]:
    """A private folder beside `path`, locked while in use. Those that a killed command left are removed."""
    remove_partial_copies(path.parent)
    with tempfile.TemporaryDirectory(_PARTIAL, _PARTIAL_PREFIX, path.parent) as name, _locked(Path(name)):
        if os.geteuid() == 0:  # so that the copy goes to the same owner as a file made in place
            os.chown(name, path.parent.stat().st_uid, path.parent.stat().st_gid, follow_symlinks=False)
        yield Path(name)


def remove_partial_copies(folder: Path) -> None:
    for partial in folder.glob(f"{_PARTIAL_PREFIX}*{_PARTIAL}"):
        with suppress(OSError), _locked(partial):
            shutil.rmtree(partial)
    for partial in folder.glob(_PARTIAL_OF_FORMAT_1):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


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
