"""The store of 0.1.0. docs/store.md says what each table holds."""

import secrets

from milterd.store.database import Database
from milterd.store.schema import Index, Migration, Table

_LEDGER = Table(
    {
        "seq": int,
        "mailbox": str,
        "message": bytes,
        "label": int,
        "origin": int,
        "time": int,
        "features_id": int,
        "sign": int,
        "site_weight": int,
        "personal_weight": int,
        "standing": int,
        "focus": bytes,
        "score_bin": int,
    },
    ("seq",),
)
_COUNTS = Table(
    {"method": str, "part": str, "position": int, "seq": int, "size": int, "checksum": int, "data": bytes},
    ("method", "part", "position"),
)


def _begin(database: Database) -> None:
    first = {"format": "1", "generation": "1", "secret": secrets.token_hex(32)}
    database.execute_many("INSERT INTO meta VALUES (?, ?)", list(first.items()))


MIGRATION = Migration(
    tables={
        "meta": Table({"name": str, "value": str}, ("name",)),
        "ledger": _LEDGER,
        "ledger_before_replay": _LEDGER,
        "features": Table(
            {"id": int, "keys": bytes, "repeats": bytes, "marks": bytes, "checks_id": int}, ("id",)
        ),
        "checks": Table({"id": int, "members": bytes}, ("id",)),
        "counts": _COUNTS,
        "places": Table(
            {"mailbox": str, "name": str, "value": bytes}, ("mailbox", "name"), user_column="mailbox"
        ),
        "tallies": Table(
            {"day": str, "mailbox": str, "kind": str, "number": int},
            ("day", "mailbox", "kind"),
            user_column="mailbox",
        ),
    },
    indexes=[Index("ledger_index", "ledger", ("mailbox", "message", "seq"))],
    rewrite=_begin,
)
