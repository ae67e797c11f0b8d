"""The hashed features of a message: words, pairs, subject, headers, route and links.

Everything is laid out as lines, each with a context that salts its tokens, and hashed in one go. A line's
own break is a token too, so a context with no text is the feature "this is present".
"""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, pairwise, repeat, starmap
from operator import sub

import numpy as np
from numpy.typing import NDArray

from milterd.classifier import FIELD_SHIFT, Field, Flags, Keys
from milterd.features.tokens import WORDS_ONLY, Hashes, Tokens, name_hash, pairs, scramble, tokenize
from milterd.message.domains import registered_domain
from milterd.message.memo import Memo
from milterd.message.read import Message
from milterd.message.text import blocks, fold

Context = tuple[Field, str]

_FIELD_BITS = 7 << FIELD_SHIFT
# Past this a header is a signature or a list, and its random tokens would drown the others.
_HEADER_CHARACTERS = 240
_MOST_NAMED = 100
# About 600 characters of English. Counting tokens is fair to every script.
_OPENING_TOKENS = 130
# Replies and list mail have these, and so does any spam that wants to pass for them.
_CONVERSATION_HEADERS = (
    "in-reply-to", "references", "thread-", "list-", "mailing-list", "precedence", "user-agent", "x-mailman",
    "x-beenthere", "x-mailing-list",
)  # fmt: skip
_ONE, _DROPPED_BITS = np.array(1, np.uint64), np.array(64 - FIELD_SHIFT, np.uint64)
_CAPPED = np.arange(256, dtype=np.uint8)


def _salt(field: Field, context: str, outside_core: bool = False) -> bytes:
    """Two numbers for each token in a context: the salt of its hash, and the bits to set in its occurrence.

    They are packed, since NumPy takes up bytes far faster than a list.
    """
    salt = name_hash(context) & ~_FIELD_BITS | field << FIELD_SHIFT
    return struct.pack("QQ", salt, field << FIELD_SHIFT + 1 | outside_core)


def _in_opening_and_after(field: Field, context: str) -> bytes:
    return _salt(field, context) + _salt(field, context, outside_core=True)


_context_salt = lru_cache(maxsize=20_000)(_salt)
_WRITTEN = _salt(Field.SUBJECT, "subject") + _in_opening_and_after(Field.WORDS, "word")
_DERIVED = (
    _salt(Field.SUBJECT, "subject pair")
    + _in_opening_and_after(Field.PAIRS, "pair")
    + _in_opening_and_after(Field.WORDS, "stem")
    + _salt(Field.HEADERS, "order")
)


def _header_rule(name: str) -> tuple[bytes, int]:
    """A header's salt, and how much of its value is read."""
    dated = "date" in name or "time" in name  # when mail was sent says nothing about it
    field = Field.ROUTE if name == "received" else Field.HEADERS
    return _salt(field, name, name.startswith(_CONVERSATION_HEADERS)), 0 if dated else _HEADER_CHARACTERS


_HEADER_RULES = Memo(_header_rule)


