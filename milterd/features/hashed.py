"""The hashed features of a message: words, pairs, subject, headers, route and links.

Everything is laid out as lines, each with a context that salts its tokens, and hashed in one go. A line's
own break is a token too, so a context with no text is the feature "this is present".
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, pairwise, repeat, starmap
from operator import sub

import numpy as np
from numpy.typing import NDArray

from milterd.classifier import FIELD_SHIFT, Field, Flags, Keys
from milterd.features.tokens import WORDS_ONLY, Hashes, Tokens, encode, name_hash, pairs, scramble, tokenize
from milterd.message.domains import registered_domain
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
def _header_rule(name: str) -> tuple[int, int, bool]:
    """A header's salt, how much of its value is read, and whether it is outside the core."""
    dated = "date" in name or "time" in name  # when mail was sent says nothing about it
    salt = _salt(Field.ROUTE if name == "received" else Field.HEADERS, name)
    return salt, 0 if dated else _HEADER_CHARACTERS, name.startswith(_CONVERSATION_HEADERS)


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
        salts, outside, values = [], [], [""]
        for name, value in self._headers:
            salt, size, is_outside = _header_rule(name)
            salts.append(salt)
            outside.append(is_outside)
            values.append((value.rpartition(";")[0] or value)[:size] if name == "received" else value[:size])
        lines = "\n".join(values)
        lines = lines if lines.isascii() else "\n".join(map(fold, values))
        rest = encode(lines).translate(WORDS_ONLY) + b"\n" * len(self._present)
        salts += starmap(_context_salt, self._present)
        text = blocks(self._message.text)
        start = encode(f"\n{self._message.subject}\n{next(text, '')}")
        yield _hash(start + rest, salts, outside, _OPENING_TOKENS)
        for block in text:
            yield _hash(encode(f"\n\n{block}"), [], [], 0)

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


def distinct(occurrences: Hashes) -> tuple[Keys, NDArray[np.uint8], Flags]:
    """The sorted keys, how often each occurs, and whether it does so in the core."""
    occurrences.sort()
    keys = (occurrences >> 1).astype(np.uint32)
    starts_run = np.empty(len(keys) + 1, np.bool_)
    starts_run[0] = starts_run[-1] = True
    np.not_equal(keys[1:], keys[:-1], out=starts_run[1:-1])
    runs = starts_run.nonzero()[0]
    firsts = runs[:-1]
    repeats = np.minimum(runs[1:] - firsts, 255).astype(np.uint8)
    return keys.take(firsts), repeats, occurrences.take(firsts) & 1 == 0


def _hash(lines: bytes, salts: list[int], outside: list[bool], opening: int) -> tuple[Hashes, Tokens]:
    """`lines` are the subject, the text, then one for each salt.

    The first few of those are headers, and `outside` says of each whether it is outside the core.
    """
    tokens = tokenize(lines)
    edges = [*tokens.lines, len(tokens.hashes)]
    text_start, text_end = edges[1:3]
    all_salts = np.array([_SUBJECT, _TEXT, *salts, *_DERIVED], np.uint64)
    stems = tokens.stems(text_start, text_end)
    order = pairs(all_salts[2 : 2 + len(outside)])
    hashes = np.concatenate([tokens.hashes, pairs(tokens.hashes[:text_end]), stems, order])
    sizes = [*map(sub, edges[1:], edges), text_start, text_end - text_start - 1, len(stems), len(order)]
    salted = all_salts.repeat(sizes)
    hashes ^= salted
    occurrences = scramble(hashes)
    occurrences >>= 64 - FIELD_SHIFT
    salted &= _FIELD_BITS
    occurrences |= salted
    occurrences <<= 1
    if (late := text_start + opening) < text_end:
        first_pair, first_stem = len(tokens.hashes), len(tokens.hashes) + text_end - 1
        occurrences[late:text_end] |= 1
        occurrences[first_pair + late - 1 : first_stem] |= 1
        occurrences[first_stem + len(tokens.stems(text_start, late)) : first_stem + len(stems)] |= 1
    if True in outside:
        headers = np.array(outside)
        occurrences[text_end : edges[2 + len(outside)]] |= headers.repeat(sizes[2 : 2 + len(outside)])
        occurrences[len(occurrences) - len(order) :] |= headers[1:] | headers[:-1]
    return occurrences, tokens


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
