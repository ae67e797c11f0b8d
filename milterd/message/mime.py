"""Split a message into its parts (RFC 2046), in one pass however deep they nest. No content is copied."""

import re
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from os.path import commonprefix

from milterd.message import limits
from milterd.message.headers import (
    decode_words,
    header_end,
    header_start,
    parse_parameters,
    past_blank_line,
    shown_headers,
)
from milterd.message.memo import Memo
from milterd.message.transfer import decode_transfer

_MEDIA_TYPE = re.compile(r"(?>\([^)]*+\)|\W)*+([\w.+-]++) *+[/\\] *+([\w.+-]++)")
# Mail clients go by the name when the type says nothing.
_TYPE_OF_EXTENSION = {
    **dict.fromkeys(("htm", "html", "shtm", "shtml", "xhtml"), "text/html"),
    "eml": "message/rfc822",
    "ics": "text/calendar",
    "txt": "text/plain",
}
_READ_AS = {
    **{kind: kind for kind in _TYPE_OF_EXTENSION.values()},
    "application/ics": "text/calendar",
    "application/xhtml+xml": "text/html",
    "message/global": "message/rfc822",
}
_ANY_DELIMITER = re.compile(rb"\n--([!-~]{1,70}+)[ \t\r]*+\n(?i:content-)")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_NOTHING = memoryview(b"")
_LOOKED_AHEAD = 4096
_MOST_GUESSED_BOUNDARIES = 3  # each guess reads the multipart again
_HEADER_BYTES_IN_A_PART = 256  # longer headers count as several parts

Fields = Mapping[str, str]


@dataclass(slots=True)
class Part:
    """A leaf of the tree. `format` is the media type that it is read as, if it is read."""

    content_type: str
    format: str
    content: memoryview
    encoding: str = ""
    parameters: Fields = field(default_factory=dict)
    charset: str = ""
    name: str = ""
    subject: str = ""  # of an attached message, not yet decoded
    attached: bool = False  # the recipient must open it to see it

    @property
    def is_file(self) -> bool:
        return bool(self.name) or not self.format.startswith("text/")


@dataclass(slots=True, eq=False)
class _Multipart:
    content_type: str
    boundary: bytes
    line_start: bytes  # what the delimiters of this and all enclosing multiparts start with
    attached: bool
    depth: int
    outer_namesake: "_Multipart | None"  # an enclosing multipart with the same boundary
    children: list[int] = field(default_factory=list)  # where each starts in the list of parts


class Splitter:
    """Finds one message's parts, and notes in `traits` what is odd about its structure."""

    def __init__(self, traits: set[str], *, open_messages: bool = True) -> None:
        self.parts: list[Part] = []
        self.passed_over = bytearray()  # 1 for each part that an alternative to it replaces
        self._last_shown = {"text/html": -1, "text/plain": -1}  # where each stands in `parts`
        self.traits = traits
        self.open_messages = open_messages
        self.parts_left = limits.PARTS
        self.lines_left = limits.DASHED_LINES
        self.guesses_left = _MOST_GUESSED_BOUNDARIES
        self.bytes_left = limits.SOURCE_BYTES

    def split(self, raw: bytes, fields: Fields, body: int) -> list[Part]:
        _Walk(self, raw, 0, False).run(fields, body)
        return self.parts

    def add(self, part: Part) -> None:
        blank = len(part.content) < _LOOKED_AHEAD and not bytes(part.content).strip()
        if part.format in self._last_shown and not (part.attached or blank):
            self._last_shown[part.format] = len(self.parts)
        self.parts.append(part)
        self.passed_over.append(0)

    def choose_alternative(self, children: list[int]) -> None:
        """RFC 2046 §5.1.4 prefers the last. Mail clients prefer HTML, wherever it stands."""
        end = len(self.parts)
        if candidates := [at for at in self._last_shown.values() if at >= children[0]]:
            chosen = bisect_right(children, candidates[0]) - 1
            start, stop = [*children, end][chosen : chosen + 2]
            self.passed_over[children[0] : start] = b"\1" * (start - children[0])
            self.passed_over[stop:] = b"\1" * (end - stop)


