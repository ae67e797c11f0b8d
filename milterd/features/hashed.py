"""The hashed features of a message: words, pairs, subject, headers, route and links.

Everything is laid out as lines, each with a context that salts its tokens, and hashed in one go. A line's
own break is a token too, so a context with no text is the feature "this is present".
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, pairwise, repeat, starmap
from operator import sub

import numpy as np

from milterd.classifier import FIELD_SHIFT, Field, Keys
from milterd.features.tokens import WORDS_ONLY, Tokens, encode, name_hash, pairs, scramble, tokenize
from milterd.message.domains import registered_domain
from milterd.message.read import Message
from milterd.message.text import blocks, fold

Context = tuple[Field, str]

_FIELD_BITS = 7 << FIELD_SHIFT
_FIELD_WIDTH = 32 - FIELD_SHIFT
# Past this a header is a signature or a list, and its random tokens would drown the others.
_HEADER_CHARACTERS = 240
_MOST_NAMED = 100


def _salt(field: Field, context: str) -> int:
    return name_hash(context) & ~_FIELD_BITS | field << FIELD_SHIFT


_context_salt = lru_cache(maxsize=20_000)(_salt)
_SUBJECT, _TEXT = _salt(Field.SUBJECT, "subject"), _salt(Field.WORDS, "word")
_DERIVED = [
    _salt(Field.SUBJECT, "subject pair"),
    _salt(Field.PAIRS, "pair"),
    _salt(Field.WORDS, "stem"),
    _salt(Field.HEADERS, "order"),
]


@lru_cache(maxsize=5_000)
def _header_rule(name: str) -> tuple[int, int]:
    """A header's salt, and how much of its value is read. When mail was sent says nothing about it."""
    dated = "date" in name or "time" in name
    return _salt(
        Field.ROUTE if name == "received" else Field.HEADERS, name
    ), 0 if dated else _HEADER_CHARACTERS


class Layout:
    """One message as lines. `extra` are further features that are simply present."""

    def __init__(self, message: Message, extra: Sequence[Context]) -> None:
        self._message = message
        self._headers = [header for header in message.headers if header[0] != "subject"]
        hosts = islice({link.host: None for link in message.links}, _MOST_NAMED)
        self._present = [*_structure(message), *chain.from_iterable(map(_link_contexts, hosts)), *extra]

    def keys(self) -> Keys:
        """One key for each occurrence."""
        found = [keys for keys, _ in self._hashed()]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def names(self, wanted: set[int]) -> dict[int, str]:
        """What the wanted keys stand for, in words."""
        names: dict[int, str] = {}
        for keys, tokens in self._hashed():
            for key, (template, *words) in zip(keys.tolist(), self._meanings(tokens), strict=True):
                if key in wanted:
                    names.setdefault(key, template.format(*words))
        return names

    def _hashed(self) -> Iterator[tuple[Keys, Tokens]]:
        salts, values = [], [""]
        for name, value in self._headers:
            salt, size = _header_rule(name)
            salts.append(salt)
            values.append((value.rpartition(";")[0] or value)[:size] if name == "received" else value[:size])
        lines = "\n".join(values)
        lines = lines if lines.isascii() else "\n".join(map(fold, values))
        rest = encode(lines).translate(WORDS_ONLY) + b"\n" * len(self._present)
        salts += starmap(_context_salt, self._present)
        text = blocks(self._message.text)
        yield _hash(encode(f"\n{self._message.subject}\n{next(text, '')}") + rest, salts, len(self._headers))
        for block in text:
            yield _hash(encode(f"\n\n{block}"), [], 0)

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
        for stem in tokens.stems(len(subject), len(subject) + len(text)).tolist():
            yield 'a word that starts "{}"', stem.to_bytes(8, "little").rstrip(b"\0").decode(errors="ignore")
        yield from (("the header {} before {}", a.title(), b.title()) for a, b in pairwise(names))


def _hash(lines: bytes, salts: list[int], headers: int) -> tuple[Keys, Tokens]:
    """`lines` are the subject, the text, then one for each salt, of which the first few are headers."""
    tokens = tokenize(lines)
    edges = [*tokens.lines, len(tokens.hashes)]
    text_start, text_end = edges[1:3]
    all_salts = np.array([_SUBJECT, _TEXT, *salts, *_DERIVED], np.uint64)
    stems = tokens.stems(text_start, text_end)
    order = pairs(all_salts[2 : 2 + headers])
    hashes = np.concatenate([tokens.hashes, pairs(tokens.hashes[:text_end]), stems, order])
    sizes = [*map(sub, edges[1:], edges), text_start, text_end - text_start - 1, len(stems), len(order)]
    salted = all_salts.repeat(sizes)
    hashes ^= salted
    keys: Keys = scramble(hashes).view("<u4")[1::2] >> _FIELD_WIDTH  # the high halves
    keys |= salted.view("<u4")[::2] & _FIELD_BITS
    return keys, tokens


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
