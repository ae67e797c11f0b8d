"""The site's counts as packed arrays, so that a process starts without summing the whole ledger.

A snapshot is only ever a short cut: the ledger after it completes it, and a damaged one is passed over.
"""

import zlib

import numpy as np

from milterd.classifier.models import SiteModel
from milterd.store.database import Database

_CHUNK = 1 << 20


class Snapshots:
    def __init__(self, database: Database) -> None:
        self._database = database

    def seq(self, method: str) -> int:
        """How far into the ledger the saved counts reach."""
        return int(self._database.value("SELECT seq FROM counts WHERE method = ? LIMIT 1", [method]) or 0)

    def save(self, method: str, seq: int, model: SiteModel) -> None:
        self._database.query("DELETE FROM counts WHERE method = ?", [method])
        rows = (
            (
                method,
                part,
                at,
                seq,
                len(data),
                _checksum(data[at : at + _CHUNK]),
                bytes(data[at : at + _CHUNK]),
            )
            for part, data in model.pack().items()
            for at in range(0, len(data), _CHUNK)
        )
        self._database.execute_many("INSERT INTO counts VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def load(self, method: str) -> tuple[SiteModel, int]:
        parts: dict[str, memoryview] = {}
        seq = missing = 0
        sql = "SELECT part, position, seq, size, checksum FROM counts WHERE method = ?"
        for part, at, seq, size, checksum in self._database.query(sql, [method]):  # noqa: B007
            data = self._database.value(
                "SELECT data FROM counts WHERE method = ? AND part = ? AND position = ?", [method, part, at]
            )
            if part not in parts:
                parts[part] = np.empty(size, np.uint8).data
                missing += size
            if _checksum(data) == checksum:
                parts[part][at : at + len(data)] = data
                missing -= len(data)
        if missing or parts.keys() != set(SiteModel.PARTS):
            return SiteModel(), 0
        return SiteModel.unpack(parts), seq


def _checksum(data: bytes | memoryview) -> int:
    """A sum of 64-bit words, because a CRC would take longer than the reading does."""
    whole = len(data) // 8
    total = int(np.frombuffer(data, "<i8", whole).sum())
    return total ^ zlib.crc32(data[8 * whole :])
