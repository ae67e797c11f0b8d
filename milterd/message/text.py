"""Fold text into the one spelling that features and rules compare."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from milterd.message import limits

_INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\ufe00-\ufe0f\ufeff\U000e0000-\U000e0fff]+"
)
_INSIDE_LATIN_WORD = re.compile(
    f"{_INVISIBLE.pattern[:-1]}(?<=[A-Za-z].)(?!(?<=\xad)[A-Za-z]){_INVISIBLE.pattern[:-1]}*+[A-Za-z]"
)
# What composition leaves over is decoration: strike-throughs and piled-up accents.
_STRAY_MARKS = re.compile("[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff]+")
_PLAIN_FORMS = {
    **str.maketrans("‘’‚“”„‐‑‒–—−", "'''\"\"\"------"),
    **str.maketrans("ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡʏᴢɑɡı", "abcdefghijklmnopqrstuvwyzagi"),
    **{first + n: ord("a") + n for first in map(ord, "🅐🅰") for n in range(26)},
    **dict.fromkeys(map(ord, "\u115f\u1160\u2800"), ord(" ")),  # letters that are drawn as a blank
}
_CONTROLS = bytes(byte for byte in (*range(32), 127) if not chr(byte).isspace())
_SPACE = bytes(ord(" ") if byte < 128 and chr(byte).isspace() else byte for byte in range(256))
_LOWER_AND_SPACE = _SPACE.lower()
_TO_LATIN = str.maketrans(
    "АВЕКМНОРСТУХЅІЈԚԜӀаеорсухѕіјԁһԛԝӏкΑΒΕΖΗΙΚΜΝΟΡΤΥΧαικνορυϲօոսհ",
    "ABEKMHOPCTYXSIJQWIaeopcyxsijdhqwlkABEZHIKMNOPTYXaikvopuconuh",
)
_ROUGHLY_LATIN = str.maketrans("пгѡωηεғ", "nrwwnef")
_TO_CYRILLIC = str.maketrans("ABEKMHOPCTYXaeopcyxkunrm", "АВЕКМНОРСТУХаеорсухкипгм")
_LETTER = re.compile(r"[^\W\d_]")
_LATIN = re.compile("[A-Za-z]")
_OTHER_ALPHABET = re.compile("[\u0370-\u058f]")
_CYRILLIC_WORD = re.compile("[\u0400-\u052f]+")
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_WRAP_IN_UNSPACED = re.compile(f" (?={_UNSPACED.pattern})(?<={_UNSPACED.pattern} )")
# UAX 9: an override lasts until it is popped, or the paragraph ends.
_OVERRIDDEN = re.compile("\u202e([^\u202c-\u202e\n]++)")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff]")
# Marks, and Korean letters, which composition may join to the letter before them.
_JOINING_JAMO = re.compile("[\u1161-\u11ff]")

# Each step of folding is one pass over the text, and is taken only if some character needs it.
# The table has those needs for each character, and is filled in as characters turn up.
_UNKNOWN, _UNSEEN, _RESPELLED, _JOINS, _STRAY, _CASED, _CHEROKEE, _NO_SPACES, _ALPHABET, _OTHER_LETTER = (
    1 << bit for bit in range(10)
)
_NEEDS = np.full(0x20001, _UNKNOWN, np.uint16)
_NEEDS[-1] = _UNSEEN | _RESPELLED  # stands for all later characters, of which only the tags need a step
_KNOWN_FORMS = dict.fromkeys(range(0xE0000, 0xE1000), "")
_FEW_RESPELLED = 24

# Normalising sorts combining marks in quadratic time, so it gets short pieces.
_PIECE = 256
_MOST_MIXED_WORDS = 2_000  # in a block
_LONGEST_MIXED_WORD = 60
_WORTH_NUMPY = 400
_BLOCK = 64 * 1024


def fold(text: str, traits: set[str] | None = None) -> str:
    """Lower case, one space between words, disguises undone. `traits` is told of the disguises."""
    traits = set() if traits is None else traits
    if len(text) <= _BLOCK:
        return _fold_block(text, traits)
    most = limits.TEXT_CHARACTERS
    # Blanks go first, so that they do not count toward the limit.
    text = " ".join(filter(None, map(_without_blanks, blocks(text)))) if len(text) > most else text
    if len(text) > most:
        traits.add(limits.OVER_LIMIT)
    folded = " ".join(
        filter(None, (_fold_block(block, traits) for block in blocks(limits.both_ends(text, most))))
    )
    return limits.both_ends(folded, most)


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


def without_invisible(text: str) -> str:
    return _INVISIBLE.sub("", text)


def _without_blanks(text: str) -> str:
    return _squeezed(text, _SPACE)


def _fold_block(text: str, traits: set[str]) -> str:
    if text.isascii():
        return _squeezed(text)
    codes, needs, needed = _survey(text)
    if needed & _UNSEEN:
        text = _as_displayed(text, traits)
    if needed & _RESPELLED:
        text = _respelled(text, set(codes[(needs & _RESPELLED) != 0].tolist()))
        if text.isascii():
            return _squeezed(text)
        codes, needs, needed = _survey(text)
    if needed & _JOINS and (composed := _composed(text)) != text:
        text = composed
        codes, needs, needed = _survey(text)
    if needed & _ALPHABET and needed & _OTHER_LETTER and (mended := _unmixed(text, needs)) != text:
        text, needed = mended, needed | _CASED
        traits.add("look-alikes")
    if needed & _CASED:
        text = text.casefold()
    if needed & _CHEROKEE:  # the one script whose case folds to capitals
        text = text.lower()
    if needed & _STRAY:
        text = _STRAY_MARKS.sub("", text)
    text = _squeezed(text)
    return _WRAP_IN_UNSPACED.sub("", text) if needed & _NO_SPACES else text


def _survey(text: str) -> tuple[NDArray[np.uint32], NDArray[np.uint16], int]:
    """Each character's code and needs, and all the needs together."""
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    needs = _NEEDS.take(codes, mode="clip")
    needed = int(np.bitwise_or.reduce(needs))
    if not needed & _UNKNOWN:
        return codes, needs, needed
    for code in set(codes[needs == _UNKNOWN].tolist()):
        _NEEDS[code] = _needs_of(chr(code))
    return _survey(text)


