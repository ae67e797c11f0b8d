"""The elements that are open at a point of a page, as a browser keeps them (WHATWG HTML §13.2.6)."""

from collections.abc import Set

from milterd.message.html.looks import GONE, Look, look_inside
from milterd.message.html.stylesheet import StyleSheet, Waiting
from milterd.message.html.tags import BLOCKS, CELLS, FORMATTING, HEADINGS, ROWS, Element

Frame = tuple[str, Look, Element, Waiting]  # the first is the end tag that closes it

TABLE_PARTS = CELLS | ROWS
_TABLE = frozenset({"table"})
_SCOPE = CELLS | _TABLE | {"marquee", "object"}
_LIST_SCOPE = _SCOPE | {"ul", "ol", "dl"}
_SECTIONS = ROWS - {"tr"}
_SPECIAL = BLOCKS | CELLS | ROWS | {"button", "select"}
_INLINE_SCOPE = _SCOPE | _SPECIAL
# A start tag ends the outermost of these elements that is open inside the nearest of those.
_ENDS: dict[str, tuple[frozenset[str], frozenset[str]]] = {
    **dict.fromkeys(("td", "th"), (CELLS, ROWS | _TABLE)),
    "tr": (CELLS | {"tr"}, _SECTIONS | _TABLE),
    **dict.fromkeys((*_SECTIONS, "caption"), (CELLS | ROWS, _TABLE)),
    "table": (_TABLE, CELLS),
    "li": (frozenset({"li"}), _LIST_SCOPE),
    **dict.fromkeys(("dd", "dt"), (frozenset({"dd", "dt"}), _LIST_SCOPE)),
    **dict.fromkeys(HEADINGS, (HEADINGS, _INLINE_SCOPE | FORMATTING | {"span"})),
    **{name: (frozenset({name}), _INLINE_SCOPE) for name in ("a", "option", "button")},
}
# Directly inside these, a start tag ends nothing. That is nearly always so, and is quick to see.
AT_HOME = {name: frozenset("/" + one for one in scope - ended) for name, (ended, scope) in _ENDS.items()}
_MOST_REOPENED = 8


class OpenElements:
    """`work` counts the steps taken that a well-formed page does not need."""

    def __init__(self, page: Look, html: Element, body: Element, sheet: StyleSheet | None) -> None:
        self.frames: list[Frame] = [("", page, html, frozenset())]
        self.work = 0
        self._sheet = sheet
        self._styled: dict[tuple[Element, Waiting], tuple[Element, Waiting]] = {}
        self._open(html, "")
        self._open(body, "")

    def _open(self, element: Element, end_tag: str) -> None:
        _, look, _, waiting = self.frames[-1]
        styled, waiting = self.with_sheet(element, waiting)
        self.frames.append((end_tag, look_inside(look, styled), element, waiting))

    def with_sheet(self, element: Element, waiting: Waiting) -> tuple[Element, Waiting]:
        """The element with what the style sheet says of it, and the rules that wait for its children."""
        key = element, waiting
        if known := self._styled.get(key):
            return known
        if not self._sheet or not (waiting or self._sheet.concerned([element])):
            return key
        styled, following, steps = self._sheet.apply(element, waiting)
        self.work += 30 + steps
        self._styled[key] = styled, following
        return styled, following

    def make_way_for(self, name: str) -> str:
        """Close what the start of `name` ends, and return the gap that this leaves."""
        gap = ""
        if name in _ENDS and self.frames[-1][0] not in AT_HOME[name] and (at := self._find(*_ENDS[name])):
            gap = self._close_at(at)
        if name in BLOCKS and self.frames[-1][1].in_paragraph:
            gap += self.close("p")
        return gap

    def close(self, name: str) -> str:
        """Follow an end tag, and return the gap that it leaves."""
        in_table = name == "table" or name in TABLE_PARTS
        scope = _TABLE if in_table else _SCOPE if name in _SPECIAL or name in FORMATTING else _INLINE_SCOPE
        if at := self._find(HEADINGS if name in HEADINGS else {name}, scope, innermost=True):
            return self._close_at(at)
        return "\n" if name in ("p", "br") and self.frames[-1][1].box != GONE else ""

    def _find(self, names: Set[str], scope: Set[str], *, innermost: bool = False) -> int:
        found = 0
        for at in range(len(self.frames) - 1, 2, -1):
            name = self.frames[at][2].name
            if name in names:
                found = at
            if name in scope or (found and (innermost or name not in TABLE_PARTS)):
                break
            self.work += 1
        return found

    def _close_at(self, at: int) -> str:
        (_, look, closed, _), *inside = self.frames[at:]
        del self.frames[at:]
        if inside and closed.name not in _SCOPE and closed.name not in ROWS:
            # Formatting outlasts the block around it, and a block outlasts the formatting around it.
            lasting = FORMATTING | _SPECIAL if closed.name in FORMATTING else FORMATTING
            reopened = [frame for frame in inside if frame[2].name in lasting][-_MOST_REOPENED:]
            self.work += 4 * len(reopened)
            for end_tag, _, element, _ in reopened:
                self._open(element, end_tag)
        return look.gap