class _Walk:
    """One pass over a message, or over an attached message that had to be decoded first."""

    def __init__(self, splitter: Splitter, raw: bytes, nesting: int, attached: bool) -> None:
        self._splitter = splitter
        self._raw = raw
        self._nesting = nesting
        self._attached = attached
        self._blank = -1
        self._open: list[_Multipart] = []
        self._by_boundary: dict[bytes, _Multipart] = {}

    def run(self, fields: Fields, body: int) -> None:
        raw, splitter = self._raw, self._splitter
        at = self._read_entity(fields, body)
        while at < len(raw):
            multipart, closes, start = self._delimiter(at)
            if multipart is None or splitter.parts_left <= 0:
                splitter.traits.add(limits.OVER_LIMIT)
                splitter.add(Part("text/plain", "text/plain", memoryview(raw)[at:]))
                return
            self._close_down_to(multipart.depth + 1)
            if closes:
                self._close()
                at = self._next_delimiter(start, len(raw))
            else:
                multipart.children.append(len(splitter.parts))
                at = self._read_entity(*self._read_headers(start))
        self._close_down_to(0)

    def _read_headers(self, start: int) -> tuple[Fields, int]:
        if (body := past_blank_line(self._raw, start)) > start:
            return {}, body
        stop = header_end(self._raw, start, self._next_delimiter(start, self._blank_line(start)))
        fields = dict(reversed(shown_headers(self._raw, start, stop)))
        self._splitter.parts_left -= sum(map(len, fields.values())) // _HEADER_BYTES_IN_A_PART
        return fields, past_blank_line(self._raw, stop)

    def _blank_line(self, start: int) -> int:
        """The next blank line. It is kept, or parts that have none would each search the whole message."""
        if self._blank < start:
            found = _BLANK_LINE.search(self._raw, start)
            self._blank = found.start() + 1 if found else len(self._raw)
        return self._blank

    def _read_entity(self, fields: Fields, body: int) -> int:
        """Read what starts at `body`, up to the next delimiter, and return where that is."""
        splitter = self._splitter
        part = self._describe(fields, self._open[-1] if self._open else None)
        while part.format == "message/rfc822" and splitter.open_messages and splitter.parts_left > 0:
            splitter.traits.add("forwarded")
            splitter.parts_left -= 1
            splitter.add(part)
            if part.encoding in ("base64", "quoted-printable"):
                return self._read_encoded_message(part, body)
            fields, body = self._read_headers(header_start(self._raw, body))
            part.subject = fields.get("subject", "")
            part, attached = self._describe(fields, None), part.attached
            part.attached |= attached
        if part.content_type.startswith("multipart/"):
            return self._open_multipart(part, body)
        return self._read_leaf(part, body, self._next_delimiter(body, len(self._raw)))

    def _describe(self, fields: Fields, parent: _Multipart | None) -> Part:
        content_type, parameters, charset = _CONTENT_TYPES[fields.get("content-type", "")]
        within = parent.content_type if parent else ""
        content_type = content_type or ("message/rfc822" if within == "multipart/digest" else "text/plain")
        disposition, more = parse_parameters(fields.get("content-disposition", ""))
        name = decode_words(more.get("filename") or parameters.get("name", ""), parameters.get("charset", ""))
        attached = disposition == "attachment" or (parent.attached if parent else self._attached)
        if parent and within == "multipart/related" and len(parent.children) > 1:
            attached = True
        encoding = fields.get("content-transfer-encoding", "").strip('"').lower()
        kind = _format(content_type, name)
        return Part(content_type, kind, _NOTHING, encoding, parameters, charset, name, "", attached)

    def _read_leaf(self, part: Part, start: int, end: int) -> int:
        # The line break before a delimiter belongs to it.
        last = end if end == len(self._raw) else end - 1 - self._raw.endswith(b"\r\n", start, end)
        if last > start or part.name or not part.format:
            part.content = memoryview(self._raw)[start : max(start, last)]
            self._splitter.parts_left -= 1
            self._splitter.add(part)
        return end

    def _read_encoded_message(self, part: Part, start: int) -> int:
        splitter = self._splitter
        end = self._next_delimiter(start, len(self._raw))
        size = min(end - start, splitter.bytes_left if self._nesting < limits.ENCODED_NESTING else 0)
        splitter.bytes_left -= size
        if size < end - start:
            splitter.traits.add(limits.OVER_LIMIT)
        raw = decode_transfer(self._raw[start : start + size], part.encoding)
        walk = _Walk(splitter, raw, self._nesting + 1, part.attached)
        fields, body = walk._read_headers(header_start(raw))
        part.subject = fields.get("subject", "")
        walk.run(fields, body)
        return end

    def _open_multipart(self, part: Part, body: int) -> int:
        splitter = self._splitter
        splitter.parts_left -= 1
        boundary = part.parameters.get("boundary", "").rstrip().encode(errors="surrogateescape")
        while True:
            namesake = self._by_boundary.get(boundary)
            starts = [b"\n--" + boundary[:70], *(outer.line_start for outer in self._open[-1:])]
            shared = commonprefix(starts) or b""  # noqa: RUF071 (these are no paths)
            multipart = _Multipart(
                part.content_type, boundary, shared, part.attached, len(self._open), namesake
            )
            self._open.append(multipart)
            self._by_boundary[boundary] = multipart
            at = self._next_delimiter(body, len(self._raw))
            if at < len(self._raw) and self._delimiter(at)[:2] == (multipart, False):
                return at
            self._close()
            splitter.traits.add("broken-mime")
            used = _ANY_DELIMITER.search(self._raw, max(body - 1, 0), min(body + _LOOKED_AHEAD, at))
            if not used or not splitter.guesses_left:
                return self._read_leaf(Part("text/plain", "text/plain", _NOTHING, part.encoding), body, at)
            splitter.guesses_left -= 1
            boundary = used[1]

    def _close_down_to(self, depth: int) -> None:
        while len(self._open) > depth:
            self._splitter.traits.add("broken-mime")
            self._close()

    def _close(self) -> None:
        multipart = self._open.pop()
        if multipart.outer_namesake:
            self._by_boundary[multipart.boundary] = multipart.outer_namesake
        else:
            del self._by_boundary[multipart.boundary]
        if multipart.content_type == "multipart/alternative" and multipart.children:
            self._splitter.choose_alternative(multipart.children)

    def _next_delimiter(self, start: int, end: int) -> int:
        """The first line that is a delimiter of any open multipart, or is past the limit; or else `end`."""
        at = max(start - 1, 0)
        while self._open and (at := self._raw.find(self._open[-1].line_start, at, end) + 1):
            self._splitter.lines_left -= 1
            if self._splitter.lines_left < 0 or self._delimiter(at)[0]:
                return at
        return end

    def _delimiter(self, at: int) -> tuple[_Multipart | None, bool, int]:
        """The multipart that the line at `at` belongs to, whether it closes it, and where the line ends."""
        end = self._raw.find(b"\n", at) + 1 or len(self._raw)
        boundary = self._raw[at + 2 : min(end, at + _LOOKED_AHEAD)].rstrip()
        if not boundary or self._splitter.lines_left < 0:
            return None, False, end
        if boundary in self._by_boundary or not boundary.endswith(b"--"):
            return self._by_boundary.get(boundary), False, end
        return self._by_boundary.get(boundary[:-2]), True, end


def _content_type(value: str) -> tuple[str, Fields, str]:
    """The media type if there is one, the parameters, and the charset among them."""
    written, parameters = parse_parameters(value)
    found = _MEDIA_TYPE.match(written)
    charset = parameters.get("charset", "").partition("(")[0].strip("\"' ")
    return f"{found[1]}/{found[2]}" if found else "", parameters, charset


_CONTENT_TYPES = Memo(_content_type)


def _format(content_type: str, name: str) -> str:
    extension = name.rpartition(".")[2].lower() if "." in name else ""
    if extension == "eml":
        return "message/rfc822"
    if known := _READ_AS.get(content_type) or _TYPE_OF_EXTENSION.get(extension):
        return known
    # The other kinds of message are delivery reports and receipts.
    is_text = content_type.startswith("message/") or (content_type.startswith("text/") and not name)
    return "text/plain" if is_text else ""
