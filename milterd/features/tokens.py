"""Split text into tokens and hash them, a whole message at a time in NumPy.

A token is a run of letters and digits, or one punctuation mark. These hashes are part of the stored format.
"""

import hashlib
import string
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from milterd.message.text import code_points

Hashes = NDArray[np.uint64]

_SPACE, _LETTER, _MARK = range(3)
_PUNCTUATION = string.punctuation.replace("_", "").encode()
_CLASSES = bytes(
    _MARK if byte in _PUNCTUATION + b"\n" else _SPACE if byte <= 32 else _LETTER for byte in range(256)
)
WORDS_ONLY = bytes.maketrans(
    _PUNCTUATION + string.ascii_uppercase.encode(), b" " * len(_PUNCTUATION) + string.ascii_lowercase.encode()
)
# Symbols, and scripts without spaces: each character is a token, so that pairs stand in for words.
_STANDS_ALONE = np.zeros(0x2001, np.bool_)  # the last entry stands for all later characters
_STANDS_ALONE[np.r_[0xA1:0xC0, 0xE00:0xF00, 0x1000:0x10A0, 0x1780:0x1800, 0x2000]] = True

_PADDING = b" " * 16
_WINDOW, _HALF_WINDOW = np.dtype(np.complex128), np.dtype("<u8")  # any type of 16 bytes would do
_MASKS = np.frombuffer(b"".join(b"\xff" * size + bytes(16 - size) for size in range(17)), _WINDOW)
_STEM_BYTES = 5
_STEM_MASK = np.uint64((1 << 8 * _STEM_BYTES) - 1)
_MIX = np.uint64(0x9E3779B97F4A7C15)
_PAIR_MIX = np.uint64(0xD6E8FEB86659FD93)
_LINE_BREAK = np.uint64(10)
_HALF = np.uint64(32)


class Tokens(NamedTuple):
    data: bytes
    starts: NDArray[np.intp]
    sizes: NDArray[np.intp]
    heads: Hashes  # each token's first eight bytes
    hashes: Hashes
    lines: list[int]  # the tokens that are line breaks

    def stems(self, start: int, end: int) -> Hashes:
        """A word's first letters, which its other forms share."""
        long = self.heads[start:end][self.sizes[start:end] > _STEM_BYTES]
        long &= _STEM_MASK
        return long

    def spelled(self) -> list[str]:
        spans = zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return [self.data[at : at + size].decode(errors="replace").strip() for at, size in spans]


def encode(text: str) -> bytes:
    """UTF-8, with spaces around each character that stands alone."""
    if not text.isascii():
        codes = code_points(text)
        alone = _STANDS_ALONE.take(codes, mode="clip")
        if alone.any():
            text = _spaced(codes, alone)
    return text.encode(errors="replace")


def _spaced(codes: NDArray[np.uint32], alone: NDArray[np.bool_]) -> str:
    steps = np.ones(len(codes), np.intp)
    steps[1:] += alone[1:] | alone[:-1]
    places = steps.cumsum()
    spaced = np.full(places[-1] + 2, ord(" "), "<u4")
    spaced[places] = codes
    return spaced[int(not alone[0]) : len(spaced) - (not alone[-1])].tobytes().decode("utf-32-le", "replace")


def tokenize(lines: bytes) -> Tokens:
    """`lines` starts with a line break. A token is known by its first 16 bytes."""
    data = lines + _PADDING
    classes = np.frombuffer((b" " + data).translate(_CLASSES), np.uint8)
    here, before = classes[1:], classes[:-1]
    edges = (here * before != _LETTER).nonzero()[0]
    chosen = here.take(edges).astype(np.bool_).nonzero()[0]
    starts = edges.take(chosen)
    sizes = edges[1:].take(chosen)
    sizes -= starts
    # Every offset of the text, seen as the 16 bytes that start there.
    halves: Hashes = np.ndarray(len(lines), _WINDOW, data, 0, (1,))[starts].view(_HALF_WINDOW)
    halves &= _MASKS.take(sizes, mode="clip").view(_HALF_WINDOW)
    heads = halves[::2]
    hashes = heads * _MIX
    hashes += halves[1::2] * _PAIR_MIX
    hashes ^= hashes >> _HALF
    return Tokens(data, starts, sizes, heads, hashes, (heads == _LINE_BREAK).nonzero()[0].tolist())


def pairs(hashes: Hashes) -> Hashes:
    return hashes[:-1] * _PAIR_MIX + hashes[1:]


def scramble(hashes: Hashes) -> Hashes:
    """Afterwards the top bits depend on all of the input."""
    return hashes * _MIX


def name_hash(name: str) -> int:
    """63 bits, which both databases take as an integer."""
    return int.from_bytes(hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest()) >> 1
