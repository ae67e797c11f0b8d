"""Read a DKIM key record (RFC 6376 §3.6.1), refusing keys that are too weak or too costly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dkim

SHORTEST_RSA = 1024  # RFC 8301 §3.2
LONGEST_RSA = 8192
_LONGEST_EXPONENT = 64  # bits; the time to verify grows with it, and real keys have 17
_MOST_RECORDS = 5
_LONGEST_RECORD = 4096  # dkimpy reads numbers in quadratic time


@dataclass(frozen=True)
class Key:
    public: Any  # as dkimpy holds it
    bits: int
    kind: bytes  # k=
    flags: list[bytes]  # t=


def read_key(records: Sequence[str]) -> Key | str:
    """The key among a name's TXT records, or the result that any signature naming it gets."""
    keys = [_read_record(record.encode(errors="surrogateescape")) for record in records[:_MOST_RECORDS]]
    return next((key for key in keys if isinstance(key, Key)), keys[0] if keys else "permerror")


def _read_record(record: bytes) -> Key | str:
    if len(record) > _LONGEST_RECORD:
        return "policy"
    try:
        tags = dkim.parse_tag_value(record)
        # dkimpy takes s= for one word, but it is a list.
        services = colon_list(tags.pop(b"s", b"*"))
        public, bits, kind, _ = dkim.evaluate_pk("", b";".join(map(b"=".join, tags.items())))
    # dkimpy lets the last three escape on a malformed key.
    except (dkim.DKIMException, dkim.InvalidTagValueList, ValueError, KeyError, AssertionError):
        return "permerror"
    if {b"*", b"email"}.isdisjoint(services) or b"sha256" not in colon_list(tags.get(b"h", b"sha256")):
        return "permerror"
    if kind == b"rsa" and not (
        SHORTEST_RSA <= bits <= LONGEST_RSA and public["publicExponent"].bit_length() <= _LONGEST_EXPONENT
    ):
        return "policy"
    return Key(public, bits, kind, colon_list(tags.get(b"t", b"")))


def colon_list(value: bytes) -> list[bytes]:
    return [item.strip() for item in value.lower().split(b":")]
