"""Whether a store is sound. It only reads, and sums in SQL, so that a large store takes seconds."""

from milterd.store.database import Database
from milterd.store.store import Store

_BROKEN_LESSONS = (
    "SELECT count(*) FROM ledger LEFT JOIN features ON id = features_id "
    "WHERE keys IS NULL OR length(keys) != 4 * length(repeats) OR label NOT IN (0, 1) OR sign NOT IN (-1, 1)"
)
_LESSONS_UNTIL = "SELECT coalesce(sum(sign), 0) FROM ledger WHERE label = ? AND seq <= ?"


def damage(database: Database) -> str | None:
    """What is lost for good, in words."""
    if faults := database.faults():
        return " ".join(faults[0].split())
    broken = database.value(_BROKEN_LESSONS)
    return f"{broken:,} rows of the ledger are damaged, or have lost their features" if broken else None


def snapshot_agrees(store: Store, method: str) -> bool:
    """Whether the saved counts pass their checksums, and hold as many lessons of each label as the ledger."""
    with store.database.transaction(write=False):
        model, seq = store.snapshots.load(method)
        lessons = [store.database.value(_LESSONS_UNTIL, [label, seq]) for label in (0, 1)]
        return seq == store.snapshots.seq(method) and lessons == model.lessons
