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
# NumPy converts a plain number anew at each use, which takes as long as the work on a short message.
_STEM_BYTES = np.array(5, np.intp)
_STEM_MASK = np.array((1 << 8 * 5) - 1, np.uint64)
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
    within_word = here & before & _LETTER_BIT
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
