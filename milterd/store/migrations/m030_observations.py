"""Lessons gain what the user did and how likely their label is, and features their core and sender.

A user's weight used to stand apart from the site's, and now adds to it. The old weights are converted so that
they serve at once, and a replay is left owing, which weighs every lesson by today's rule.
"""

from milterd.store.database import Database
from milterd.store.schema import Column, Index, Migration

_LEDGERS = ("ledger", "ledger_before_replay")
_CONVERSION = """
    UPDATE {} SET
        belief = CASE WHEN standing = 3 THEN 5000 ELSE 10000 END,
        credence = CASE WHEN standing = 0 THEN 10000 ELSE 5000 END,
        standing = 0,
        personal_weight = CASE
            WHEN personal_weight > 10000 THEN 10000
            WHEN origin = 1 THEN personal_weight
            WHEN personal_weight > site_weight THEN personal_weight - site_weight
            ELSE 0 END
"""


def convert_weights(database: Database) -> None:
    for table in _LEDGERS:
        database.query(_CONVERSION.format(table))
    database.query("DELETE FROM counts")
    if database.query("SELECT 1 FROM ledger LIMIT 1"):
        database.query("INSERT INTO meta VALUES ('replay', 'owed')")


MIGRATION = Migration(
    columns=[
        *(Column(table, name, int) for table in _LEDGERS for name in ("behaviour", "belief", "credence")),
        Column("features", "core", bytes),
        Column("features", "sender", int, default=0),
    ],
    indexes=[Index("ledger_by_message", "ledger", ("message", "standing"))],
    rewrite=convert_weights,
)
