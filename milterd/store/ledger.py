"""The append-only ledger of lessons, and the features that they refer to.

A message's live lesson is its last row, unless that is a reversal. A replay starts a new generation, which
has only live rows, with new weights.
"""

import hashlib
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, starmap
from typing import NamedTuple

import numpy as np

from milterd.classifier import Features, Label, Mark
from milterd.classifier.lesson import Behaviour, Entry, Lesson, Origin, Standing
from milterd.errors import StoreError
from milterd.store.database import Database, ReplacedError, Row

_COLUMNS = ", ".join(Lesson._fields)
_FEATURE_COLUMNS = "keys, repeats, core, marks, checks_id, sender"
_LIVE = (
    "FROM ledger l WHERE sign = 1 AND seq = "
    "(SELECT max(seq) FROM ledger WHERE mailbox = l.mailbox AND message = l.message)"
)
_ROWS_AT_ONCE = 500
_LABELS, _ORIGINS, _STANDINGS, _BEHAVIOURS = tuple(Label), tuple(Origin), tuple(Standing), tuple(Behaviour)
_WEIGHED = Lesson._fields[Lesson._fields.index("features_id") :]


class Position(NamedTuple):
    generation: int
    seq: int


class Ledger:
    def __init__(self, database: Database, secret: str) -> None:
        """No two stores have the same `secret`, unless one is a copy."""
        self._database, self._secret = database, secret
        self._checks: dict[int, frozenset[int]] = {}

    def position(self) -> Position:
        rows = self._database.query(
            "SELECT value, (SELECT coalesce(max(seq), 0) FROM ledger) FROM meta "
            "WHERE name = 'generation' AND (SELECT value FROM meta WHERE name = 'secret') = ?",
            [self._secret],
        )
        if not rows:
            raise ReplacedError(self._database.name)
        return Position(*map(int, rows[0]))

    def live(self, mailbox: str, message: bytes) -> Lesson | None:
        rows = self._database.query(
            f"SELECT {_COLUMNS} FROM ledger WHERE mailbox = ? AND message = ? ORDER BY seq DESC LIMIT 1",
            [mailbox, message],
        )
        return lesson if rows and (lesson := _lesson(rows[0])).sign > 0 else None

    def first(self, message: bytes, label: Label) -> Lesson | None:
        """The live lesson, of any mailbox, by which the site has counted the message with that label."""
        rows = self._database.query(
            f"SELECT {_COLUMNS} {_LIVE} AND message = ? AND standing = ? AND label = ? LIMIT 1",
            [message, int(Standing.FIRST), int(label)],
        )
        return _lesson(rows[0]) if rows else None

    def all_live(self, table: str = "ledger") -> list[Lesson]:
        """In the order in which they were learned."""
        latest: dict[tuple[str, bytes], Lesson] = {}
        for lesson in map(_lesson, self._database.query(f"SELECT {_COLUMNS} FROM {table} ORDER BY seq")):
            latest.pop((lesson.mailbox, lesson.message), None)
            if lesson.sign > 0:
                latest[lesson.mailbox, lesson.message] = lesson
        return list(latest.values())

    def latest(self, mailbox: str, most: int) -> list[Lesson]:
        sql = f"SELECT {_COLUMNS} {_LIVE} AND mailbox = ? ORDER BY time DESC, seq DESC LIMIT ?"
        return [_lesson(row) for row in self._database.query(sql, [mailbox, most])]

    def census(self) -> list[tuple[str, Label, Origin, int, int]]:
        """For each mailbox, label and origin: how many live lessons, and the time of the oldest.

        The site's own lesson is left out where it only repeats a user's.
        """
        rows = self._database.query(
            f"SELECT mailbox, label, origin, count(*), min(time) {_LIVE} "
            f"AND (mailbox != '' OR standing = {Standing.FIRST:d}) GROUP BY 1, 2, 3"
        )
        return [(mailbox, Label(label), Origin(origin), n, time) for mailbox, label, origin, n, time in rows]

    def between(self, after: int, until: int) -> Iterator[Entry]:
        while after < until:
            rows = self._entry_rows(
                "seq > ? AND seq <= ? ORDER BY seq LIMIT ?", [after, until, _ROWS_AT_ONCE]
            )
            yield from map(self._entry, rows)
            after = rows[-1][-1] if rows else until

    def personal(self, mailbox: str, until: int, wanted: Callable[[Lesson], bool]) -> Iterator[Entry]:
        # "+ 0" keeps the planner on the mailbox's index.
        sql = f"SELECT {_COLUMNS} FROM ledger WHERE mailbox = ? AND seq + 0 <= ? ORDER BY seq + 0"
        return self.with_features(
            list(filter(wanted, map(_lesson, self._database.query(sql, [mailbox, until]))))
        )

    def feature_sizes(self) -> dict[int, int]:
        """The bytes that each row of `features` takes, near enough.

        Format 1 had no limit on them, so its rows count for none: an upgrade loses no lesson.
        """
        sql = "SELECT id, coalesce(length(keys) + length(repeats) + length(core), 0) FROM features"
        return dict(self._database.query(sql))

    def with_features(self, lessons: Sequence[Lesson]) -> Iterator[Entry]:
        for start in range(0, len(lessons), _ROWS_AT_ONCE):
            some = lessons[start : start + _ROWS_AT_ONCE]
            sql = f"SELECT id, {_FEATURE_COLUMNS} FROM features WHERE id IN ({', '.join('?' * len(some))})"
            rows = {row[0]: row[1:] for row in self._database.query(sql, [one.features_id for one in some])}
            yield from ((one, self._features(*rows.get(one.features_id, (None,) * 6))) for one in some)

    def append(self, after: int, lessons: Sequence[Lesson], table: str = "ledger") -> None:
        sql = f"INSERT INTO {table} (seq, {_COLUMNS}) VALUES (?{', ?' * len(Lesson._fields)})"
        if len(lessons) == 1:  # a batch costs PostgreSQL a round trip more
            self._database.query(sql, _row(after + 1, lessons[0]))
        else:
            self._database.execute_many(sql, starmap(_row, enumerate(lessons, after + 1)))

    def add_features(self, features: Features) -> int:
        """Call it in a transaction."""
        checks_id, members = _packed_checks(features.checks)
        database, noted = self._database, self._database.noted
        if checks_id not in noted:
            database.query("INSERT INTO checks VALUES (?, ?) ON CONFLICT DO NOTHING", [checks_id, members])
        number = (noted.get("features") or database.value("SELECT max(id) FROM features") or 0) + 1
        noted[checks_id] = noted["features"] = number
        marks = _pack(list(chain(*features.marks)))
        core = np.packbits(features.core).tobytes()
        row = [
            number,
            features.keys.tobytes(),
            features.repeats.tobytes(),
            core,
            marks,
            checks_id,
            features.sender,
        ]
        database.query(f"INSERT INTO features (id, {_FEATURE_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        return number

    def start_generation(self, lessons: Sequence[Lesson], *, before: Sequence[Lesson] = ()) -> Position:
        """Keep only `lessons`: live ones, with new weights. Rows that stay the same are not written again.

        `before` is kept aside, for undoing the run that asked for this.
        """
        database, generation = self._database, self.position().generation
        waiting = {(lesson.mailbox, lesson.message): lesson[-len(_WEIGHED) :] for lesson in lessons}
        dead, changed = [], []
        sql = f"SELECT seq, mailbox, message, {', '.join(_WEIGHED)} FROM ledger ORDER BY seq DESC"
        for row in database.query(sql):
            if (weighed := waiting.pop(row[1:3], None)) is None:
                dead.append(row[:1])
            elif weighed != row[3:]:
                changed.append((*_plain(weighed), row[0]))
        database.execute_many("DELETE FROM ledger WHERE seq = ?", dead)
        database.execute_many(f"UPDATE ledger SET {' = ?, '.join(_WEIGHED)} = ? WHERE seq = ?", changed)
        database.query("DELETE FROM ledger_before_replay")
        self.append(0, before, "ledger_before_replay")
        database.query("UPDATE meta SET value = ? WHERE name = 'generation'", [str(generation + 1)])
        database.query("DELETE FROM meta WHERE name = 'replay'")
        database.query("DELETE FROM counts")
        return self.position()

    def owe_replay(self) -> None:
        """Until the next generation, so that a replay that was cut short is made later."""
        self._database.query("INSERT INTO meta VALUES ('replay', 'owed') ON CONFLICT DO NOTHING")

    def is_replay_owed(self) -> bool:
        return bool(self._database.query("SELECT 1 FROM meta WHERE name = 'replay'"))

    def unused_features(self) -> list[int]:
        """No new lesson will use these either. Their numbers may be used again only in a later generation."""
        used = "SELECT features_id FROM ledger EXCEPT SELECT features_id FROM ledger_before_replay"
        return sorted(number for (number,) in self._database.query(f"SELECT id FROM features EXCEPT {used}"))

    def drop_features(self, numbers: Sequence[int]) -> None:
        self._database.execute_many("DELETE FROM features WHERE id = ?", ([number] for number in numbers))

    def mentions(self, mailbox: str) -> bool:
        """Whether any row, live or not, is this mailbox's."""
        tables = ("ledger", "ledger_before_replay")
        return any(
            self._database.query(f"SELECT 1 FROM {t} WHERE mailbox = ? LIMIT 1", [mailbox]) for t in tables
        )

    def count_before_replay(self) -> int:
        return int(self._database.value("SELECT max(seq) FROM ledger_before_replay") or 0)

    def _entry_rows(self, where: str, parameters: Sequence[object]) -> list[Row]:
        return self._database.query(
            f"SELECT {_COLUMNS}, {_FEATURE_COLUMNS}, seq FROM ledger LEFT JOIN features ON id = features_id "
            f"WHERE {where}",
            parameters,
        )

    def _entry(self, row: Row) -> Entry:
        return _lesson(row[:-7]), self._features(*row[-7:-1])

    def _features(
        self,
        keys: bytes | None,
        repeats: bytes,
        core: bytes | None,
        marks: bytes,
        checks_id: int,
        sender: int,
    ) -> Features:
        if keys is None or len(keys) != 4 * len(repeats) or len(marks) % 16:
            raise StoreError(f"{self._database.name}: a lesson's features are damaged; restore a backup")
        if checks_id not in self._checks:
            members = self._database.value("SELECT members FROM checks WHERE id = ?", [checks_id]) or b""
            self._checks[checks_id] = frozenset(np.frombuffer(members, "<i8").tolist())
        found = tuple(starmap(Mark, struct.iter_unpack("<qq", marks)))
        # Format 1 knew no core, so there all of a message is.
        bits = np.frombuffer(core or b"\xff" * len(repeats), np.uint8)
        return Features(
            np.frombuffer(keys, "<u4"),
            np.frombuffer(repeats, np.uint8),
            np.unpackbits(bits, count=len(repeats)).view(np.bool_),
            found,
            self._checks[checks_id],
            sender,
        )


def _pack(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)


@lru_cache(maxsize=16)
def _packed_checks(checks: frozenset[int]) -> tuple[int, bytes]:
    members = _pack(sorted(checks))
    return int.from_bytes(hashlib.sha256(members).digest()[:7]), members


def _plain(weighed: Row) -> Row:
    """The `_WEIGHED` columns without enums: PostgreSQL's driver would write their names."""
    features_id, behaviour, belief, credence, standing, *weights = weighed
    return (
        features_id,
        None if behaviour is None else int(behaviour),
        belief,
        credence,
        int(standing),
        *weights,
    )


def _row(seq: int, lesson: Lesson) -> Row:
    mailbox, message, label, origin, time = lesson[:5]
    return seq, mailbox, message, int(label), int(origin), time, *_plain(lesson[5:])


def _lesson(row: Row) -> Lesson:
    mailbox, message, label, origin, time, features_id, behaviour, belief, credence, standing, *weights = row
    behaviour = None if behaviour is None else _BEHAVIOURS[behaviour]
    taught = mailbox, message, _LABELS[label], _ORIGINS[origin], time, features_id
    return Lesson._make((*taught, behaviour, belief, credence, _STANDINGS[standing], *weights))
