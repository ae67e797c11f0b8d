"""From `[store]` settings to a database. Nothing here upgrades a store."""

from collections.abc import Iterator
from contextlib import contextmanager

from milterd.config.scoring import StoreSettings
from milterd.errors import NoStoreError, StoreError
from milterd.store.database import Database
from milterd.store.sqlite import SqliteDatabase, inode_of
from milterd.store.upgrade import steps_applied


def connect(settings: StoreSettings, *, to_read: bool = False) -> Database:
    """A SQLite file is made if there is none."""
    if not settings.url:
        return SqliteDatabase(settings.path, to_read=to_read)
    try:
        from milterd.store.postgres import PostgresDatabase
    except ImportError:
        raise StoreError("store: url needs the postgres extra: pip install '.[postgres]'") from None
    return PostgresDatabase(settings.url)


def connect_existing(settings: StoreSettings, *, to_read: bool = False) -> Database:
    """Raises NoStoreError, and changes nothing, where there is no file, an empty one, or no tables."""
    if settings.path and not inode_of(settings.path):
        raise NoStoreError(f"{settings.path}: there is no store here")
    with closed_on_error(connect(settings, to_read=to_read)) as database:
        if not steps_applied(database):
            database.require_unclaimed()
            raise NoStoreError(f"{database.name}: there is no store here")
        return database


def require_store(settings: StoreSettings) -> None:
    connect_existing(settings, to_read=True).close()


@contextmanager
def closed_on_error(database: Database) -> Iterator[Database]:
    try:
        yield database
    except BaseException:
        database.close()
        raise
