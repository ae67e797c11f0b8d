"""Fold text into the one spelling that features and rules compare."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

_INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\ufe00-\ufe0f\ufeff\U000e0000-\U000e0fff]+"
)
_INSIDE_LATIN_WORD = re.compile(f"[A-Za-z](?!\xad[A-Za-z]){_INVISIBLE.pattern}[A-Za-z]")
# What composition leaves over is decoration: strike-throughs and piled-up accents.
_STRAY_MARKS = re.compile("[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff]+")
_PLAIN_FORMS = {
    **str.maketrans("‘’‚“”„‐‑‒–—−", "'''\"\"\"------"),
    **str.maketrans("ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢɑɡı", "abcdefghijklmnoprstuvwyzagi"),
    **{first + n: ord("a") + n for first in map(ord, "🅐🅰") for n in range(26)},
    **dict.fromkeys(map(ord, "\u115f\u1160\u2800"), ord(" ")),  # letters that are drawn as a blank
}
_CONTROLS = bytes(byte for byte in (*range(32), 127) if not chr(byte).isspace())
_COMMON_FORMS = (("\xa0", " "), *zip("’“”–—", '\'""--', strict=True))
_LOWER_AND_SPACE = bytes(
    ord(" " if chr(b).isspace() else chr(b).lower()) if b < 128 else b for b in range(256)
)
_TO_LATIN = str.maketrans(
    "АВЕКМНОРСТУХЅІЈԚԜӀаеорсухѕіјԁһԛԝӏкΑΒΕΖΗΙΚΜΝΟΡΤΥΧαικνορυϲօոսհ",
    "ABEKMHOPCTYXSIJQWIaeopcyxsijdhqwlkABEZHIKMNOPTYXaikvopuconuh",
)
_ROUGHLY_LATIN = str.maketrans("пгѡωηε", "nrwwne")
_TO_CYRILLIC = str.maketrans("ABEKMHOPCTYXaeopcyxkunrm", "АВЕКМНОРСТУХаеорсухкипгм")
_LETTERS = re.compile(r"[^\W\d_]{2,}")
_LATIN = re.compile("[A-Za-z]")
_OTHER_ALPHABET = re.compile("[\u0370-\u058f]")
_CYRILLIC_WORD = re.compile("[\u0400-\u052f]+")
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_HAS_UNSPACED = "unspaced"
_WRAP_IN_UNSPACED = re.compile(f" (?={_UNSPACED.pattern})(?<={_UNSPACED.pattern} )")

# Normalising sorts combining marks in quadratic time, so it gets short pieces.
_PIECE = 256
_LONGEST_CACHED_WORD = 40
_WORTH_NUMPY = 400
_BLOCK = 64 * 1024


def fold(text: str, traits: set[str] | None = None) -> str:
    """Lower case, one space between words, disguises undone. `traits` is told of the disguises."""
    if len(text) <= _BLOCK:
        return _fold_block(text, traits)
    return " ".join(filter(None, (_fold_block(block, traits) for block in blocks(text))))


def blocks(text: str) -> Iterator[str]:
    """Cut between words, so that a long text never stands in memory as one list of words."""
    start = 0
    while start < len(text):
        end = start + _BLOCK
        if end < len(text):
            cut = max(text.rfind(" ", start, end), text.rfind("\n", start, end))
            end = cut if cut > start else end
        yield text[start:end]
        start = end


def _fold_block(text: str, traits: set[str] | None) -> str:
    if text.isascii():
        return _squeezed(text)
    # Most mail is ASCII but for its punctuation, and a line of ASCII needs no look at its words.
    for fancy, plain in _COMMON_FORMS:
        text = text.replace(fancy, plain)
    notes: set[str] = set()
    lines = [
        line if line.isascii() else " ".join([w if w.isascii() else _folded(w, notes) for w in line.split()])
        for line in filter(None, text.split("\n"))
    ]
    folded = _squeezed(" ".join(lines))
    if traits is not None:
        traits |= notes - {_HAS_UNSPACED}
    return _WRAP_IN_UNSPACED.sub("", folded) if _HAS_UNSPACED in notes else folded


def _squeezed(text: str) -> str:
    """Lower case and one space between words, for text whose other letters are folded already."""
    lowered = f" {text}".encode(errors="replace").translate(_LOWER_AND_SPACE, _CONTROLS)
    if len(lowered) < _WORTH_NUMPY:
        return b" ".join(lowered.split()).decode()
    data = np.frombuffer(lowered, np.uint8)
    printing = data != ord(" ")
    kept: bytes = data[1:][printing[1:] | printing[:-1]].tobytes()
    return kept.decode().rstrip(" ")


def _folded(word: str, notes: set[str]) -> str:
    word, noted = (_cached_word if len(word) <= _LONGEST_CACHED_WORD else _fold_word)(word)
    if noted:
        notes.update(noted)
    return word


def _fold_word(word: str) -> tuple[str, tuple[str, ...]]:
    notes: tuple[str, ...] = ()
    if _INVISIBLE.search(word):
        notes = ("invisible-characters",) if _INSIDE_LATIN_WORD.search(word) else ()
        word = _INVISIBLE.sub("", word)
    if len(word) > _PIECE or not unicodedata.is_normalized("NFKC", word):
        pieces = (word[at : at + _PIECE] for at in range(0, len(word), _PIECE))
        # One ligature can stand for a sentence, and must not multiply the text.
        word = "".join(unicodedata.normalize("NFKC", piece)[: 4 * len(piece)] for piece in pieces)
    word = word.translate(_PLAIN_FORMS)
    if _mixes_alphabets(word) and (mended := _LETTERS.sub(_in_one_alphabet, word)) != word:
        word, notes = mended, (*notes, "look-alikes")
    word = word.casefold().lower()
    if word.isascii():
        return " ".join(word.split()), notes
    word = " ".join(_STRAY_MARKS.sub("", word).split())
    return word, (*notes, _HAS_UNSPACED) if _UNSPACED.search(word) else notes


def _mixes_alphabets(word: str) -> bool:
    return bool(_LATIN.search(word) and _OTHER_ALPHABET.search(word))


_cached_word = lru_cache(maxsize=20_000)(_fold_word)


def _in_one_alphabet(found: re.Match[str]) -> str:
    """Spell a word that mixes alphabets in the one that it poses as."""
    word = found[0]
    if not _mixes_alphabets(word):
        return word
    latin = word.translate(_TO_LATIN)
    if not _OTHER_ALPHABET.search(latin):
        return latin
    cyrillic = word.translate(_TO_CYRILLIC)
    if _CYRILLIC_WORD.fullmatch(cyrillic):
        return cyrillic
    latin = latin.translate(_ROUGHLY_LATIN)
    return word if _OTHER_ALPHABET.search(latin) else latin
