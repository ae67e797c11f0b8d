"""The framing of DATA (RFC 5321 §4.1.1.4 and §4.5.2), in bulk and with no I/O.

Only CRLF.CRLF ends a message. Other servers also take a bare CR or LF before a dot for a line end, which
would let one message smuggle in a second, so such a line end is mended to CRLF. No other byte is changed.
"""

import re
from collections.abc import Iterable, Iterator

_END = b"\r\n.\r\n"
# Dots are rarer than line ends, so this is several times faster than a search for the pair.
_DOT_AFTER_LINE_END = re.compile(rb"\.(?<=[\r\n]\.)")
# A sender whose lines end in LF doubles the dot after it, and Postfix undoes that too.
_BARE_LF_AND_DOT = re.compile(rb"\n(?<!\r\n)\.\.?")
_BARE_CR_AND_LONE_DOT = re.compile(rb"\r\.(?![^\r\n])")
# Where a cut splits none of the patterns above. Any four bytes have such a place.
_SAFE_CUT = re.compile(rb"\r|(?<!\r)\n|(?<=[^\r\n]{2})")


class DataDecoder:
    """Turns what follows one DATA command into the message, however the input is split."""

    def __init__(self) -> None:
        self._held = b"\r\n"  # the DATA command's own line end, so that the first line is like any other
        self._unwanted = 2

    def feed(self, data: bytes) -> tuple[bytes, bytes | None]:
        """More of the message; and once it has ended, the bytes that came after it."""
        data = self._held + data
        end = data.find(_END) if b"." in data else -1
        if end >= 0:
            return self._decode(data[: end + 2]), data[end + len(_END) :]
        safe = _SAFE_CUT.search(data, len(data) - 8) if len(data) >= 10 else None
        cut = safe.start() if safe else 0
        self._held = data[cut:]
        return self._decode(data[:cut]) if cut else b"", None

    def _decode(self, data: bytes) -> bytes:
        if _has_leading_dot(data):
            data = data.replace(b"\r\n.", b"\r\n")
            data = _BARE_CR_AND_LONE_DOT.sub(b"\r\n.", _BARE_LF_AND_DOT.sub(b"\r\n.", data))
        unwanted, self._unwanted = self._unwanted, 0
        return data[unwanted:]


def encode_data(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """What to send after DATA for the message that `pieces` make up, with the final dot."""
    ready, before = b"", b"\r\n"
    for count, piece in enumerate(pieces):
        if count:
            yield ready  # even if empty: the sender lets others work between pieces
        ready = piece.replace(b"\n.", b"\n..") if _has_leading_dot(piece) else piece
        if piece.startswith(b".") and before.endswith(b"\n"):
            ready = b"." + ready
        before = (before + piece[-2:])[-2:]
    yield ready + (b".\r\n" if before == b"\r\n" else _END)


def _has_leading_dot(data: bytes) -> bool:
    return b"." in data and _DOT_AFTER_LINE_END.search(data) is not None  # base64 has no dot at all