def _needs_of(character: str) -> int:
    if character.isascii():
        return _OTHER_LETTER * character.isalpha()
    if (form := _plain_form(character)) != character:
        _KNOWN_FORMS[ord(character)] = form
    folded = character.casefold()
    is_mark = unicodedata.category(character)[0] == "M"
    return (
        _UNSEEN * bool(_INVISIBLE.match(character))
        | _RESPELLED * (form != character)
        | _JOINS * bool(is_mark or _JOINING_JAMO.match(character))
        | _STRAY * bool(_STRAY_MARKS.search(folded))
        | _CASED * (folded != character)
        | _CHEROKEE * (folded.lower() != folded)
        | _NO_SPACES * bool(_UNSPACED.match(character))
        | (_ALPHABET if _OTHER_ALPHABET.match(character) else _OTHER_LETTER) * bool(_LETTER.match(character))
    )


def _as_displayed(text: str, traits: set[str]) -> str:
    if "\u202e" in text:
        text = _OVERRIDDEN.sub(_reversed, text)
    if _INSIDE_LATIN_WORD.search(text):
        traits.add("invisible-characters")
    return text


def _reversed(found: re.Match[str]) -> str:
    return found[0] if _RIGHT_TO_LEFT.search(found[1]) else "\u202e" + found[1][::-1]


def _plain_form(character: str) -> str:
    if character.isspace():
        return " "
    # One ligature can stand for a sentence, and must not multiply the text.
    return unicodedata.normalize("NFKC", without_invisible(character))[:4].translate(_PLAIN_FORMS)


def _respelled(text: str, codes: set[int]) -> str:
    if len(codes) > _FEW_RESPELLED:
        return text.translate(_KNOWN_FORMS)
    for code in codes:
        text = text.replace(chr(code), _KNOWN_FORMS.get(code, chr(code)))
    return text


_nfc = partial(unicodedata.normalize, "NFC")


def _composed(text: str) -> str:
    """Word by word, since only the words that fail Unicode's quick check are slow."""
    words = text.split(" ")
    if max(map(len, words)) <= _PIECE:
        return " ".join(map(_nfc, words))
    return "".join(_nfc(text[at : at + _PIECE]) for at in range(0, len(text), _PIECE))


def _squeezed(text: str, table: bytes = _LOWER_AND_SPACE) -> str:
    """Lower case and one space between words, for text whose other letters are folded already."""
    lowered = f" {text}".encode(errors="replace").translate(table, _CONTROLS)
    if len(lowered) < _WORTH_NUMPY:
        return b" ".join(lowered.split()).decode()
    data = np.frombuffer(lowered, np.uint8)
    printing = data != ord(" ")
    kept: bytes = data[1:][printing[1:] | printing[:-1]].tobytes()
    return kept.decode().rstrip(" ")


def _unmixed(text: str, needs: NDArray[np.uint16]) -> str:
    """Mend the words in which a Greek, Cyrillic or Armenian letter stands beside a letter of another kind."""
    letters = needs & (_ALPHABET | _OTHER_LETTER)
    seams = ((letters[1:] | letters[:-1]) == _ALPHABET | _OTHER_LETTER).nonzero()[0]
    if not len(seams):
        return text
    gaps = np.concatenate([[-1], (letters == 0).nonzero()[0], [len(text)]])
    # Not `np.unique`, whose first call stalls a message while it imports numpy.ma.
    after = np.bincount(gaps.searchsorted(seams)).nonzero()[0][:_MOST_MIXED_WORDS]
    pieces, done = list[str](), 0
    for start, end in zip((gaps[after - 1] + 1).tolist(), gaps[after].tolist(), strict=True):
        if end - start <= _LONGEST_MIXED_WORD:
            pieces += text[done:start], _in_one_alphabet(text[start:end])
            done = end
    return "".join(pieces) + text[done:]


@lru_cache(maxsize=5_000)
def _in_one_alphabet(word: str) -> str:
    """Spell a word that mixes alphabets in the one that it poses as."""
    if not _LATIN.search(word):
        return word
    latin = word.translate(_TO_LATIN)
    if not _OTHER_ALPHABET.search(latin):
        return latin
    cyrillic = word.translate(_TO_CYRILLIC)
    if _CYRILLIC_WORD.fullmatch(cyrillic):
        return cyrillic
    latin = latin.translate(_ROUGHLY_LATIN)
    return word if _OTHER_ALPHABET.search(latin) else latin
