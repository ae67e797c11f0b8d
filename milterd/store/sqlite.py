"""The default store: one SQLite file that only its owner can read."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from milterd.errors import StoreAccessError, StoreError, cause_of
from milterd.store.database import Database, ReplacedError, Row

_SECONDS_TO_WAIT_FOR_A_WRITER = 120
_TRIES_FOR_WAL = 50
_PAGES_FREED_AT_ONCE = 1_000
_FREE_SHARE_KEPT = 0.15  # new lessons soon fill that much
_FREE_SHARE_OF_FORMAT_1 = 0.3  # such a file shrinks only by being written anew, once
_NO_ACCESS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)


def create_private(path: Path) -> int:
    """Open a file for its owner alone. What root creates goes to the folder's owner, who runs the service."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    if os.geteuid() == 0:
        folder = path.parent.stat()
        os.fchown(descriptor, folder.st_uid, folder.st_gid)
    return descriptor


def inode_of(path: Path) -> int | None:
    """None if there is no file, or an empty one."""
    try:
        file = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StoreAccessError(f"{path}: {cause_of(error)}") from None
    return file.st_ino if file.st_size else None


class SqliteDatabase(Database):
    TYPES: ClassVar[Mapping[type, str]] = {int: "INTEGER", float: "REAL", str: "TEXT", bytes: "BLOB"}

    def __init__(self, path: Path | None, *, copy_of: str = "", to_read: bool = False) -> None:
        """With no path the store lives in memory, or in a nameless file if it is to be a copy of another."""
        super().__init__()
        self.name = str(path or copy_of or "the scratch store")
        self._path = path
        self._leading: int | None = None
        with self._errors():
            if path and not path.exists():
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                os.close(create_private(path))
            self._inode = path.stat().st_ino if path else None
            try:
                self._connection = _connect(path or ("" if copy_of else ":memory:"))
            except sqlite3.OperationalError as error:
                is_at_rest = path and not inode_of(Path(f"{path}-wal"))
                if not (path and to_read and is_at_rest and error.sqlite_errorcode & 0xFF in _NO_ACCESS):
                    raise
                # Even a reader makes a -shm file, which a full or read-only disk refuses.
                self._connection = _connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with self.lock:
                yield
        except (sqlite3.Error, OSError) as error:
            raise self._explained(error) from error

    def _explained(self, error: sqlite3.Error | OSError) -> StoreError:
        if isinstance(error, OSError):
            return StoreAccessError(f"{error.filename or self.name}: {cause_of(error)}")
        code = getattr(error, "sqlite_errorcode", 0)
        kind = StoreAccessError if code & 0xFF in _NO_ACCESS else StoreError
        # SQLite's own words name tables and columns. Those of Python's module can quote a row.
        return kind(f"{self.name}: {str(error) if code else cause_of(error)}")

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        try:  # `_errors` would cost as much as most statements do
            with self.lock:
                return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        with self._errors():
            self._connection.executemany(sql, rows)

    def _begin(self, *, write: bool) -> None:
        # SQLite would go on with the old file, unseen by anyone else.
        if self._path and inode_of(self._path) != self._inode:
            raise ReplacedError(self.name)
        if write:
            self.query("PRAGMA journal_size_limit = 16000000")
        self.query("BEGIN IMMEDIATE" if write else "BEGIN")

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))

    def require_unclaimed(self) -> None:
        tables = self.query("SELECT name FROM sqlite_master")
        if tables and not {("meta",), ("ledger",)}.issubset(tables):
            raise StoreError(f"{self.name}: this database belongs to another program")

    def prepare(self) -> None:
        self.require_unclaimed()
        with self._errors():
            if self._path and self._path.stat().st_mode & 0o007:  # an empty file, made for us beforehand
                self._path.chmod(0o600)
        for _ in range(_TRIES_FOR_WAL):
            try:
                self.query(
                    "PRAGMA auto_vacuum = INCREMENTAL"
                )  # on an older file, only `compact` brings it in
                self.query("PRAGMA journal_mode = WAL")
                return
            except StoreError:  # SQLite does not wait for another process that is making the same change
                time.sleep(0.02)
        self.query("PRAGMA journal_mode = WAL")

    def lead(self) -> bool:
        if self._path and self._leading is None:
            with self._errors():
                descriptor = create_private(self._path.with_name(f"{self._path.name}-learner"))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                return False
            self._leading = descriptor
        return True

    def resign(self) -> None:
        if self._leading is not None:
            os.close(self._leading)
            self._leading = None

    def size(self) -> int:
        return int(self.value("PRAGMA page_count") * self.value("PRAGMA page_size"))

    def faults(self) -> list[str]:
        return [fault for (fault,) in self.query("PRAGMA integrity_check(5)") if fault != "ok"]

    def compact(self) -> None:
        self.query("PRAGMA auto_vacuum = INCREMENTAL")
        self.query("VACUUM")
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def shrink(self) -> bool:
        free_share = self.value("PRAGMA freelist_count") / self.value("PRAGMA page_count")
        if self.in_transaction or free_share < _FREE_SHARE_KEPT:
            return False
        if self.value("PRAGMA auto_vacuum"):
            with self._errors():  # `execute` would stop after one page
                self._connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_FREED_AT_ONCE})")
            return True
        if free_share > _FREE_SHARE_OF_FORMAT_1:
            with suppress(StoreAccessError):  # it needs room for a copy
                self.compact()
        return False

    def close(self) -> None:
        self.resign()
        with self._errors():
            self._connection.close()


def _connect(name: Path | str, *, uri: bool = False) -> sqlite3.Connection:
    connection = sqlite3.connect(
        name, timeout=_SECONDS_TO_WAIT_FOR_A_WRITER, isolation_level=None, check_same_thread=False, uri=uri
    )
    try:
        connection.execute("PRAGMA secure_delete = ON")  # not every build's default
        connection.execute("PRAGMA schema_version")  # the first read, which may fail
    except BaseException:
        connection.close()
        raise
    return connection
