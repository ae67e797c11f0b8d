"""A store in PostgreSQL, which several hosts share. A lost connection is made again on next use."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from milterd.errors import StoreError, cause_of
from milterd.store.database import Database, Row
from milterd.store.upgrade import steps_applied, tables_after

# Advisory locks. Numbers from a sequence can commit out of order, so writers number rows under a lock.
_WRITING, _LEADING = 0x6D696C74_01, 0x6D696C74_02
# A server that has vanished must be noticed within seconds. The URL can say otherwise.
_DEFAULTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "application_name": "milterd",
}
# PostgreSQL's appendix A: connections, transactions, logins, privileges, resources, locks and the operator.
_CLASSES_THAT_QUOTE_NO_VALUE = ("08", "25", "28", "3D", "3F", "40", "42", "53", "55", "57", "58")
# Or a database in SQL_ASCII would give bytes for text.
_ALWAYS = {"client_encoding": "UTF8"}


class PostgresDatabase(Database):
    TYPES: ClassVar[Mapping[type, str]] = {
        int: "bigint",
        float: "double precision",
        str: 'text COLLATE "C"',
        bytes: "bytea",
    }

    def __init__(self, url: str) -> None:
        super().__init__()
        self._options: dict[str, Any] = _DEFAULTS | _parsed(url) | _ALWAYS
        self.name = f"postgresql://{self._options.get('host', '')}/{self._options.get('dbname', '')}"
        self._connection: psycopg.Connection[Row] | None = None
        self._leading = False

    @contextmanager
    def _cursor(self) -> Iterator[psycopg.Cursor[Row]]:
        with self.lock:
            try:
                # Never inside a transaction: its remaining statements would commit by themselves.
                if self._connection is None or (self._connection.closed and not self.in_transaction):
                    self._leading = False
                    self.reconnections += self._connection is not None
                    self._connection = psycopg.connect(autocommit=True, **self._options)
                    # The server, too, must notice a host that vanished while it held a lock.
                    self._connection.execute("SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5")
                with self._connection.cursor(binary=True) as cursor:
                    yield cursor
            except psycopg.Error as error:
                raise StoreError(f"{self.name}: {_cause(error)}") from error

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        with self._cursor() as cursor:
            cursor.execute(sql.replace("?", "%s").encode(), parameters)
            return cursor.fetchall() if cursor.description else []

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        with self._cursor() as cursor:
            cursor.executemany(sql.replace("?", "%s").encode(), rows)

    def _begin(self, *, write: bool) -> None:
        if not write:
            self.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            return
        self.query("BEGIN ISOLATION LEVEL READ COMMITTED")
        try:
            self.query("SET LOCAL lock_timeout = '120s'")
            self.query("SELECT 1 FROM pg_advisory_xact_lock(?)", [_WRITING])
        except StoreError:
            with suppress(StoreError):
                self.query("ROLLBACK")
            raise

    def has_table(self, name: str) -> bool:
        # Not to_regclass(), whose cache can miss a table that another process made a moment ago.
        sql = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = ANY(current_schemas(false))"
        return bool(self.query(sql, [name]))

    def require_unclaimed(self) -> None:
        """Other programs' tables may stand beside ours."""

    def prepare(self) -> None:
        """There are no such settings."""

    def lead(self) -> bool:
        with self.lock:
            self.query("SELECT 1")  # the lock went with the connection, if that is gone
            self._leading = self._leading or self.value("SELECT pg_try_advisory_lock(?)", [_LEADING])
            return self._leading

    def resign(self) -> None:
        if self._leading:
            self._leading = False
            with suppress(StoreError):
                self.query("SELECT pg_advisory_unlock(?)", [_LEADING])

    def size(self) -> int:
        sql = "SELECT pg_total_relation_size(to_regclass(?))"
        return sum(self.value(sql, [name]) for name in tables_after(steps_applied(self)))

    def faults(self) -> list[str]:
        return []  # the server checks its own pages, as it reads them

    def compact(self) -> None:
        for name, table in tables_after(steps_applied(self)).items():
            has_text = table.user_column or not table.backed_up
            # Only FULL leaves no trace of old rows. It locks readers out, so it is for the tables with text.
            self.query(f"VACUUM FULL {name}" if has_text else f"VACUUM {name}")

    def close(self) -> None:
        if self._connection:
            self._connection.close()


def _parsed(url: str) -> dict[str, Any]:
    # libpq would take the rest of such a password for the host or the database, and print it in every error.
    if "@" not in re.sub(r"^[^@/]*@", "", url.partition("://")[2]).partition("?")[0]:
        with suppress(psycopg.Error):  # its text quotes the password
            options = conninfo_to_dict(url)
            if re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
                return options
    raise StoreError(
        "store: url is not a valid PostgreSQL URL; in a password, write / as %2F, @ as %40 and % as %25"
    )


def _cause(error: psycopg.Error) -> str:
    """Without the server's details, and without its words about a value, since those quote rows."""
    if isinstance(error, psycopg.OperationalError) and not error.sqlstate:  # of the connection
        return " ".join(str(error).split())
    if error.sqlstate and error.sqlstate[:2] in _CLASSES_THAT_QUOTE_NO_VALUE:
        return error.diag.message_primary or cause_of(error)
    return cause_of(error)
