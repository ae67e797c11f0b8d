"""Whom each user writes to, and who passes mail on to the site."""

from milterd.store.schema import Migration, Table

MIGRATION = Migration(
    tables={
        "correspondents": Table(
            {"mailbox": str, "hash": int, "earned": int, "lost": int, "revision": int},
            ("mailbox", "hash"),
            user_column="mailbox",
        ),
        "correspondent_revisions": Table(
            {"mailbox": str, "revision": int}, ("mailbox",), user_column="mailbox"
        ),
        "carriers": Table({"kind": str, "carrier": str, "seen": int}, ("kind", "carrier")),
    }
)
