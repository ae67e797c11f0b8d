"""The learner's memory of each mailbox. It commits together with the lessons that it led to."""

from milterd.store.database import Database


class ImapState:
    """Named values for each mailbox, in the table `places`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, user: str, key: str) -> bytes | None:
        value: bytes | None = self._database.value(
            "SELECT value FROM places WHERE mailbox = ? AND name = ?", [user, key]
        )
        return value

    def put(self, user: str, key: str, value: bytes) -> None:
        sql = "INSERT INTO places VALUES (?, ?, ?) ON CONFLICT (mailbox, name) DO UPDATE SET value = ?"
        self._database.query(sql, [user, key, value, value])

    def items(self, user: str) -> list[tuple[str, bytes]]:
        return self._database.query("SELECT name, value FROM places WHERE mailbox = ? ORDER BY name", [user])

    def users(self) -> list[str]:
        return [user for (user,) in self._database.query("SELECT DISTINCT mailbox FROM places ORDER BY 1")]
