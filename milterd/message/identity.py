"""A message's identity: a digest of what delivery leaves alone.

Stamps and lessons hold it, so the same bytes must give the same identity in every release. That is why it
decodes headers by itself, and does not follow when the reader learns to decode more.
"""

import binascii
import hashlib
import re
from collections.abc import Mapping
from itertools import repeat

from milterd.message.provenance import without_spam_tag
from milterd.message.transfer import decode_base64, decode_charset

# Message-ID by itself can be absent, or copied by a forger.
_IDENTIFYING = ("from", "to", "cc", "reply-to", "date", "subject", "message-id", "content-type")
_SUBJECT = _IDENTIFYING.index("subject")
# Servers change line ends and fold long lines, Dovecot serves NUL as 0x80, and mbox quotes with ">".
_UNSTABLE_BYTES = b"\r\n\t \0\x80>"
_HASHED_AT_ONCE = 256 * 1024
_ENCODED_WORD = re.compile(r"=\?([^?\s]{0,60})\?([BbQq])\?([^?]*+)\?=")


def identity_of(fields: Mapping[str, str], raw: bytes, body: int) -> bytes:
    """`fields` has the first header of each name, not decoded."""
    values = [
        _decoded(value) if "=?" in value else value for value in map(fields.get, _IDENTIFYING, repeat(""))
    ]
    values[_SUBJECT] = without_spam_tag(values[_SUBJECT])
    digest = hashlib.sha256("\x01".join([*values, ""]).encode().translate(None, _UNSTABLE_BYTES))
    for at in range(body, len(raw), _HASHED_AT_ONCE):
        digest.update(raw[at : at + _HASHED_AT_ONCE].translate(None, _UNSTABLE_BYTES))
    return digest.digest()[:16]


def _decoded(value: str) -> str:
    pieces = _ENCODED_WORD.split(value)
    decoded = [pieces[0]]
    run: list[bytes] = []
    for at in range(1, len(pieces), 4):
        charset, encoding, payload, after = pieces[at : at + 4]
        data = payload.encode()
        run.append(decode_base64(data) if encoding in "Bb" else binascii.a2b_qp(data, header=True))
        following = pieces[at + 4].lower() if at + 4 < len(pieces) and not after.strip() else None
        if following != charset.lower():
            decoded.append(decode_charset(b"".join(run), charset.partition("*")[0]))
            decoded.append(after if following is None else "")
            run.clear()
    return "".join(decoded).replace("\n", " ")
