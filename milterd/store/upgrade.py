"""Apply the steps in `migrations/` that a store has not had.

All of them commit together, under the writers' lock. So a kill leaves the store as it was, and of two
processes that start at once, the second finds nothing left to do.
"""

import importlib
import pkgutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache

from milterd.errors import NewerStoreError, StoreError
from milterd.store import migrations
from milterd.store.database import Database
from milterd.store.schema import Migration, Table

FORMAT = 2

_RECORD = "step "  # and its name: a row of `meta`
_UNWIPED = "unwiped"  # a row of `meta`, while free pages may hold what an upgrade removed


@cache
def all_steps() -> Sequence[str]:
    return sorted(module.name for module in pkgutil.iter_modules(migrations.__path__))


def steps_applied(database: Database) -> list[str]:
    """Empty if there is no store yet. Raises NewerStoreError."""
    rows = database.query("SELECT name, value FROM meta") if database.has_table("meta") else []
    meta: dict[str, str] = dict(rows)
    if "format" not in meta:
        return []
    first = all_steps()[0]  # format 1 kept no records
    applied = {first, *(name.removeprefix(_RECORD) for name in meta if name.startswith(_RECORD))}
    if meta["format"] not in map(str, range(1, FORMAT + 1)) or not applied.issubset(all_steps()):
        raise NewerStoreError(
            f"{database.name}: a newer milterd wrote this store (format {meta['format']}, "
            f"and this one knows {FORMAT}); upgrade milterd"
        )
    return sorted(applied)


def tables_after(steps: Iterable[str]) -> dict[str, Table]:
    tables: dict[str, Table] = {}
    for step in map(_step, steps):
        tables |= step.tables
        for column in step.columns:
            table = tables[column.table]
            tables[column.table] = table._replace(columns={**table.columns, column.name: column.type})
        for name in step.dropped_tables:
            del tables[name]
    return tables


def upgrade(database: Database, steps: Sequence[str] | None = None) -> None:
    """Create the store, or bring it up to date. With `steps`, go no further than those."""
    steps = steps or all_steps()
    if steps_applied(database) == steps:
        return
    database.prepare()
    with database.transaction():
        applied = steps_applied(database)
        for name in steps:
            if name not in applied:
                _apply(database, _step(name))
                _set(database, _RECORD + name, "done")
        if applied and applied != steps:
            _set(database, _UNWIPED, "yes")
        if steps == all_steps():
            _mark_format(database)


def wipe_after_upgrade(database: Database) -> None:
    """It needs room for a second copy of the store. Without that, it is left for the next time."""
    with suppress(StoreError):
        if database.query("SELECT 1 FROM meta WHERE name = ?", [_UNWIPED]):
            with database.transaction():  # waits for another process that is wiping
                is_due = database.query("SELECT 1 FROM meta WHERE name = ?", [_UNWIPED])
            if is_due:
                database.compact()
                database.query("DELETE FROM meta WHERE name = ?", [_UNWIPED])


def _step(name: str) -> Migration:
    step: Migration = importlib.import_module(f"{migrations.__name__}.{name}").MIGRATION
    return step


def _apply(database: Database, step: Migration) -> None:
    run, types = database.query, database.TYPES
    for name, table in step.tables.items():
        columns = ", ".join(f"{column} {types[kind]}" for column, kind in table.columns.items())
        run(f"CREATE TABLE IF NOT EXISTS {name} ({columns}, PRIMARY KEY ({', '.join(table.key)}))")
    for column in step.columns:
        default = "" if column.default is None else f" DEFAULT {column.default:d}"
        run(f"ALTER TABLE {column.table} ADD COLUMN {column.name} {types[column.type]}{default}")
    for index in step.indexes:
        run(f"CREATE INDEX IF NOT EXISTS {index.name} ON {index.table} ({', '.join(index.columns)})")
    if step.rewrite:
        step.rewrite(database)
    for name in step.dropped_tables:
        run(f"DROP TABLE {name}")


def _mark_format(database: Database) -> None:
    """A running milterd checks the format only when it opens the store, but the secret in each transaction.

    So the secret's row carries the format too, and an older milterd that is still running writes no more.
    """
    secret = database.value("SELECT value FROM meta WHERE name = 'secret'").rpartition(":")[2]
    _set(database, "secret", f"{FORMAT}:{secret}")
    _set(database, "format", str(FORMAT))


def _set(database: Database, name: str, value: str) -> None:
    sql = "INSERT INTO meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    database.query(sql, [name, value])
