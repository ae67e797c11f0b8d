"""Walk a MIME tree (RFC 2046) within the limits. Parts are offsets, so attachments are never copied."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from milterd.message import limits
from milterd.message.headers import decode_words, parse_parameters, read_headers
from milterd.message.text import decode_text
from milterd.message.transfer import decode_transfer

_MESSAGE_TYPES = ("message/rfc822", "message/global")
# Lines that only start like a delimiter cost a step too.
_MOST_DELIMITER_LINES = 20 * limits.PARTS


class Part(NamedTuple):
    content_type: str
    name: str
    text: str | None


class PartReader:
    """Collects one message's leaves in `parts`, and what was odd about its structure in `traits`."""

    def __init__(self, traits: set[str]) -> None:
        self.parts: list[Part] = []
        self._traits = traits
        self._parts_left = limits.PARTS
        self._delimiters_left = _MOST_DELIMITER_LINES
        self._text_left = limits.TEXT_BYTES

    def read(
        self,
        raw: bytes,
        fields: Mapping[str, str],
        start: int,
        end: int,
        depth: int = 0,
        default: str = "text/plain",
    ) -> None:
        content_type, parameters = parse_parameters(fields.get("content-type", ""))
        content_type = content_type.split()[0] if "/" in content_type else default
        encoding = fields.get("content-transfer-encoding", "").strip('"').lower()
        if content_type.startswith("multipart/"):
            if self._read_multipart(raw, content_type, parameters.get("boundary", ""), start, end, depth):
                return
            self._traits.add("broken-mime")
            content_type = "text/plain"
        name = parameters.get("name", "")
        if "content-disposition" in fields:
            name = parse_parameters(fields["content-disposition"])[1].get("filename", name)
        text = None
        if content_type in _MESSAGE_TYPES:
            self._traits.add("forwarded")
            if encoding in ("base64", "quoted-printable"):
                raw = decode_transfer(self._take(raw, start, end), encoding)
                start, end = 0, len(raw)
            self._read_entity(raw, start, end, depth + 1, forwarded=True)
        elif content_type in ("text/plain", "text/html") or (content_type.startswith("text/") and not name):
            data = decode_transfer(self._take(raw, start, end), encoding)
            text = decode_text(data, parameters.get("charset", ""))
        self.parts.append(Part(content_type, decode_words(name), text))

    def _read_multipart(self, raw: bytes, kind: str, boundary: str, start: int, end: int, depth: int) -> bool:
        default = "message/rfc822" if kind == "multipart/digest" else "text/plain"
        found = False
        for part_start, part_end in self._split(raw, boundary, start, end) if boundary else ():
            found = True
            if not self._read_entity(raw, part_start, part_end, depth + 1, default=default):
                break
        return found

    def _read_entity(
        self,
        raw: bytes,
        start: int,
        end: int,
        depth: int,
        default: str = "text/plain",
        forwarded: bool = False,
    ) -> bool:
        self._parts_left -= 1
        if depth > limits.NESTING or self._parts_left < 0:
            self._traits.add(limits.OVER_LIMIT)
            return False
        headers, body = read_headers(raw, start, end, self._traits)
        # Long headers in every part would otherwise multiply the limit on one block.
        self._text_left -= min(body - start, limits.HEADER_BYTES)
        if self._text_left < 0:
            self._traits.add(limits.OVER_LIMIT)
            return False
        if forwarded:
            self.parts += [
                Part("text/plain", "", decode_words(v)) for name, v in headers if name == "subject"
            ]
        self.read(raw, dict(reversed(headers)), body, end, depth, default)
        return True

    def _split(self, raw: bytes, boundary: str, start: int, end: int) -> Iterator[tuple[int, int]]:
        delimiter = b"\n--" + boundary.rstrip().encode()
        part_start = None
        at = max(start - 1, 0)
        while (at := raw.find(delimiter, at, end)) >= 0:
            self._delimiters_left -= 1
            if self._delimiters_left < 0:
                self._traits.add(limits.OVER_LIMIT)
                break
            after = at + len(delimiter)
            line_end = raw.find(b"\n", after, end)
            line_end = end if line_end < 0 else line_end
            rest = raw[after : min(line_end, after + 80)].rstrip()
            if rest in (b"", b"--"):
                if part_start is not None:
                    yield part_start, max(part_start, at - (raw[at - 1] == ord("\r")))
                if rest:
                    return
                part_start = min(line_end + 1, end)
            at = line_end
        if part_start is not None:
            self._traits.add("broken-mime")
            yield part_start, end

    def _take(self, raw: bytes, start: int, end: int) -> bytes:
        size = min(end - start, self._text_left)
        if size < end - start:
            self._traits.add(limits.OVER_LIMIT)
        self._text_left -= size
        return raw[start : start + size]
