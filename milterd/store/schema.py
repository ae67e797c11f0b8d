"""The store's tables and their format version. docs/store.md says what each holds."""

from collections.abc import Mapping
from typing import NamedTuple

FORMAT = 1


class Table(NamedTuple):
    columns: Mapping[str, type]
    key: tuple[str, ...]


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
TABLES = {
    "meta": Table({"name": str, "value": str}, ("name",)),
    "ledger": _LEDGER,
    "ledger_before_replay": _LEDGER,
    "features": Table(
        {"id": int, "keys": bytes, "repeats": bytes, "marks": bytes, "checks_id": int}, ("id",)
    ),
    "checks": Table({"id": int, "members": bytes}, ("id",)),
    "counts": Table(
        {
            "method": str,
            "part": str,
            "position": int,
            "seq": int,
            "size": int,
            "checksum": int,
            "data": bytes,
        },
        ("method", "part", "position"),
    ),
    "places": Table({"mailbox": str, "name": str, "value": bytes}, ("mailbox", "name")),
    "tallies": Table({"day": str, "mailbox": str, "kind": str, "number": int}, ("day", "mailbox", "kind")),
}
INDEXES = (("ledger", ("mailbox", "message", "seq")),)
