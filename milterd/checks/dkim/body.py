"""Hash a body in its canonical form (RFC 6376 §3.4.3 and §3.4.4), in linear time and constant memory.

The digest is the one that dkimpy computes, but dkimpy takes 59 ms a megabyte, and seconds on a run of spaces.
"""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

_PIECE = 64 * 1024
_LF, _CR, _SPACE = b"\n\r "


def hash_body(raw: bytes, start: int, *, relaxed: bool) -> tuple[bytes, int]:
    """The SHA-256 and the length of the canonical form of `raw[start:]`."""
    pieces = _pieces(raw, start)
    digest = hashlib.sha256()
    length = 0
    for piece in _without_last_line_ends(_relax(pieces) if relaxed else pieces):
        digest.update(piece)
        length += len(piece)
    if length or not relaxed:  # an empty body stays empty only when relaxed
        digest.update(b"\r\n")
        length += 2
    return digest.digest(), length


def with_crlf(data: bytes) -> bytes:
    """Mail was signed as it travelled, but files and milters have bare line feeds."""
    octets = np.frombuffer(data, np.uint8)
    if data.startswith(b"\n") or ((octets[1:] == _LF) & (octets[:-1] != _CR)).any():
        return (data.replace(b"\r\n", b"\n") if b"\r" in data else data).replace(b"\n", b"\r\n")
    return data


def _pieces(raw: bytes, start: int) -> Iterator[bytes]:
    while start < len(raw):
        end = start + _PIECE + raw.startswith(b"\n", start + _PIECE)  # never between CR and LF
        yield with_crlf(raw[start:end])
        start = end


def _relax(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Make each run of blanks one space, and drop those at the end of a line."""
    held = b""  # a last space, whose fate the next piece decides
    for piece in pieces:
        piece = held + piece.replace(b"\t", b" ")
        if b" " in piece:
            octets = np.frombuffer(piece, np.uint8)
            space = octets == _SPACE
            drop = np.zeros_like(space)
            drop[:-1] = space[1:]
            drop[:-2] |= octets[2:] == _LF  # every LF has its CR by now
            drop &= space
            if drop.any():
                piece = octets[~drop].tobytes()
        held = b" " if piece.endswith(b" ") else b""
        yield piece.removesuffix(held)
    yield held


def _without_last_line_ends(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held = 0  # line ends that count only if more text follows
    for piece in pieces:
        end = len(piece.rstrip(b"\r\n"))
        # A CR on its own is text.
        end = len(piece) if piece.endswith(b"\r") else max(end, piece.rfind(b"\r\r", end) + 1)
        if end:
            for done in range(0, held, _PIECE):
                yield b"\r\n" * min(_PIECE, held - done)
            yield piece[:end]
            held = 0
        held += (len(piece) - end) // 2
