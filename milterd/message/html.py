"""What an HTML part shows: its visible text and its links.

One linear split into tags and text, and no tree: no nesting can slow it or hide text from it.
"""

import re
from html import unescape
from itertools import repeat

from milterd.message import limits
from milterd.message.hidden import hidden_spans
from milterd.message.links import Link, parse_link
from milterd.message.text import fold

_ATTRIBUTES = r"""[^>=]*+(?>=\s*+(?>"[^"]*+"|'[^']*+')?+[^>=]*+)*+"""
_COMMENT = r"!--(?:-?>|[^-]*+(?>-(?!-!?>)[^-]*+)*+(?:--!?>)?)"
# Up to its own end tag, the content of these is not markup, and is not shown as the page's text.
_UNSHOWN = "(?=[sStTiI][tTcCiIeEfF])(?i:{})".format(
    "|".join(
        rf"{name}(?=[\s>])[^<]*+(?><(?!/{name}{'|body' * (name == 'title')})[^<]*+)*+"
        for name in ("style", "script", "title", "textarea", "template", "iframe")
    )
)
_TAG = re.compile(rf"<(?:{_UNSHOWN}|(/?[A-Za-z][^\s/>]*+)({_ATTRIBUTES})>?|{_COMMENT}|[!?/][^>]*+>?)")
_HREF = re.compile(r"""(?i:href)(?<![\w-]....)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+))""")
# `unescape` raises on a number with thousands of digits.
_LONG_REFERENCE = re.compile(r"&#(?=[0-9]{9})0*([0-9]{1,8})[0-9]*+")

_BREAKING = (
    "address article aside blockquote body br button caption center dd div dl dt fieldset figure footer form "
    "h1 h2 h3 h4 h5 h6 header hr li main nav ol option p pre section table td th tr ul"
)
_GAPS = {slash + name: "\n" for name in _BREAKING.split() for slash in ("", "/")}
_TRAIT_TAGS = {"img": "image", "form": "form", "/script": "script"}


def read_html(html: str, traits: set[str], most_links: int) -> tuple[str, list[Link]]:
    pieces = _TAG.split(html.replace("\0", ""), limits.TAGS)
    if len(pieces) > 3 * limits.TAGS:
        # The rest is still read for its text, or a megabyte of empty tags would hide it.
        traits.add(limits.OVER_LIMIT)
        pieces[-1] = _TAG.sub(" ", pieces[-1])
    # Tag i has names[i] and attributes[i], and texts[i] follows it. Comments have neither.
    names = ["", *" ".join([name or "" for name in pieces[1::3]]).lower().split(" ")][: len(pieces) // 3 + 1]
    attributes = ["", *[found or "" for found in pieces[2::3]]]
    present = set(names)
    traits.update(trait for name, trait in _TRAIT_TAGS.items() if name in present)

    page = [""] * (2 * len(names))  # for each tag, the gap that it leaves and the text after it
    page[::2] = map(_GAPS.get, names, repeat(""))
    page[1::2] = pieces[::3]
    shown = _without_hidden(page, names, attributes, traits)
    links = _links(names, attributes, shown, most_links) if most_links and {"a", "area"} & present else []
    return _unescape("".join(shown)), links


def _unescape(text: str) -> str:
    if "&" not in text:
        return text
    # Mail pads with these by the hundred, and `unescape` calls a function for each.
    text = text.replace("&nbsp;", " ").replace("&zwnj;", "\u200c")
    if text.count("&") == text.count("&amp;"):
        return text.replace("&amp;", "&")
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
        text = "".join(shown[2 * start : 2 * end])[:1000].strip()
        if link := parse_link(url.replace("&amp;", "&"), fold(_unescape(text)) if text else ""):
            links.append(link)
            if len(links) >= most:
                break
    return links


def _without_hidden(page: list[str], names: list[str], attributes: list[str], traits: set[str]) -> list[str]:
    shown = page.copy()
    for start, end, takes_no_room in hidden_spans(names, attributes):
        if any(map(str.isalnum, _unescape("".join(page[2 * start : 2 * end])[:1000]))):
            traits.add("hidden-text")
        first, last = 2 * start + 1, 2 * end
        if takes_no_room:  # so neither do its own tags
            first -= 1
            last += end == start or names[end : end + 1] == ["/" + names[start]]
        shown[first:last] = repeat("", last - first)
    # A style sheet can show again what an attribute hides, so a blank page is not believed.
    return shown if any(map(str.strip, shown)) else page
