"""What a file in `migrations/` is written with. It is the same for SQLite and PostgreSQL."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from milterd.store.database import Database


class Table(NamedTuple):
    #: Each column's type: int, float, str or bytes.
    columns: Mapping[str, type]
    key: tuple[str, ...]
    #: If false, `backup` and `store copy` leave its rows out.
    backed_up: bool = True
    #: Erasing a user deletes the rows that have their address in this column.
    user_column: str | None = None


class Column(NamedTuple):
    table: str
    name: str
    type: type
    #: What the rows that are already there get. None is NULL.
    default: int | None = None


class Index(NamedTuple):
    name: str
    table: str
    columns: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Migration:
    """Its parts are applied in this order, in the same transaction as the record that it ran."""

    tables: Mapping[str, Table] = field(default_factory=dict)
    columns: Sequence[Column] = ()
    indexes: Sequence[Index] = ()
    #: Changes rows. It runs on a new store too. It must not use code that a later release may change.
    rewrite: Callable[[Database], object] | None = None
    dropped_tables: Sequence[str] = ()
