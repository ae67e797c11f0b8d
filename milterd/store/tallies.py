"""How many verdicts and corrections there were, by day and mailbox."""

import time
from collections.abc import Mapping

from milterd.store.database import Database

# The doors count "passed", "flagged", "unscored" and "rejected"; these are the corrections.
MISSED, RESCUED = "missed", "rescued"


def day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))


class Tallies:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, counts: Mapping[tuple[str, str, str], int]) -> None:
        """Keys are the day in UTC, the mailbox ("" for none), and the kind."""
        sql = (
            "INSERT INTO tallies VALUES (?, ?, ?, ?) "
            "ON CONFLICT (day, mailbox, kind) DO UPDATE SET number = tallies.number + excluded.number"
        )
        # An address can hold bytes that are not UTF-8, which neither database takes as text.
        rows = [
            (day, user.encode(errors="replace").decode().replace("\0", "?"), kind, number)
            for (day, user, kind), number in counts.items()
        ]
        with self._database.transaction():
            self._database.execute_many(sql, rows)

    def since(self, day: str, user: str | None = None) -> list[tuple[str, str, str, int]]:
        """Rows of day, mailbox, kind and number."""
        sql = "SELECT day, mailbox, kind, number FROM tallies WHERE day >= ?"
        if user is None:
            return self._database.query(f"{sql} ORDER BY 1, 2", [day])
        return self._database.query(f"{sql} AND mailbox = ? ORDER BY 1", [day, user])

    def drop_before(self, day: str) -> None:
        self._database.query("DELETE FROM tallies WHERE day < ?", [day])
