"""The header block (RFC 5322 §2.2): find its end, read its fields, and edit it without touching the rest."""

import binascii
import re
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from urllib.parse import unquote_to_bytes

from milterd.message import limits
from milterd.message.memo import Memo
from milterd.message.transfer import decode_8bit, decode_base64, decode_text

Header = tuple[str, str]

_VALUE = rb"[ \t]*+:.*+(?>\n[ \t].*+)*+(?:\n|\Z)"
# As in Postfix, the block ends at the first line that is no header, blank or not.
_BLOCK = re.compile(rb"(?>[!-9;-~]++" + _VALUE + rb")*+")
_PREAMBLE = re.compile(rb"(?:\xef\xbb\xbf)?(?>>*From (?![ \t]*:).*+\n)*+")
_FOLD = re.compile("\n ")  # `re` finds two characters in half the time that `str` takes
_FIELD = re.compile(r"([^:]++):? *+(.*+)\n?")
_SHOWN = frozenset(
    (b"from", b"subject", b"content-type", b"content-transfer-encoding", b"content-disposition")
)
# Mailers leave question marks and spaces in a word. It ends at the first "?=", and holds no other word.
_ENCODED_WORD = re.compile(rb"=\?([^?\s]{0,60})\?([BbQq])\?([^?]*+(?>\?(?!=|[BbQq]\?)[^?]*+)*+)(?:\?=|\Z)")
_MOST_ENCODED_WORDS = 2_000
_WHOLE_BASE64 = re.compile(rb"(?>....)*+(?:.[AQgw]|..[AEIMQUYcgkosw048])?")
_PARAMETER = re.compile(r'[;,\s]([\w.-]++)(\*\d{1,3})?(\*)?\s*+=\s*+(?:"((?>[^"\\]++|\\.)*+)"?|([^;]*+))')
_QUOTED_PAIR = re.compile(r"\\(.)")
_ADDRESS_TOKEN = re.compile(r'"((?>[^"\\]++|\\.)*+)"?|<([^<>]*+)>?|\(([^()]*+)\)?|([^"<(]++)')
_BARE_ADDRESS = re.compile(r"(?<![^\s,;:])[^\s,;:@]++@[^\s,;]++")


_NAMES = Memo(lambda written: written[:100].rstrip().lower())


def header_start(raw: bytes, start: int = 0, end: int | None = None) -> int:
    """Where the first header starts: past a byte order mark and any mbox `From ` lines."""
    return _end(_PREAMBLE.match(raw, start, len(raw) if end is None else end))


def header_end(raw: bytes, start: int | None = None, end: int | None = None) -> int:
    """Where the last header's line ends."""
    return _end(
        _BLOCK.match(raw, header_start(raw) if start is None else start, len(raw) if end is None else end)
    )


def _end(found: re.Match[bytes] | None) -> int:
    assert found, "the pattern matches the empty string"
    return found.end()


def past_blank_line(raw: bytes, at: int) -> int:
    return at + (2 if raw.startswith(b"\r\n", at) else raw.startswith(b"\n", at))


def read_headers(
    raw: bytes, start: int, end: int, traits: set[str], errors: str = "replace"
) -> tuple[list[Header], int]:
    """The unfolded headers of `raw[start:end]`, with lower-case names, and where its body starts."""
    stop = header_end(raw, start, end)
    block = raw[start : min(stop, start + 2 * limits.HEADER_BYTES)].replace(b"\r", b"").replace(b"\t", b" ")
    fields = _FIELD.findall(_FOLD.sub(" ", block[: limits.HEADER_BYTES].decode(errors=errors)))
    if len(fields) > limits.HEADERS or len(block) > limits.HEADER_BYTES:
        traits.add(limits.OVER_LIMIT)
        del fields[limits.HEADERS :]
    return [(_NAMES[name], value.strip()) for name, value in fields], min(past_blank_line(raw, stop), end)


def shown_headers(raw: bytes, start: int, end: int) -> list[Header]:
    """Of the headers in `raw[start:end]`, those that decide what a mail client shows: the first of each."""
    block, found = b"\n" + raw[start:end], dict[bytes, bytes]()
    at = 0
    while header := _first_named(_SHOWN.difference(found)).search(block, at):
        found[header[1].lower()], at = header[2], header.end()
    return [
        (name.decode(), b" ".join(value[: limits.HEADER_BYTES].split()).decode(errors="surrogateescape"))
        for name, value in found.items()
    ]


@cache
def _first_named(names: frozenset[bytes]) -> re.Pattern[bytes]:
    return re.compile(rb"\n(?i:(" + (b"|".join(names) or b"(?!)") + rb"))[ \t]*+:(.*+(?>\n[ \t].*+)*+)")


