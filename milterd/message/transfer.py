"""Undo a Content-Transfer-Encoding (RFC 2045 §6) as leniently as mail clients do."""

import binascii
import re
import string

_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/=".encode()))
_LIST_FOOTER = re.compile(rb"\n(?:--|__)")
_MOST_PADDED_PIECES = 100_000


def decode_transfer(data: bytes, encoding: str) -> bytes:
    if encoding.startswith("base64"):
        return decode_base64(_LIST_FOOTER.split(data, maxsplit=1)[0])
    if encoding.startswith("quoted-printable"):
        # RFC 2045 §6.7: a transport may have added a space after a soft line break's "=".
        return binascii.a2b_qp(data.replace(b"= \r\n" if b"\r" in data else b"= \n", b""))
    return data


def decode_base64(data: bytes) -> bytes:
    """Padding may be missing, or stand in the middle where a sender encoded line by line."""
    pieces = data.translate(None, _NOT_BASE64).split(b"=", _MOST_PADDED_PIECES)[:_MOST_PADDED_PIECES]
    whole_bytes = (piece[:-1] if len(piece) % 4 == 1 else piece for piece in pieces if piece)
    return b"".join(binascii.a2b_base64(piece + b"=" * (-len(piece) % 4)) for piece in whole_bytes)
