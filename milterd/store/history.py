"""The history: a row for each delivered copy, and what its user then did. It holds no message's body.

A search reads only the narrow `history` table. All that is shown of a copy is one JSON value in
`history_details`, so a new field of `Details` needs no migration.
"""

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from milterd.config.durations import DAY
from milterd.config.history import HistorySettings
from milterd.store.database import Database, Row

_NANOSECONDS = 1_000_000_000
_REMOVED_AT_ONCE = 5_000  # so that other writers wait only a moment
_UNSTORABLE = re.compile("[\0\n\ud800-\udfff]")
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Action(StrEnum):
    """What happened to a copy after delivery."""

    JUNKED = "junked"
    RESCUED = "rescued"
    SWEPT = "swept"
    ANSWERED = "answered"
    READ = "read"
    DELETED = "deleted"


_MOVES = f"('{Action.JUNKED}', '{Action.RESCUED}', '{Action.SWEPT}')"
# What was done before a delivery was done to an earlier copy of the same message.
_ACTION_OF_COPY = "a.mailbox = h.mailbox AND a.message = h.message AND a.noted >= h.id"


class Details(NamedTuple):
    """What was known at delivery. Stored by position: add a field at the end, with a default."""

    sender_name: str = ""
    sender: str = ""
    subject: str = ""
    message_id: str = ""
    queue_id: str = ""
    stamp_id: str = ""  # finds the copy in its mailbox
    probability: float | None = None
    filed: bool = False  # it has the header on which Sieve files it in Junk
    checks: Mapping[str, str] = {}
    is_verified: bool = False  # a check vouches for the address in From
    is_disputed: bool = False  # a check speaks against it
    decided_by: str = "classifier"  # or a step of the policy, whose sentence is then the one reason
    ignored: str = ""  # a sentence on an allow entry that did not count
    reasons: Sequence[tuple[float, str]] = ()  # log-odds toward spam, and words


class Copy(NamedTuple):
    """One message, as delivered to one mailbox."""

    id: int  # the time of delivery, in nanoseconds
    mailbox: str
    outcome: str
    message: bytes  # its identity; empty if it was not read
    details: Details
    action: Action | None = None

    @property
    def time(self) -> float:
        return self.id / _NANOSECONDS

    @property
    def name(self) -> str:
        """The id as it is shown: JSON's readers would round so large a number."""
        return f"{self.id:016x}"

    @property
    def is_in_junk(self) -> bool:
        """As far as milterd knows."""
        if self.action in (Action.JUNKED, Action.SWEPT, Action.RESCUED):
            return self.action is not Action.RESCUED
        return self.details.filed

    @property
    def counts_as_spam(self) -> bool:
        """By its last move, or else by its verdict."""
        return self.is_in_junk or (self.outcome == "flagged" and self.action is not Action.RESCUED)


