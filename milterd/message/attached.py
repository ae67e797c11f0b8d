"""Messages inside messages, for learning. Scoring must not use these: any sender can forge a wrapper."""

from milterd.message.headers import header_start, read_headers
from milterd.message.mime import Part, Splitter
from milterd.message.transfer import decode_transfer


def unwrapped(raw: bytes) -> bytes:
    """The original inside a wrapper of SpamAssassin's `report_safe`. Other mail is returned as it is."""
    if b"x-spam-type=original" not in raw[: 256 * 1024]:
        return raw
    # The report comes first, then the original. A mailing list may have added a footer.
    parts = _parts(raw)
    if len(parts) > 1 and parts[1].parameters.get("x-spam-type") == "original" and parts[1].content:
        return _content(parts[1])
    return raw


def attached_messages(raw: bytes) -> list[bytes]:
    """The messages that a forward carries as attachments, but not those that they carry in turn."""
    return [_content(part) for part in _parts(raw) if part.format == "message/rfc822" and part.content]


def _parts(raw: bytes) -> list[Part]:
    headers, body = read_headers(raw, header_start(raw), len(raw), set())
    return Splitter(set(), open_messages=False).split(raw, dict(reversed(headers)), body)


def _content(part: Part) -> bytes:
    return decode_transfer(bytes(part.content), part.encoding)
