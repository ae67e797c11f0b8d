"""What the store needs of a database. The SQL above this is written once, for SQLite and PostgreSQL alike."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, ClassVar

from milterd.errors import StoreError

Row = tuple[Any, ...]

_ROWS_A_STATEMENT = 25  # a connection keeps a prepared statement for each number of rows


class ReplacedError(StoreError):
    """What was opened is the store no longer. Only opening it again helps."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name}: the store was removed or replaced while in use")


class Database(ABC):
    """One connection, which threads take turns on. Every failure is a StoreError that names the store."""

    #: The column type for each Python type.
    TYPES: ClassVar[Mapping[type, str]]
    name: str

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._depth = 0
        #: Each time, the server may have come back with another history: a backup's, or a standby's.
        self.reconnections = 0
        #: What the running transaction need not ask twice.
        self.noted: dict[object, int] = {}

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Run one statement, with `?` for its parameters."""

    @abstractmethod
    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    @abstractmethod
    def _begin(self, *, write: bool) -> None:
        """A writer waits for all others, so rows commit in the order of their numbers."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def require_unclaimed(self) -> None:
        """Raise if the database is another program's."""

    @abstractmethod
    def prepare(self) -> None:
        """Before tables are made or changed: the settings that cannot change inside a transaction."""

    @abstractmethod
    def lead(self) -> bool:
        """Take or keep the lock that only one learner holds."""

    @abstractmethod
    def resign(self) -> None: ...

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def faults(self) -> list[str]:
        """What the database's own integrity check finds."""

    @abstractmethod
    def compact(self) -> None:
        """After a large deletion: give up the space, and what was written in it."""

    def shrink(self) -> bool:
        """Give some free space back to the disk, so briefly that other writers hardly wait.

        Returns whether to call it again. A server does this by itself.
        """
        return False

    @abstractmethod
    def close(self) -> None: ...

    @property
    def in_transaction(self) -> bool:
        return self._depth > 0

    def value(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        rows = self.query(sql, parameters)
        return rows[0][0] if rows else None

    def insert_new(self, table: str, rows: Sequence[Row]) -> None:
        """Add the rows whose keys are not there yet.

        Many go in one statement, or each row would wait its turn for the interpreter beside a busy loop.
        """
        for at in range(0, len(rows), _ROWS_A_STATEMENT):
            some = rows[at : at + _ROWS_A_STATEMENT]
            marks = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
            self.query(f"INSERT INTO {table} VALUES {marks} ON CONFLICT DO NOTHING", [*chain(*some)])

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """All or nothing; with `write=False`, one unchanging view. An inner one joins the outer."""
        with self.lock:
            outermost = not self._depth
            if outermost:
                self._begin(write=write)
            self._depth += 1
            try:
                yield
                if outermost:
                    self.query("COMMIT")
            except BaseException:
                if outermost:
                    with suppress(StoreError):  # a full disk or a lost connection has ended it already
                        self.query("ROLLBACK")
                raise
            finally:
                self._depth -= 1
                if outermost:
                    self.noted.clear()
