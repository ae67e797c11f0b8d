"""The stamp: a header that carries to the mailbox what was known only at delivery.

It is signed with the store's key and bound to the message's identity, because mail that bypassed the filter
keeps whatever its sender wrote.
"""

import hashlib
import hmac
import os
import re
from dataclasses import dataclass

from milterd.checks.dkim.result import UNCHECKED, DkimResult
from milterd.message.read import Message

STAMP_HEADER = "X-Milterd-Stamp"

_STAMP = re.compile(
    r"(v=1 id=([0-9a-f]{16}) verdict=(flagged|passed) dkim=([a-z]+)(?: d=([a-z0-9._-]+))?( aligned)?) "
    r"s=([0-9a-f]{24})"
)
_PLAIN_DOMAIN = re.compile(r"[a-z0-9._-]{1,253}")


@dataclass(frozen=True)
class Stamp:
    delivery_id: str
    flagged: bool
    dkim: DkimResult


def write_stamp(secret: bytes, identity: bytes, flagged: bool, dkim: DkimResult) -> str:
    verdict = "flagged" if flagged else "passed"
    text = (
        f"v=1 id={os.urandom(8).hex()} verdict={verdict} dkim={dkim.result if dkim.checked else 'unchecked'}"
    )
    if dkim.domain and _PLAIN_DOMAIN.fullmatch(dkim.domain):
        text += f" d={dkim.domain}"
    if dkim.aligned:
        text += " aligned"
    return f"{text} s={_signature(secret, identity, text)}"


def read_stamp(secret: bytes, message: Message) -> Stamp | None:
    for name, value in message.all_headers:
        if name != "x-milterd-stamp" or not (found := _STAMP.fullmatch(" ".join(value.split()))):
            continue
        text, delivery_id, verdict, result, domain, aligned, signature = found.groups("")
        if hmac.compare_digest(signature, _signature(secret, message.identity, text)):
            dkim = UNCHECKED if result == "unchecked" else DkimResult(result, domain, bool(aligned))
            return Stamp(delivery_id, verdict == "flagged", dkim)
    return None


def _signature(secret: bytes, identity: bytes, text: str) -> str:
    return hashlib.blake2b(identity + text.encode(), key=secret, digest_size=12).hexdigest()