def decode_words(value: str, charset: str = "") -> str:
    """Decode RFC 2047's encoded words, and bytes that stand in the header as they are, in `charset`.

    Neighbours are joined first: senders cut inside a character, and inside a group of base64.
    """
    if value.isascii() and "=?" not in value and "\x1b" not in value:
        return value
    pieces = _ENCODED_WORD.split(value.encode(errors="surrogateescape"), _MOST_ENCODED_WORDS)
    decoded = [decode_8bit(pieces[0], charset)]
    run: list[tuple[bytes, bytes]] = []
    for at in range(1, len(pieces), 4):
        label, encoding, payload, after = pieces[at : at + 4]
        run.append((encoding.lower(), payload))
        following = pieces[at + 4].lower() if at + 4 < len(pieces) and not after.strip() else None
        if following != label.lower():
            decoded.append(decode_text(_joined(run), label.partition(b"*")[0].decode("latin-1")))
            decoded.append(decode_8bit(after, charset) if following is None else "")
            run.clear()
    return "".join(decoded)


def _joined(words: list[tuple[bytes, bytes]]) -> bytes:
    data = []
    for encoding, group in groupby(words, itemgetter(0)):
        payloads = [payload for _, payload in group]
        if encoding == b"q":
            data.append(binascii.a2b_qp(b"".join(payloads), header=True))
        else:
            # A word that only lacks its padding ends in zero bits. Words cut anywhere seldom all do.
            whole = all(map(_WHOLE_BASE64.fullmatch, payloads[:-1]))
            data.append(decode_base64((b"=" if whole else b"").join(payloads)))
    return b"".join(data)


def parse_parameters(value: str) -> tuple[str, dict[str, str]]:
    """Split `text/plain; charset=x` (RFC 2045 §5.1), joining and decoding RFC 2231's sections."""
    if "=" not in value:
        return value.partition(";")[0].strip().lower(), {}
    parameters: dict[str, str] = {}
    sections: dict[str, list[tuple[int, bool, str]]] = {}
    for name, number, encoded, quoted, bare in _PARAMETER.findall(value):
        text = _QUOTED_PAIR.sub(r"\1", quoted) if "\\" in quoted else quoted or bare.strip()
        if number or encoded:
            sections.setdefault(name.lower(), []).append((int(number[1:] or 0), bool(encoded), text))
        else:
            parameters.setdefault(name.lower(), text)
    for name, found in sections.items():
        parameters[name] = _join_sections(sorted(found))
    return value.partition(";")[0].strip().lower(), parameters


def _join_sections(sections: list[tuple[int, bool, str]]) -> str:
    charset = ""
    _, encoded, first = sections[0]
    if encoded and first.count("'") >= 2:
        charset, _, first = first.split("'", 2)
        sections[0] = 0, True, first
    written = ((encoded, text.encode(errors="surrogateescape")) for _, encoded, text in sections)
    data = (unquote_to_bytes(text) if encoded else text for encoded, text in written)
    return decode_text(b"".join(data), charset)


def parse_address(value: str) -> tuple[str, str]:
    """The display name and lower-case address of a header's first mailbox.

    `email.utils.parseaddr` gives up on just the names that pose as another address, and is slow.
    """
    name: list[str] = []
    unquoted: list[str] = []
    for quoted, angled, comment, text in _ADDRESS_TOKEN.findall(value):
        if angled:
            return "".join(name).strip(), angled.strip().lower()
        name.append(quoted or comment or text)
        unquoted.append(text)
    bare = _BARE_ADDRESS.search(" ".join(unquoted))
    if not bare:
        return "".join(name).strip(), ""
    return "".join(name).replace(bare[0], "", 1).strip(), bare[0].lower()


def replace_headers(raw: bytes, remove: frozenset[str], add: Sequence[Header]) -> tuple[bytes, memoryview]:
    """The header block with `add` on top and without `remove`, and the rest of the message, untouched."""
    # Postfix tolerates mbox lines only at the very top; below ours they would end the headers.
    start = header_start(raw) if raw.startswith((b"From ", b">")) else 0
    end = header_end(raw, start)
    kept = _fields_named(remove).sub(b"", b"\n" + raw[start:end])[1:] if remove else raw[start:end]
    first_line = raw.find(b"\n")
    newline = "\n" if first_line >= 0 and raw[max(first_line - 1, 0)] != ord("\r") else "\r\n"
    added = "".join(f"{name}: {value}{newline}" for name, value in add)
    if added and end == start and raw.startswith((b" ", b"\t"), start):
        added += newline  # or the sender's first line would continue our last header
    return raw[:start] + added.encode(errors="surrogateescape") + kept, memoryview(raw)[end:]


@cache
def _fields_named(names: frozenset[str]) -> re.Pattern[bytes]:
    choices = b"|".join(re.escape(name.encode()) for name in names)
    return re.compile(rb"\n(?i:" + choices + rb")[ \t]*+:.*+(?>\n[ \t].*+)*+")
