"""The stamp: a header that carries to the mailbox what was known only at delivery.

    v=2 id=… verdict=passed dkim=pass d=example.org aligned spf=fail d=example.net dmarc=fail why=reject s=…

It is signed with the store's key and bound to the message's identity, because mail that bypassed the filter
keeps whatever its sender wrote. Format 1 is the same, with DKIM as its only result.
"""

import hashlib
import hmac
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from milterd.checks.results import Result, Results
from milterd.message.headers import replace_headers
from milterd.message.read import Message, read_message

STAMP_HEADER = "X-Milterd-Stamp"

_LONGEST_STAMP = 998  # RFC 5322 §2.1.1
_MOST_STAMPS = 10
_STAMP = re.compile(r"(v=[12] id=([0-9a-f]{16}) verdict=(flagged|passed)([ -~]*)) s=([0-9a-f]{24})")
_RESULT = re.compile(r" ([a-z0-9-]+)=([a-z0-9-]+)(?: d=(\S+))?( aligned)?(?: why=([a-z0-9-]+))?")
_PLAIN_DOMAIN = re.compile(r"[a-z0-9._:/-]{1,120}")
_ADDED_BY_POSTFIX = frozenset({"message-id", "date", "from", "to"})  # always_add_missing_headers


@dataclass(frozen=True)
class Stamp:
    delivery_id: str
    flagged: bool
    results: Results

    @property
    def is_own(self) -> bool:
        return self.results.is_own


def write_stamp(secret: bytes, identity: bytes, flagged: bool, results: Results) -> str:
    text = f"v=2 id={os.urandom(8).hex()} verdict={'flagged' if flagged else 'passed'}"
    for name, (word, domain, aligned, detail) in results.items():
        text += f" {name}={word}"
        if _PLAIN_DOMAIN.fullmatch(domain):
            text += f" d={domain}"
        if aligned:
            text += " aligned"
        if detail:
            text += f" why={detail}"
    return f"{text} s={sign(secret, identity, text)}"


def read_stamp(secret: bytes, message: Message) -> Stamp | None:
    values = message.all_values("x-milterd-stamp")[:_MOST_STAMPS]
    matches = (_STAMP.fullmatch(" ".join(value[: 2 * _LONGEST_STAMP].split())) for value in values)
    stamps = [found.groups() for found in matches if found]
    for identity in _identities(message) if stamps else ():
        for text, delivery_id, verdict, results, signature in stamps:
            if hmac.compare_digest(signature, sign(secret, identity, text)):
                return Stamp(delivery_id, verdict == "flagged", _read_results(results))
    return None


def _read_results(text: str) -> Results:
    return Results(
        (name, Result(word, domain, bool(aligned), detail))
        for name, word, domain, aligned, detail in _RESULT.findall(text)
        if word != "unchecked"  # as format 1 put it
    )


def _identities(message: Message) -> Iterator[bytes]:
    """Its own, and then those that it had before Postfix appended the headers that it lacked."""
    yield message.identity
    added = frozenset[str]()
    for name, _ in reversed(message.all_headers):
        if name not in _ADDED_BY_POSTFIX - added:
            break
        added |= {name}
        yield read_message(b"".join(replace_headers(message.raw, added, ()))).identity


def sign(secret: bytes, identity: bytes, text: str) -> str:
    return hashlib.blake2b(identity + text.encode(), key=secret, digest_size=12).hexdigest()
