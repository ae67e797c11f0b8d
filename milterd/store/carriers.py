"""The relays, lists and forwarders that were seen to break SPF and DKIM."""

from collections.abc import Iterable

from milterd.store.database import Database


class CarrierTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, carriers: Iterable[tuple[str, str]], seen: int) -> None:
        """Each is a kind and a name."""
        with self._database.transaction():
            self._database.execute_many(
                "INSERT INTO carriers VALUES (?, ?, ?) "
                "ON CONFLICT (kind, carrier) DO UPDATE SET seen = excluded.seen",
                [(kind, name, seen) for kind, name in carriers],
            )

    def of_kind(self, kind: str) -> list[str]:
        """The one that was seen last comes first."""
        sql = "SELECT carrier FROM carriers WHERE kind = ? ORDER BY seen DESC, carrier"
        return [name for (name,) in self._database.query(sql, [kind])]

    def drop_before(self, seen: int) -> None:
        self._database.query("DELETE FROM carriers WHERE seen < ?", [seen])