class Layout:
    """One message as lines. `extra` are further features that are simply present."""

    def __init__(self, message: Message, extra: Sequence[Context]) -> None:
        self._message = message
        self._headers = [header for header in message.headers if header[0] != "subject"]
        hosts = islice({link.host: None for link in message.links}, _MOST_NAMED)
        self._present = [*_structure(message), *chain.from_iterable(map(_link_contexts, hosts)), *extra]

    def occurrences(self) -> Hashes:
        """Each occurrence of a feature, as twice its key, plus 1 if it is outside the core."""
        found = [occurrences for occurrences, _ in self._hashed()]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def names(self, wanted: set[int]) -> dict[int, str]:
        """What the wanted keys stand for, in words."""
        names: dict[int, str] = {}
        for occurrences, tokens in self._hashed():
            keys = (occurrences >> 1).tolist()
            for key, (template, *words) in zip(keys, self._meanings(tokens), strict=True):
                if key in wanted:
                    names.setdefault(key, template.format(*words))
        return names

    def _hashed(self) -> Iterator[tuple[Hashes, Tokens]]:
        line_salts, values = [], [""]
        for name, value in self._headers:
            salt, size = _HEADER_RULES[name]
            line_salts.append(salt)
            values.append((value.rpartition(";")[0] or value)[:size] if name == "received" else value[:size])
        lines = "\n".join(values)
        if not lines.isascii():
            lines = "\n".join([one if one.isascii() and one.isprintable() else fold(one) for one in values])
        rest = lines.encode(errors="replace").translate(WORDS_ONLY) + b"\n" * len(self._present)
        line_salts += starmap(_context_salt, self._present)
        text = blocks(self._message.text)
        start = f"\n{self._message.subject}\n{next(text, '')}".encode(errors="replace")
        yield _hash(start + rest, line_salts, len(self._headers))
        for block in text:
            occurrences, tokens = _hash(f"\n\n{block}".encode(errors="replace"), [], 0)
            yield occurrences | _ONE, tokens

    def _meanings(self, tokens: Tokens) -> Iterator[tuple[str, ...]]:
        """In the order of `_hash`."""
        words = tokens.spelled()
        subject, text, *rest = (words[a:b] for a, b in pairwise([*tokens.lines, len(words)]))
        yield from (('"{}" in the subject' if word else "any subject", word) for word in subject)
        yield from (('the word "{}"' if word else "any text", word) for word in text)
        names = [name for name, _ in self._headers] if rest else []
        for name, line in zip(names, rest, strict=False):
            yield "a {} header", name.title()
            yield from zip(repeat('"{}" in the {} header'), line[1:], repeat(name.title()))
        yield from (("{}", context) for _, context in self._present if rest)
        for line, where in ((subject, "the subject"), (text, "the text")):
            for first, second in pairwise([*line, ""] if line is subject else line):
                edge = "in" if first and second else "at the end of" if first else "at the start of"
                yield '"{}" {} {}', f"{first} {second}".strip(), edge, where
        for stem in tokens.stems(len(subject), len(subject) + len(text))[0].tolist():
            yield 'a word that starts "{}"', stem.to_bytes(8, "little").rstrip(b"\0").decode(errors="ignore")
        yield from (("the header {} before {}", a.title(), b.title()) for a, b in pairwise(names))


def distinct(occurrences: Hashes) -> tuple[Keys, NDArray[np.uint8], Flags]:
    """The sorted keys, how often each occurs, and whether it does so in the core."""
    occurrences.sort()
    keys = occurrences >> _ONE
    starts_run = np.empty(len(keys) + 1, np.bool_)
    starts_run[0] = starts_run[-1] = True
    np.not_equal(keys[1:], keys[:-1], starts_run[1:-1])
    runs = starts_run.nonzero()[0]
    firsts = runs[:-1]
    repeats = _CAPPED.take(runs[1:] - firsts, mode="clip")
    keys = keys[firsts]
    return keys.astype(np.uint32), repeats, occurrences[firsts] == keys << _ONE


def _hash(lines: bytes, line_salts: list[bytes], headers: int) -> tuple[Hashes, Tokens]:
    """`lines` are the subject, the text, then one for each of `line_salts`, of which `headers` come first."""
    tokens = tokenize(lines)
    _, start, *edges = *tokens.lines, len(tokens.hashes)
    end = edges[0]
    early = min(_OPENING_TOKENS, end - start)
    late = end - start - early
    table = np.frombuffer(b"".join([_WRITTEN, *line_salts, _DERIVED]), np.uint64)
    salts, bits = table[::2], table[1::2]
    stems, places = tokens.stems(start, end)
    early_stems = int(places.searchsorted(early)) if late else len(stems)
    order = pairs(salts[3 : 3 + headers])
    hashes = np.concatenate([tokens.hashes, pairs(tokens.hashes[:end]), stems, order])
    # How many hashes each salt serves. The salts of `_WRITTEN` are the first three.
    written = start, early, late, *map(sub, edges[1:], edges)
    derived = start, early - 1, late, early_stems, len(stems) - early_stems, len(order)
    sizes = np.array(written + derived, np.intp)
    hashes ^= salts.repeat(sizes)
    scramble(hashes)
    hashes >>= _DROPPED_BITS
    hashes <<= _ONE
    hashes |= bits.repeat(sizes)
    if len(order):  # outside the core if either header is
        hashes[-len(order) :] |= (bits[4 : 3 + headers] | bits[3 : 2 + headers]) & _ONE
    return hashes, tokens


def _structure(message: Message) -> Iterator[Context]:
    for trait in message.traits:
        if trait != "plain":
            yield Field.HEADERS, f"the trait {trait}"
    for name, content_type in message.attachments[:_MOST_NAMED]:
        yield Field.HEADERS, f"an attachment of type {content_type[:80]}"
        if "." in name:
            yield Field.HEADERS, f"an attachment named *.{name.rpartition('.')[2][:10].lower()}"


@lru_cache(maxsize=10_000)
def _link_contexts(host: str) -> tuple[Context, ...]:
    places = f"to {host}", f"into the domain {registered_domain(host)}", f"into .{host.rpartition('.')[2]}"
    return tuple((Field.LINKS, f"a link {place}") for place in places)
