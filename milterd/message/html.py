"""What an HTML part shows: its visible text and its links.

One linear split into tags and text, and no tree: no nesting can slow it or hide text from it.
"""

import re
from collections.abc import Iterator
from html import unescape
from itertools import repeat

from milterd.message import limits
from milterd.message.links import Link, parse_link
from milterd.message.text import fold

_ATTRIBUTES = r"""[^>=]*+(?:=\s*+(?:"[^"]*+"|'[^']*+')?+[^>=]*+)*+"""
_COMMENT = r"!--(?:-?>|[^-]*+(?:-(?!-!?>)[^-]*+)*+(?:--!?>)?)"
# The content of these is never shown. Left unclosed, they end where the body starts.
_UNSHOWN = (
    r"(?=[sStT][tTcCiI])(?i:(?:style|script|title)(?=[\s>/])"
    r"[^<]*+(?:<(?!/style|/script|/title|body)[^<]*+)*+)"
)
_TAG = re.compile(rf"<(?:{_UNSHOWN}|(/?[A-Za-z][^\s/>]*+)({_ATTRIBUTES})>?|{_COMMENT}|[!?/][^>]*+>?)")
_HREF = re.compile(r"""(?i:href)(?<![\w-]....)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+))""")
# `unescape` raises on a number with thousands of digits.
_LONG_REFERENCE = re.compile(r"&#(?=[0-9]{9})0*([0-9]{1,8})[0-9]*+")

_BREAKING = (
    "address article aside blockquote body br button caption center dd div dl dt fieldset figure footer form "
    "h1 h2 h3 h4 h5 h6 header hr img li main nav ol option p pre section table td th tr ul"
)
_GAPS = {slash + name: "\n" for name in _BREAKING.split() for slash in ("", "/")}
_VOID = frozenset(
    ("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr")
)
_TRAIT_TAGS = {"img": "image", "form": "form", "/script": "script"}

_ZERO = r"\s*+(?:0*+\.0++|0++)(?:[a-z]++|%)?+(?![\d.])"
# Each pattern opens with a literal, which `re` finds far faster than a choice of words.
_HIDING = (
    re.compile(r"display\s*+:\s*+none"),
    re.compile(
        r"hidden(?:(?<=\shidden)(?=[\s=\0])(?![^\0\"=]*+\"[\s\0])"
        r"|(?<=visibility:hidden)|(?<=visibility: hidden))"
    ),
    re.compile(rf"opacity(?<!-opacity)\s*+:{_ZERO}"),
    re.compile(r"transparent(?:(?<=[^-]color:transparent)|(?<=[^-]color: transparent))"),
)
_TINY_FONT = re.compile(rf"font-size\s*+:(?:{_ZERO}|\s*+1p[xt])")


def read_html(html: str, traits: set[str], most_links: int) -> tuple[str, list[Link]]:
    pieces = _TAG.split(html.replace("\0", ""), limits.TAGS)
    if len(pieces) > 3 * limits.TAGS:
        traits.add(limits.OVER_LIMIT)
        pieces[-1] = ""
    # Tag i has names[i] and attributes[i], and texts[i] follows it. Comments have neither.
    names = ["", *" ".join([name or "" for name in pieces[1::3]]).lower().split(" ")][: len(pieces) // 3 + 1]
    attributes = ["", *[found or "" for found in pieces[2::3]]]
    texts = pieces[::3]
    present = set(names)
    traits.update(trait for name, trait in _TRAIT_TAGS.items() if name in present)

    shown = [""] * (2 * len(texts))
    shown[::2] = map(_GAPS.get, names, repeat(""))
    shown[1::2] = _without_hidden(names, attributes, texts, traits)
    links = _links(names, attributes, shown, most_links) if most_links and {"a", "area"} & present else []
    return _unescape("".join(shown)), links


def _unescape(text: str) -> str:
    if "&" not in text:
        return text
    # Mail pads with these by the hundred, and `unescape` calls a function for each.
    text = text.replace("&nbsp;", " ").replace("&zwnj;", "\u200c")
    return unescape(_LONG_REFERENCE.sub(r"&#\1", text))


def _links(names: list[str], attributes: list[str], shown: list[str], most: int) -> list[Link]:
    edges = [index for index, name in enumerate(names) if name in {"a", "/a", "area"}]
    links: list[Link] = []
    for start, end in zip(edges, [*edges[1:], len(names)], strict=True):
        if not attributes[start] or not (href := _HREF.search(attributes[start])):
            continue
        url = href[href.lastindex or 0]
        if "&#" in url or "&colon;" in url:
            url = _unescape(url)
        text = "".join(shown[2 * start : 2 * end])[:1000]
        if link := parse_link(url.replace("&amp;", "&"), fold(_unescape(text))):
            links.append(link)
            if len(links) >= most:
                break
    return links


def _without_hidden(names: list[str], attributes: list[str], texts: list[str], traits: set[str]) -> list[str]:
    styles = "\0".join(attributes).lower() + "\0"
    hiding = {index for pattern in _HIDING for index in _tags_matching(pattern, styles)}
    tiny = set(_tags_matching(_TINY_FONT, styles))
    if not hiding and not tiny:
        return texts
    visible = texts.copy()
    for starts in (hiding, tiny):
        covered = 0
        for start in sorted(starts):
            if start >= covered and names[start] not in _VOID and not names[start].startswith("/"):
                covered = _element_end(names, start, attributes if starts is tiny else None)
                visible[start:covered] = repeat("", covered - start)
                if any(c.isalnum() for c in _unescape("".join(texts[start:covered])[:1000])):
                    traits.add("hidden-text")
    # A style sheet can show again what an attribute hides, so a blank page is not believed.
    return visible if any(map(str.strip, visible)) else texts


def _tags_matching(pattern: re.Pattern[str], styles: str) -> Iterator[int]:
    index = position = 0
    for found in pattern.finditer(styles):
        index += styles.count("\0", position, found.start())
        position = found.start()
        yield index


def _element_end(names: list[str], start: int, attributes: list[str] | None) -> int:
    """The tag that ends an element; given `attributes`, any tag that sets its own font size does."""
    name = names[start]
    closing = "/" + name
    depth = 1
    for index in range(start + 1, len(names)):
        if attributes and "font-size" in attributes[index].lower():
            return index
        if names[index] == name:
            if name == "p":  # paragraphs do not nest
                return index
            depth += 1
        elif names[index] == closing:
            depth -= 1
            if not depth:
                return index
    return len(names)
