"""The ledger and the counts, in SQLite or PostgreSQL. No text of any message is stored."""

import secrets
from typing import Self

from milterd.config.scoring import StoreSettings
from milterd.errors import StoreError
from milterd.store.database import Database
from milterd.store.ledger import Ledger
from milterd.store.places import Places
from milterd.store.schema import FORMAT
from milterd.store.snapshots import Snapshots
from milterd.store.sqlite import SqliteDatabase
from milterd.store.tallies import Tallies


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.snapshots = Snapshots(database)
        self.places = Places(database)
        self.tallies = Tallies(database)
        try:
            secret = self._checked_meta()["secret"]
        except BaseException:
            database.close()
            raise
        self.secret = bytes.fromhex(secret)
        self.ledger = Ledger(database, secret)

    @classmethod
    def open(cls, settings: StoreSettings, *, create: bool = True) -> Self:
        """Without `create`, a file that is not there yet reads as an empty store."""
        if not settings.url:
            missing = not create and settings.path and not settings.path.exists()
            return cls(SqliteDatabase(None if missing else settings.path))
        try:
            from milterd.store.postgres import PostgresDatabase
        except ImportError:
            raise StoreError("store: url needs the postgres extra: pip install '.[postgres]'") from None
        return cls(PostgresDatabase(settings.url))

    def lead(self) -> bool:
        """Take or keep the lock that only one learner holds, across processes and hosts."""
        with self.database.transaction(write=False):
            self.ledger.position()  # a store that was replaced has no leader
        return self.database.lead()

    def resign(self) -> None:
        self.database.resign()

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _checked_meta(self) -> dict[str, str]:
        database = self.database
        if not (database.has_table("meta") and database.query("SELECT 1 FROM meta")):
            database.migrate()
            first = {"format": str(FORMAT), "generation": "1", "secret": secrets.token_hex(32)}
            with database.transaction():
                database.execute_many(
                    "INSERT INTO meta VALUES (?, ?) ON CONFLICT DO NOTHING", list(first.items())
                )
        meta: dict[str, str] = dict(database.query("SELECT name, value FROM meta"))
        if meta.get("format") != str(FORMAT):
            raise StoreError(
                f"{database.name}: a newer milterd wrote this store (format {meta.get('format')}, "
                f"and this one knows {FORMAT}); upgrade milterd"
            )
        return meta
