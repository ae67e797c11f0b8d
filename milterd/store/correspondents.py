"""Each user's keyed hashes of addresses, names and Message-IDs. One counts if earned since it was lost."""

import time
from collections.abc import Mapping

from milterd.store.database import Database

_UPSERT = (
    "INSERT INTO correspondents VALUES (?, ?, ?, ?, ?) "
    "ON CONFLICT (mailbox, hash) DO UPDATE SET revision = excluded.revision, "
)


class CorrespondentTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def earn(self, mailbox: str, times: Mapping[int, int]) -> None:
        """`times` has the time of each hash. An earlier one than the stored changes nothing."""
        change = "earned = excluded.earned WHERE excluded.earned > correspondents.earned"
        self._write(mailbox, change, [(key, earned, 0) for key, earned in sorted(times.items())])

    def set_lost(self, mailbox: str, key: int, lost: int) -> None:
        """With a time of 0, it is no longer lost."""
        self._write(mailbox, "lost = excluded.lost", [(key, 0, lost)])

    def is_lost(self, mailbox: str, key: int) -> bool:
        sql = "SELECT lost FROM correspondents WHERE mailbox = ? AND hash = ?"
        return bool(self._database.value(sql, [mailbox, key]))

    def revisions(self) -> dict[str, int]:
        """For each user who has any hashes, a number that grows with every change."""
        return dict(self._database.query("SELECT mailbox, revision FROM correspondent_revisions"))

    def changes(self, mailbox: str, after: int) -> list[tuple[int, bool]]:
        """The hashes that changed since that revision, and whether each counts."""
        sql = "SELECT hash, earned > lost FROM correspondents WHERE mailbox = ? AND revision > ?"
        return self._database.query(sql, [mailbox, after])

    def _write(self, mailbox: str, change: str, rows: list[tuple[int, int, int]]) -> None:
        if not rows:
            return
        with self._database.transaction():
            last = self._database.value(
                "SELECT revision FROM correspondent_revisions WHERE mailbox = ?", [mailbox]
            )
            # From the clock, so that no number comes twice after an erasure.
            revision = max((last or 0) + 1, time.time_ns() // 1000)
            self._database.query(
                "INSERT INTO correspondent_revisions VALUES (?, ?) "
                "ON CONFLICT (mailbox) DO UPDATE SET revision = excluded.revision",
                [mailbox, revision],
            )
            self._database.execute_many(_UPSERT + change, [(mailbox, *row, revision) for row in rows])
