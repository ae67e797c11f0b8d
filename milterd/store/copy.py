"""Copy a store, whole and as of one moment, while others go on writing to it."""

import os
from pathlib import Path

from milterd.config.scoring import StoreSettings
from milterd.errors import StoreError
from milterd.store import Store
from milterd.store.schema import TABLES

_ROWS_AT_ONCE = {"counts": 8}


def copy_store(source: Store, target: Store) -> None:
    """`target` must be unused, so that nothing is overwritten."""
    with source.database.transaction(write=False), target.database.transaction():
        if target.ledger.position().seq or target.places.users():
            raise StoreError(f"{target.database.name}: it already holds lessons; copy into an empty store")
        for name, table in TABLES.items():
            target.database.query(f"DELETE FROM {name}")
            columns, key = ", ".join(table.columns), ", ".join(table.key)
            key_at = [list(table.columns).index(column) for column in table.key]
            insert = f"INSERT INTO {name} ({columns}) VALUES ({', '.join('?' * len(table.columns))})"
            where, last = "", list[object]()
            most = _ROWS_AT_ONCE.get(name, 2000)
            while rows := source.database.query(
                f"SELECT {columns} FROM {name} {where} ORDER BY {key} LIMIT {most}", last
            ):
                target.database.execute_many(insert, rows)
                where, last = (
                    f"WHERE ({key}) > ({', '.join('?' * len(key_at))})",
                    [rows[-1][at] for at in key_at],
                )


def back_up(source: Store, path: Path) -> None:
    """Write a SQLite store at `path`. It appears, or replaces an older backup, only once it is whole."""
    if not path.parent.is_dir():
        raise StoreError(f"{path.parent}: no such folder")
    if path.exists():
        if os.path.exists(source.database.name) and path.samefile(source.database.name):
            raise StoreError(f"{path}: this is the live store")
        Store.open(StoreSettings(path=path)).close()  # refuses a file that is anything else
        if Path(f"{path}-wal").exists():
            raise StoreError(f"{path}: this store is in use")
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with Store.open(StoreSettings(path=partial)) as target:
            target.database.query("PRAGMA journal_mode = OFF")
            copy_store(source, target)
            target.database.query("PRAGMA journal_mode = WAL")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
