"""The one reader of mail. It never raises on bad mail, and its work is bounded by `limits`."""

from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from milterd.message import limits
from milterd.message.body import read_body
from milterd.message.headers import (
    Header,
    decode_words,
    header_start,
    parse_address,
    read_headers,
    shown_headers,
)
from milterd.message.identity import identity_of
from milterd.message.links import Link
from milterd.message.mime import Splitter
from milterd.message.provenance import senders_headers
from milterd.message.text import fold

__all__ = ["TRAITS", "Attachment", "Link", "Message", "read_message"]

TRAITS = (
    "html", "plain", "hidden-text", "image", "form", "script", "forwarded",
    "look-alikes", "invisible-characters", "broken-mime", limits.OVER_LIMIT,
)  # fmt: skip


class Attachment(NamedTuple):
    name: str
    content_type: str


@dataclass(slots=True)
class Message:
    """`headers` are the sender's own; `all_headers` are as they came.

    `subject` and `text` are folded. `text` is what the recipient sees, in that order: attachments come last.
    """

    raw: bytes
    all_headers: list[Header]
    headers: list[Header]
    first_headers: dict[str, str]
    identity: bytes
    sender: tuple[str, str]
    subject: str
    traits: set[str]
    text: str
    links: list[Link]
    attachments: list[Attachment]

    def header(self, name: str) -> str:
        return self.first_headers.get(name, "")

    def all_values(self, wanted: str) -> list[str]:
        """Of every header with that name, as it came: ours and the site's too."""
        return [value for name, value in self.all_headers if name == wanted]


def read_message(raw: bytes) -> Message:
    traits: set[str] = set()
    start = header_start(raw)
    all_headers, body = read_headers(raw, start, len(raw), traits)
    written, fields = all_headers, dict(reversed(all_headers))
    identity = identity_of(fields, raw, body)
    if traits or not raw[start:body].isascii():
        written = _with_nothing_lost(raw, start, body)
        fields = dict(reversed(written))

    splitter = Splitter(traits)
    parts = splitter.split(raw, fields, body)
    charset = next(filter(None, map(attrgetter("charset"), parts)), "")
    headers = senders_headers(written, charset)
    first = dict(reversed(headers))
    # The address is found before decoding, so that an encoded name cannot pose as it.
    name, address = parse_address(fields.get("from", ""))
    text, links = read_body(parts, splitter.passed_over, traits)
    return Message(
        raw=raw,
        all_headers=all_headers,
        headers=headers,
        first_headers=first,
        identity=identity,
        sender=(decode_words(name, charset), address.encode(errors="replace").decode()),
        subject=fold(first.get("subject", ""), traits),
        traits=traits,
        text=text,
        links=links,
        attachments=[Attachment(part.name, part.content_type) for part in parts if part.is_file],
    )


def _with_nothing_lost(raw: bytes, start: int, body: int) -> list[Header]:
    """The headers with their 8-bit bytes kept for decoding, and those that matter from past the limit."""
    traits: set[str] = set()
    headers, _ = read_headers(raw, start, body, traits, "surrogateescape")
    if not traits:
        return headers
    shown = dict(shown_headers(raw, start, body))
    return [header for header in headers if header[0] not in shown] + list(shown.items())
