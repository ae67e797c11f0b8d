"""Walk a MIME tree (RFC 2046) within the limits. Parts are offsets, so attachments are never copied."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from milterd.message import limits
from milterd.message.headers import decode_words, header_start, parse_parameters, read_headers
from milterd.message.transfer import decode_text, decode_transfer

_MESSAGE_TYPES = ("message/rfc822", "message/global")
# Lines that only start like a delimiter cost a step too.
_MOST_DELIMITER_LINES = 20 * limits.PARTS
_ANY_DELIMITER = re.compile(rb"\n--([!-~]{1,70}+)[ \t\r]*+\n(?i:content-)")
_META_CHARSET = re.compile(rb"""(?i)<meta [^<>]{0,100}?charset=["']?+((?!utf-16|unicode)[\w-]++)""")
_LOOKED_AHEAD = 4096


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
        content_type = content_type.replace(" / ", "/").split()[0] if "/" in content_type else default
        encoding = fields.get("content-transfer-encoding", "").strip('"').lower()
        if content_type.startswith("multipart/"):
            if self._read_multipart(raw, content_type, parameters.get("boundary", ""), start, end, depth):
                return
            self._traits.add("broken-mime")
            used = _ANY_DELIMITER.search(raw, max(start - 1, 0), min(start + _LOOKED_AHEAD, end))
            if used and self._read_multipart(raw, content_type, used[1].decode(), start, end, depth):
                return
            content_type = "text/plain"
        name = parameters.get("name", "")
        if "content-disposition" in fields:
            name = parse_parameters(fields["content-disposition"])[1].get("filename", name)
        text = None
        if content_type in _MESSAGE_TYPES or name.lower().endswith(".eml"):
            self._traits.add("forwarded")
            if encoding in ("base64", "quoted-printable"):
                raw = decode_transfer(self._take(raw, start, end), encoding)
                start, end = 0, len(raw)
            self._read_entity(raw, header_start(raw, start, end), end, depth + 1, forwarded=True)
        elif content_type in ("text/plain", "text/html") or (content_type.startswith("text/") and not name):
            text = _text(decode_transfer(self._take(raw, start, end), encoding), content_type, parameters)
        self.parts.append(Part(content_type, decode_words(name), text))

    def _read_multipart(self, raw: bytes, kind: str, boundary: str, start: int, end: int, depth: int) -> bool:
        default = "message/rfc822" if kind == "multipart/digest" else "text/plain"
        found = False
        for part_start, part_end in self._split(raw, boundary, start, end) if boundary else ():
            found = True
            if not self._read_entity(raw, part_start, part_end, depth + 1, default=default):
                if depth < limits.NESTING:  # the rest is read as text, or a row of empty parts would hide it
                    self.parts.append(
                        Part("text/plain", "", decode_text(self._take(raw, part_start, end), ""))
                    )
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
        size = max(min(end - start, self._text_left), 0)
        if size < end - start:
            self._traits.add(limits.OVER_LIMIT)
        self._text_left -= size
        return raw[start : start + size]


def _text(data: bytes, content_type: str, parameters: Mapping[str, str]) -> str:
    charset = parameters.get("charset", "")
    if not charset and content_type == "text/html" and (meta := _META_CHARSET.search(data, 0, _LOOKED_AHEAD)):
        charset = meta[1].decode()
    text = decode_text(data, charset.partition("(")[0].strip())
    if parameters.get("delsp", "").lower() == "yes":  # RFC 3676 §4.2: this space only marks a soft break
        return text.replace(" \r\n", "").replace(" \n", "")
    return text
