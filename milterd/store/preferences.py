"""What commands and pages set for a mailbox, or with "" for the site: lists, a threshold, and filing."""

import dataclasses
import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, get_args

from milterd.store.database import Database

ListName = Literal["allow", "allow_unverified", "deny"]
LIST_NAMES: tuple[ListName, ...] = get_args(ListName)


@dataclass(frozen=True)
class Preferences:
    """An entry is spelled as `config.rules.sender_entry` gives it, and stands on one list only."""

    allow: tuple[str, ...] = ()
    allow_unverified: tuple[str, ...] = ()  # these count even if nothing vouches for From
    deny: tuple[str, ...] = ()
    threshold: float | None = None  # None: the site's
    files_spam: bool = True  # False: spam is marked, but stays in the inbox


class PreferenceStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def revision(self) -> int:
        """Another number after every change. It is random, so that a restored backup shows as one too."""
        return int(self._database.value("SELECT value FROM meta WHERE name = 'preferences'") or 0)

    def everyone(self) -> dict[str, Preferences]:
        return self._read("", [])

    def of(self, mailbox: str) -> Preferences:
        return self._read("WHERE mailbox = ?", [mailbox]).get(mailbox, Preferences())

    def put_entry(self, mailbox: str, entry: str, list_name: ListName) -> None:
        self._change(
            "INSERT INTO sender_entries VALUES (?, ?, ?) "
            "ON CONFLICT (mailbox, entry) DO UPDATE SET list = excluded.list",
            [mailbox, entry, list_name],
        )

    def remove_entry(self, mailbox: str, entry: str) -> None:
        self._change("DELETE FROM sender_entries WHERE mailbox = ? AND entry = ?", [mailbox, entry])

    def put_settings(self, mailbox: str, threshold: float | None, files_spam: bool) -> None:
        self._change(
            "INSERT INTO user_settings VALUES (?, ?, ?) ON CONFLICT (mailbox) "
            "DO UPDATE SET threshold = excluded.threshold, files_spam = excluded.files_spam",
            [mailbox, threshold, int(files_spam)],
        )

    def erase(self, mailbox: str) -> None:
        for table in ("sender_entries", "user_settings"):
            self._change(f"DELETE FROM {table} WHERE mailbox = ?", [mailbox])

    def _change(self, sql: str, parameters: list[object]) -> None:
        with self._database.transaction():
            self._database.query(sql, parameters)
            self._database.query(
                "INSERT INTO meta VALUES ('preferences', ?) "
                "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                [str(int.from_bytes(os.urandom(7)))],
            )

    def _read(self, where: str, parameters: list[object]) -> dict[str, Preferences]:
        query = self._database.query
        with self._database.transaction(write=False):
            entries = query(f"SELECT mailbox, entry, list FROM sender_entries {where} ORDER BY 2", parameters)
            settings = query(f"SELECT mailbox, threshold, files_spam FROM user_settings {where}", parameters)
        lists = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
        for mailbox, entry, list_name in entries:
            lists[mailbox][list_name].append(entry)
        found = {
            mailbox: Preferences(tuple(own["allow"]), tuple(own["allow_unverified"]), tuple(own["deny"]))
            for mailbox, own in lists.items()
        }
        for mailbox, threshold, files_spam in settings:
            own = found.get(mailbox, Preferences())
            found[mailbox] = dataclasses.replace(own, threshold=threshold, files_spam=bool(files_spam))
        return found
