"""From a message's parts to the text and the links that its recipient sees."""

import re
from collections.abc import Sequence
from operator import attrgetter

from milterd.message import limits
from milterd.message.calendar import invitation_text, unfolded
from milterd.message.headers import decode_words
from milterd.message.html import PageReader
from milterd.message.links import Link, bare_links
from milterd.message.mime import Part
from milterd.message.text import fold
from milterd.message.transfer import decode_text, decode_transfer

_META_CHARSET = re.compile(rb"""(?i)<meta [^<>]{0,100}?charset=["']?+((?!utf-16|unicode)[\w-]++)""")
_LOOKED_AHEAD = 4096
_TRAIT_OF_FORMAT = {"text/html": "html", "text/plain": "plain", "text/calendar": "plain"}


def read_body(parts: Sequence[Part], passed_over: Sequence[int], traits: set[str]) -> tuple[str, list[Link]]:
    shown = []
    for part, replaced in zip(parts, passed_over, strict=True):
        if part.content_type.startswith("image/"):
            traits.add("image")
        if trait := _TRAIT_OF_FORMAT.get(part.format):
            traits.add(trait)
        # An invitation is sent as an alternative, but shown beside the page.
        if (trait or part.subject) and (not replaced or part.format == "text/calendar"):
            shown.append(part)
    shown.sort(key=attrgetter("attached"))
    share = limits.fair_share([len(part.content) for part in shown], limits.SOURCE_BYTES)

    pages = PageReader(traits)
    texts, unlinked = [], []
    for part in shown:
        text = outside_links = _decoded(part, share, traits) if part.content else decode_words(part.subject)
        if part.format == "text/html":
            text, outside_links = pages.read(text)
        texts.append(text)
        unlinked.append(outside_links)
    links = pages.links + bare_links("\n".join(unlinked), limits.LINKS + 1)
    text = fold("\n".join(texts), traits)
    if len(links) > limits.LINKS:
        traits.add(limits.OVER_LIMIT)
        del links[limits.LINKS // 2 : -limits.LINKS // 2]
    return text, links


def _decoded(part: Part, most: int, traits: set[str]) -> str:
    if len(part.content) <= most:
        data = decode_transfer(bytes(part.content), part.encoding)
    else:
        traits.add(limits.OVER_LIMIT)
        start, end = bytes(part.content[: most // 2]), bytes(part.content[-(most // 2) :])
        if "base64" in part.encoding:  # it can be taken up again only at the start of a line
            end = end[end.find(b"\n") + 1 :]
        data = decode_transfer(start, part.encoding) + b"\n" + decode_transfer(end, part.encoding)
    charset = part.charset
    if part.format == "text/calendar":
        return invitation_text(decode_text(unfolded(data), charset))
    if not charset and part.format == "text/html" and (meta := _META_CHARSET.search(data, 0, _LOOKED_AHEAD)):
        charset = meta[1].decode()
    text = decode_text(data, charset)
    if part.parameters.get("delsp", "").lower() == "yes":  # RFC 3676 §4.2: this space only marks a soft break
        return text.replace(" \r\n", "").replace(" \n", "")
    return text
