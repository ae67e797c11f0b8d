"""An open store, in this release's format."""

from contextlib import closing
from typing import Self

from milterd.config.scoring import StoreSettings
from milterd.errors import NoStoreError
from milterd.store.connect import closed_on_error, connect, connect_existing
from milterd.store.database import Database
from milterd.store.history import History
from milterd.store.imap_state import ImapState
from milterd.store.ledger import Ledger
from milterd.store.preferences import PreferenceStore
from milterd.store.rows import copy_rows
from milterd.store.snapshots import Snapshots
from milterd.store.sqlite import SqliteDatabase
from milterd.store.tallies import Tallies
from milterd.store.upgrade import all_steps, steps_applied, tables_after, upgrade, wipe_after_upgrade


class Store:
    def __init__(self, database: Database) -> None:
        """Creates or upgrades the store in `database`."""
        with closed_on_error(database):
            upgrade(database)
            secret: str = database.value("SELECT value FROM meta WHERE name = 'secret'")
        self.database = database
        self.secret = bytes.fromhex(secret.rpartition(":")[2])
        self.ledger = Ledger(database, secret)
        self.snapshots = Snapshots(database)
        self.imap_state = ImapState(database)
        self.tallies = Tallies(database)
        self.history = History(database)
        self.preferences = PreferenceStore(database)

    @classmethod
    def open(cls, settings: StoreSettings, *, create: bool = True) -> Self:
        """Create the store or upgrade it, as needed.

        A command that only reads passes `create=False`, and then nothing on disk changes: a missing store
        reads as empty, and an older one as it would be after the upgrade.
        """
        if create:
            store = cls(connect(settings))
            wipe_after_upgrade(store.database)
            return store
        try:
            return cls.reading(connect_existing(settings, to_read=True))
        except NoStoreError:
            return cls(SqliteDatabase(None))

    @classmethod
    def reading(cls, database: Database) -> Self:
        """Of an older store, only a copy is upgraded: the milterd that wrote it may still be running."""
        with closed_on_error(database):
            if steps_applied(database) == all_steps():
                return cls(database)
        with closing(database), closed_on_error(SqliteDatabase(None, copy_of=database.name)) as copy:
            copy_rows(database, copy)
            store = cls(copy)
            copy.query("PRAGMA query_only = ON")  # what was written here would be lost
            return store

    def erase(self, user: str) -> None:
        """Delete the user's rows from every table that has a `user_column`. Call it in a transaction."""
        self.history.erase(user)  # its details have no such column
        self.preferences.erase(user)  # workers must hear of the change
        for name, table in tables_after(all_steps()).items():
            if table.user_column:
                self.database.query(f"DELETE FROM {name} WHERE {table.user_column} = ?", [user])

    def require_current(self) -> None:
        """Raises ReplacedError if the store was removed, replaced or upgraded since it was opened."""
        with self.database.transaction(write=False):
            self.ledger.position()

    def lead(self) -> bool:
        """Take or keep the lock that only one learner holds, across processes and hosts."""
        self.require_current()
        return self.database.lead()

    def resign(self) -> None:
        self.database.resign()

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