@dataclass(frozen=True)
class Search:
    """Every part that is given must hold. A text may stand anywhere in its field, in any letter case."""

    mailbox: str | None = None
    sender: str = ""
    subject: str = ""
    text: str = ""  # in the sender, the subject or the queue ID
    outcome: str = ""
    action: Action | None = None
    messages: Sequence[bytes] | None = None  # by their identities
    since: float = 0
    before_id: int | None = None


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, copies: Sequence[Copy]) -> None:
        """Adding a copy again changes nothing."""
        rows = [(c.id, _storable(c.mailbox), c.outcome, c.message, _searched(c.details)) for c in copies]
        details = [(copy.id, _to_json(copy.details)) for copy in copies]
        with self._database.transaction():
            self._database.insert_new("history", rows)
            self._database.insert_new("history_details", details)

    def search(self, search: Search, most: int) -> list[Copy]:
        """Newest first."""
        conditions: dict[str, object] = {"id >= ?": _id_at(search.since)}
        if search.before_id is not None:
            conditions["id < ?"] = search.before_id
        if search.mailbox is not None:
            conditions["mailbox = ?"] = _storable(search.mailbox)
        if search.outcome:
            conditions["outcome = ?"] = search.outcome
        if search.action:
            conditions[f"(SELECT action FROM actions a WHERE {_ACTION_OF_COPY}) = ?"] = str(search.action)
        where, parameters = list(conditions), list(conditions.values())
        if search.messages is not None:
            where.append(f"message IN ({', '.join('?' * len(search.messages)) or 'NULL'})")
            parameters += search.messages
        for text, pattern in (
            (search.sender, "%{}%\n%\n%"),
            (search.subject, "%\n%{}%\n%"),
            (search.text, "%{}%"),
        ):
            if text := text.strip():
                where.append(r"searched LIKE ? ESCAPE '\'")
                parameters.append(pattern.format(re.sub(r"[\\%_]", r"\\\g<0>", _storable(text).casefold())))
        return self._copies(f"{' AND '.join(where)} ORDER BY id DESC LIMIT ?", [*parameters, most])

    def get(self, name: str) -> Copy | None:
        found = self._copies("id = ?", [number]) if (number := id_named(name)) else []
        return found[0] if found else None

    def note_action(self, mailbox: str, message: bytes, action: Action) -> None:
        """A move replaces whatever was noted. Nothing else replaces a move."""
        with self._database.transaction():
            self._database.query(
                "INSERT INTO actions VALUES (?, ?, ?, ?) ON CONFLICT (mailbox, message) "
                "DO UPDATE SET action = excluded.action, noted = excluded.noted "
                f"WHERE excluded.action IN {_MOVES} OR actions.action NOT IN {_MOVES}",
                [mailbox, message, str(action), time.time_ns()],
            )

    def expire(self, settings: HistorySettings) -> None:
        """Remove what is past the limits. Call it outside a transaction: it makes short ones of its own."""
        database, now = self._database, time.time()
        oldest = _id_at(now - settings.keep_days * DAY if settings.enabled else now)
        self._remove_before(oldest)
        self.trim(settings)
        with database.transaction():
            database.query("DELETE FROM actions WHERE noted < ?", [oldest])

    def trim(self, settings: HistorySettings) -> None:
        """Keep to `max_rows`."""
        sql = "SELECT id FROM history ORDER BY id DESC LIMIT 1 OFFSET ?"
        if newest_surplus := self._database.value(sql, [settings.max_rows]):
            self._remove_before(newest_surplus + 1)

    def erase(self, mailbox: str) -> None:
        """Its details. `Store.erase` finds the other tables' rows by their mailbox."""
        sql = "DELETE FROM history_details WHERE id IN (SELECT id FROM history WHERE mailbox = ?)"
        self._database.query(sql, [mailbox])

    def _remove_before(self, end: int) -> None:
        database = self._database
        sql = "SELECT max(id) FROM (SELECT id FROM history WHERE id < ? ORDER BY id LIMIT ?) oldest"
        while last := database.value(sql, [end, _REMOVED_AT_ONCE]):
            with database.transaction():
                database.query("DELETE FROM history WHERE id <= ?", [last])
                database.query("DELETE FROM history_details WHERE id <= ?", [last])

    def _copies(self, where: str, parameters: Sequence[object]) -> list[Copy]:
        rows = self._database.query(
            "SELECT h.id, h.mailbox, outcome, h.message, details, action "
            f"FROM (SELECT id, mailbox, outcome, message FROM history h WHERE {where}) h "
            f"JOIN history_details d ON d.id = h.id LEFT JOIN actions a ON {_ACTION_OF_COPY} ORDER BY 1 DESC",
            parameters,
        )
        return list(map(_copy, rows))


def id_named(name: str) -> int | None:
    """The id of the copy that has this `name`, or None if that is no name."""
    return int(name, 16) if re.fullmatch("[0-7][0-9a-f]{15}", name) else None


def _id_at(moment: float) -> int:
    return min(max(int(moment * _NANOSECONDS), 0), 2**63 - 1)


def _storable(text: str) -> str:
    """Mail can hold NUL and bytes that are not UTF-8, which the databases do not take as text."""
    return text if text.isprintable() else _UNSTORABLE.sub("?", text)


def _searched(details: Details) -> str:
    sender = _storable(f"{details.sender_name} <{details.sender}>")
    return f"{sender}\n{_storable(details.subject)}\n{_storable(details.queue_id)}".casefold()


def _copy(row: Row) -> Copy:
    number, mailbox, outcome, message, details, action = row
    # A newer release on another host may write more fields.
    known = json.loads(details)[: len(Details._fields)]
    return Copy(number, mailbox, outcome, message, Details(*known), Action(action) if action else None)
