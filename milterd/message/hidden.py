"""Which elements of an HTML page their own attributes hide. In doubt, an element is shown."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

_ATTRIBUTE = re.compile(r"""([^\s/=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""")
_ZERO = re.compile(r"(?:0*+\.0++|0++)(?:[a-z]++|%)?")
# Only tags with one of these are parsed. Each opens with a literal, which `re` finds fast.
_SUSPECT = (
    re.compile(r"none(?<!n:none)(?<!r:none)(?<!e:none)"),  # but not text-decoration, border or outline
    re.compile(r"hidden"),
    re.compile(r"visibility"),
    re.compile(r"opacity"),
    re.compile(r"transparent"),
    re.compile(r"-size\s*+:\s*+(?:0|1p)"),
)
_VOID = frozenset(
    ("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr")
)
# The start tags that end an element whose end tag may be left out.
_ENDED_BY = {
    "p": {"p", "div", "table", "ul", "ol", "hr", "center", "blockquote", "pre", "form", "h1", "h2", "h3"},
    "li": {"li"},
    "td": {"td", "th", "tr"},
    "th": {"td", "th", "tr"},
    "tr": {"tr"},
    "dd": {"dd", "dt"},
    "dt": {"dd", "dt"},
    "option": {"option"},
    "head": {"body"},
}
# What a child can set to be seen again, for each property that it inherits.
_UNDONE_BY = {
    "visibility": re.compile(r"(?i)visib"),
    "color": re.compile(r"(?i)color"),
    "font-size": re.compile(r"(?i)size|font\s*+:"),
}


class Span(NamedTuple):
    """The tags from `start` up to `end`, and the text after each."""

    start: int
    end: int
    takes_no_room: bool


def hidden_spans(names: list[str], attributes: list[str]) -> Iterator[Span]:
    covered = 0
    for start in _suspects(attributes):
        if start >= covered and not names[start].startswith("/") and (means := _hidden_by(attributes[start])):
            covered = _element_end(names, attributes, start, _UNDONE_BY.get(means))
            yield Span(start, covered, means == "display")


def _suspects(attributes: list[str]) -> list[int]:
    joined = "\0".join(attributes).lower()
    indexes: dict[int, None] = {}
    index = position = 0
    for at in sorted(found.start() for pattern in _SUSPECT for found in pattern.finditer(joined)):
        index += joined.count("\0", position, at)
        position, indexes[index] = at, None
    return list(indexes)


def _hidden_by(written: str) -> str | None:
    """The property that hides an element with these attributes."""
    attributes = {name: a or b or c for name, a, b, c in reversed(_ATTRIBUTE.findall(written.lower()))}
    declarations = (one.partition(":") for one in attributes.get("style", "").split(";"))
    style = {name.strip(): value.partition("!")[0].strip() for name, _, value in declarations}
    if style.get("display", "none" if "hidden" in attributes else "") == "none":
        return "display"
    if _ZERO.fullmatch(style.get("opacity", "")):
        return "opacity"
    if style.get("overflow") == "hidden" and _ZERO.fullmatch(style.get("max-height", "")):
        return "max-height"
    if style.get("visibility") in ("hidden", "collapse"):
        return "visibility"
    if style.get("color") == "transparent":
        return "color"
    size = style.get("font-size", "")
    return "font-size" if size in ("1px", "1pt") or _ZERO.fullmatch(size) else None


def _element_end(
    names: list[str], attributes: list[str], start: int, undone_by: re.Pattern[str] | None
) -> int:
    """Its end tag, its parent's, a sibling that implies one, or a child that shows itself."""
    if names[start] in _VOID:
        return start
    siblings = _ENDED_BY.get(names[start], ())
    inside: Counter[str] = Counter()
    for index in range(start + 1, len(names)):
        name = names[index]
        if name.startswith("/"):
            if not inside[name[1:]]:
                return index
            inside[name[1:]] -= 1
        elif (undone_by and undone_by.search(attributes[index])) or (
            name in siblings and not (inside["table"] or inside["ul"] or inside["ol"])
        ):
            return index
        else:
            inside[name] += 1
    return len(names)
