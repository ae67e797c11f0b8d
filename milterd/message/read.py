"""The one reader of mail. It never raises on bad mail, and its work is bounded by `limits`."""

import hashlib
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

from milterd.message import limits
from milterd.message.headers import Header, decode_words, header_start, parse_address, read_headers
from milterd.message.html import read_html
from milterd.message.links import Link, bare_links
from milterd.message.mime import Part, PartReader
from milterd.message.provenance import senders_headers
from milterd.message.text import fold

__all__ = ["TRAITS", "Attachment", "Link", "Message", "read_message"]

TRAITS = (
    "html", "plain", "hidden-text", "image", "form", "script", "forwarded",
    "look-alikes", "invisible-characters", "broken-mime", limits.OVER_LIMIT,
)  # fmt: skip

_IDENTIFYING = ("from", "to", "cc", "reply-to", "date", "subject", "message-id", "content-type")
# Servers change line ends and fold long lines, Dovecot serves NUL as 0x80, and mbox quotes with ">".
_UNSTABLE_BYTES = b"\r\n\t \0\x80>"
_HASHED_AT_ONCE = 256 * 1024


class Attachment(NamedTuple):
    name: str
    content_type: str


@dataclass(slots=True)
class Message:
    """`subject` and `text` are folded. `headers` are the sender's own; `all_headers` are as they came."""

    raw: bytes
    all_headers: list[Header]
    headers: list[Header]
    first_headers: dict[str, str]
    identity: bytes
    sender: tuple[str, str]
    subject: str
    traits: set[str]
    text: str = ""
    links: list[Link] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)

    def header(self, name: str) -> str:
        return self.first_headers.get(name, "")


def read_message(raw: bytes) -> Message:
    traits: set[str] = set()
    all_headers, body = read_headers(raw, header_start(raw), len(raw), traits)
    headers = senders_headers(all_headers)
    first = dict(reversed(headers))
    # The address is found before decoding, so that an encoded name cannot pose as it.
    undecoded = dict(reversed(all_headers))
    name, address = parse_address(undecoded.get("from", ""))
    message = Message(
        raw=raw,
        all_headers=all_headers,
        headers=headers,
        first_headers=first,
        identity=_identity(first, raw, body),
        sender=(decode_words(name), address),
        subject=fold(first.get("subject", ""), traits),
        traits=traits,
    )
    reader = PartReader(traits)
    reader.read(raw, undecoded, body, len(raw))
    message.text = " ".join(filter(None, [_read_part(part, message) for part in reader.parts]))
    if len(message.links) > limits.LINKS:
        traits.add(limits.OVER_LIMIT)
        del message.links[limits.LINKS :]
    return message


def _read_part(part: Part, message: Message) -> str:
    """Note a part's links and traits in `message`, and return its folded text."""
    if part.name or part.text is None:
        message.attachments.append(Attachment(part.name, part.content_type))
    if part.content_type.startswith("image/"):
        message.traits.add("image")
    if part.text is None:
        return ""
    text, links = part.text, list[Link]()
    room = max(limits.LINKS + 1 - len(message.links), 0)
    if part.content_type == "text/html":
        message.traits.add("html")
        text, links = read_html(text, message.traits, room)
    else:
        message.traits.add("plain")
    message.links += links or bare_links(text, room)
    return fold(text, message.traits)


def _identity(headers: dict[str, str], raw: bytes, body: int) -> bytes:
    """A digest of what delivery leaves alone. Message-ID by itself can be absent, or copied by a forger."""
    fields = "\x01".join(map(headers.get, _IDENTIFYING, repeat(""))) + "\x01"
    digest = hashlib.sha256(fields.encode(errors="replace").translate(None, _UNSTABLE_BYTES))
    for at in range(body, len(raw), _HASHED_AT_ONCE):
        digest.update(raw[at : at + _HASHED_AT_ONCE].translate(None, _UNSTABLE_BYTES))
    return digest.digest()[:16]
