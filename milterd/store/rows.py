"""Copy every table from one database to another, whatever the store's format."""

from collections.abc import Iterator

from milterd.store.database import Database, Row
from milterd.store.schema import Table
from milterd.store.upgrade import steps_applied, tables_after, upgrade

_ROWS_AT_ONCE = {"counts": 8}  # a megabyte each


def copy_rows(source: Database, target: Database, *, as_backup: bool = False) -> None:
    """As of one moment. `target` is new, or has the same format; what it held is lost."""
    with source.transaction(write=False):
        steps = steps_applied(source)
        upgrade(target, steps)
        with target.transaction():
            for name, table in tables_after(steps).items():
                target.query(f"DELETE FROM {name}")
                columns, marks = ", ".join(table.columns), ", ".join("?" * len(table.columns))
                for rows in _pages(source, name, table) if table.backed_up or not as_backup else ():
                    target.execute_many(f"INSERT INTO {name} ({columns}) VALUES ({marks})", rows)


def _pages(database: Database, name: str, table: Table) -> Iterator[list[Row]]:
    columns, key, marks = ", ".join(table.columns), ", ".join(table.key), ", ".join("?" * len(table.key))
    key_at = [list(table.columns).index(column) for column in table.key]
    where, last, most = "", list[object](), _ROWS_AT_ONCE.get(name, 2000)
    while rows := database.query(f"SELECT {columns} FROM {name} {where} ORDER BY {key} LIMIT {most}", last):
        yield rows
        where, last = f"WHERE ({key}) > ({marks})", [rows[-1][at] for at in key_at]
