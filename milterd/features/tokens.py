"""Split text into tokens and hash them, a whole message at a time in NumPy.

A token is a run of letters and digits, or one punctuation mark. These hashes are part of the stored format.
"""

import hashlib
import string
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
_STAND_ALONE = ((0xA1, 0xC0), (0xE00, 0xF00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x2000, 0x10FFFF))
# UTF-8 keeps the order of characters, so their first four bytes can be compared as they stand.
# The last range has no end.
_EDGES_OF_ALONE = np.frombuffer(
    b"".join(chr(code).encode().ljust(4, b"\0") for code in chain(*_STAND_ALONE))[:-4], ">u4"
).astype(np.uint32)
# By its first byte, the size of a character that may stand alone.
_BYTES_IF_ALONE = bytes(
    4 if byte >= 0xF0 else 3 if byte >= 0xE0 else 2 * (byte == 0xC2) for byte in range(256)
)

_PADDING = b" " * 16
_WINDOW, _HALF_WINDOW = np.dtype(np.complex128), np.dtype("<u8")  # any type of 16 bytes would do
_MASKS = np.frombuffer(b"".join(b"\xff" * size + bytes(16 - size) for size in range(17)), _WINDOW)
# NumPy converts a plain number anew at each use, which takes as long as the work on a short message.
_STEM_BYTES = np.array(5, np.intp)
_STEM_MASK = np.array((1 << 8 * int(_STEM_BYTES)) - 1, np.uint64)
_MIX = np.array(0x9E3779B97F4A7C15, np.uint64)
_PAIR_MIX = np.array(0xD6E8FEB86659FD93, np.uint64)
_LINE_BREAK = np.array(10, np.uint64)
_HALF = np.array(32, np.uint64)
_LETTER_BIT = np.array(_LETTER, np.uint8)


class Tokens(NamedTuple):
    data: bytes
    starts: NDArray[np.intp]
    sizes: NDArray[np.intp]
    heads: Hashes  # each token's first eight bytes
    hashes: Hashes
    lines: list[int]  # the tokens that are line breaks

    def stems(self, start: int, end: int) -> tuple[Hashes, NDArray[np.intp]]:
        """The first letters of each long word, which its other forms share; and its place after `start`."""
        places = (self.sizes[start:end] > _STEM_BYTES).nonzero()[0]
        stems = self.heads[start:end][places]
        stems &= _STEM_MASK
        return stems, places

    def spelled(self) -> list[str]:
        spans = zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return [self.data[at : at + size].decode(errors="replace").strip() for at, size in spans]


def tokenize(lines: bytes) -> Tokens:
    """`lines` is UTF-8, and starts with a line break. A token is known by its first 16 bytes."""
    data = lines + _PADDING
    classes = np.frombuffer((b" " + data).translate(_CLASSES), np.uint8)
    here, before = classes[1:], classes[:-1]
    within_word = here & before & _LETTER_BIT
    if not lines.isascii():
        _set_apart(data, within_word)
    starts = (here > within_word).nonzero()[0]
    sizes = (before > within_word).nonzero()[0]
    sizes -= starts
    # Every offset of the text, seen as the 16 bytes that start there.
    halves: Hashes = np.ndarray(len(lines), _WINDOW, data, 0, (1,))[starts].view(_HALF_WINDOW)
    halves &= _MASKS.take(sizes, mode="clip").view(_HALF_WINDOW)
    heads = halves[::2]
    hashes = heads * _MIX
    hashes += halves[1::2] * _PAIR_MIX
    hashes ^= hashes >> _HALF
    return Tokens(data, starts, sizes, heads, hashes, (heads == _LINE_BREAK).nonzero()[0].tolist())


def _set_apart(data: bytes, within_word: NDArray[np.uint8]) -> None:
    """End a word before and after each character that stands alone."""
    sizes = np.frombuffer(data.translate(_BYTES_IF_ALONE), np.uint8)
    starts = sizes.astype(np.bool_).nonzero()[0]
    if len(starts):
        characters = np.ndarray(len(data) - 3, ">u4", data, 0, (1,))[starts]
        starts = starts[_EDGES_OF_ALONE.searchsorted(characters, "right") & 1 == 1]
        within_word[starts] = within_word[starts + sizes[starts]] = 0


def pairs(hashes: Hashes) -> Hashes:
    paired = hashes[:-1] * _PAIR_MIX
    paired += hashes[1:]
    return paired


def scramble(hashes: Hashes) -> None:
    """Afterwards the top bits depend on all of the input."""
    hashes *= _MIX


def name_hash(name: str) -> int:
    """63 bits, which both databases take as an integer."""
    return int.from_bytes(hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest()) >> 1
