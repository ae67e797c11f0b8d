"""Turn a phrase into an RE2 pattern for folded text: whole words, in any script, whatever the punctuation.

RE2's `\\b` knows only ASCII and its `\\pL` costs a thousand instructions at each use, so the classes here go
by Unicode block.
"""

import re
import unicodedata

from milterd.message.text import fold

# Thai, Lao, Tibetan, Myanmar, Khmer, Chinese and Japanese leave no space between words, and Korean joins
# particles to them. Their phrases match anywhere.
_UNSPACED = (
    "\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\ua4cf\uac00-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff"
)
_PUNCTUATION = "\\x00-/:-@\\[-`{-\u00bf\u060c\u061f\u0964\u2000-\u303f"
_GAP = f"[{_PUNCTUATION}\U0001f000-\U0001ffff]"
_EDGE = (
    f"[{_PUNCTUATION}\u00d7\u055d\u0589\u05be\u061b\u06d4\u0965\u0e00-\u109f\u1360-\u1368\u3040-\U0010ffff]"
)
_MEANINGFUL = "%#@&"  # punctuation to Unicode, but words to a reader

_unspaced = re.compile(f"[{_UNSPACED}]").match


def phrase_patterns(phrase: str) -> list[str]:
    folded = fold(phrase).strip()
    if not folded:
        raise ValueError("a phrase is empty")
    pieces = _pieces(folded)
    if not pieces:  # nothing but punctuation, which must then be what is meant
        return [re.escape(folded)]
    pattern = previous = ""
    for gap, piece in pieces:
        if previous and not gap:
            pattern += " ?"  # a line may break anywhere in Chinese; "100%" is also written "100 %"
        elif previous:
            # "e-mail" also matches "email", but "no one" does not match "noone".
            pattern += _GAP + ("+" if " " in gap and _needs_edge(previous) and _needs_edge(piece) else "*")
        pattern += re.escape(piece)
        previous = piece
    if _needs_edge(previous):
        pattern += f"(?:{_EDGE}|$)"
    # Two patterns, not one that opens with a choice: RE2 merges patterns that open with the same anchor or
    # class into a trie, and then builds each new state of its automaton many times faster.
    return ["^" + pattern, _EDGE + pattern] if _needs_edge(pieces[0][1]) else [pattern]


def _pieces(folded: str) -> list[tuple[str, str]]:
    """Each word, symbol or unspaced character, with the spaces and punctuation before it."""
    pieces: list[tuple[str, str]] = []
    gap = ""
    for piece in re.findall(r"[a-z0-9]+|.", folded):
        if piece == " " or (unicodedata.category(piece[0])[0] == "P" and piece not in _MEANINGFUL):
            gap += piece
        elif pieces and not gap and _needs_edge(piece) and _needs_edge(pieces[-1][1]):
            pieces[-1] = (pieces[-1][0], pieces[-1][1] + piece)
        else:
            pieces.append((gap, piece))
            gap = ""
    return pieces


def _needs_edge(piece: str) -> bool:
    """Whether it is a word of a script that sets its words apart."""
    return unicodedata.category(piece[0])[0] in "LMN" and not _unspaced(piece)
