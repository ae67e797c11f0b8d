"""How the text inside an element looks, given how its parent's does: whether it can be seen at all."""

from dataclasses import dataclass
from functools import lru_cache
from operator import sub
from typing import Any

from milterd.message.html.css import CLEAR, INHERIT, SMALLEST_FONT, UNKNOWN, Colour
from milterd.message.html.tags import BLOCKS, CELLS, ROWS, Element

# What becomes of text: it is seen, seen backwards, leaves a blank, or takes no room.
SEEN, BACKWARDS, BLANK, GONE = range(4)

_ALIKE = 20  # the most that red, green or blue differ, of 255, in colours that the eye takes for one
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)


@dataclass(slots=True, eq=False)
class Look:
    """Equal ones are one object, as with `Element`."""

    text: int
    gap: str  # what the element's own tags put between words
    box: int  # SEEN, or what has become of the whole box; nothing inside can undo that
    invisible: bool
    font_size: float
    outlined: bool  # by a shadow, a stroke or a background cut to the letters, whatever the colour
    colour: Colour
    background: Colour
    rtl: bool
    override: bool
    in_paragraph: bool
    in_table: bool
    tables_inherit: bool  # without a doctype, a table starts with the page's own font and colour
    around_table: "Look | None"  # between a table's cells: what stands there is shown before the table


_look = lru_cache(maxsize=4_000)(Look)


def page_look(has_doctype: bool) -> Look:
    return _look(
        SEEN, "", SEEN, False, 16, False, _BLACK, _WHITE, False, False, False, False, has_doctype, None
    )


@lru_cache(maxsize=8_000)
def look_inside(parent: Look, element: Element) -> Look:
    name = element.name
    in_table = parent.in_table or name == "table"
    if parent.around_table and name not in CELLS and name not in ROWS:
        parent = parent.around_table
    style = dict(element.presented + element.inline + element.important)
    display = style["display"]
    if display in ("inline", "inline-block") and (style.get("position") == "absolute" or style.get("floats")):
        display = "block"
    box = parent.box or (_box(style, display) if display == "none" or True in style.values() else SEEN)

    afresh = name == "table" and not parent.tables_inherit
    pixels, share = style.get("font-size", (0, 1))
    font_size = min(pixels + share * (16 if afresh else parent.font_size), 16)
    colour = style.get("-webkit-text-fill-color") or style.get("color", INHERIT)
    if colour == INHERIT and afresh and parent.colour != _BLACK:
        colour = UNKNOWN
    elif colour == INHERIT:
        colour = parent.colour
    background = _background(style, parent.background)
    invisible = style.get("visibility", INHERIT)
    invisible = parent.invisible if invisible == INHERIT else invisible
    outlined = style.get("outlined") or parent.outlined
    rtl = style.get("rtl", parent.rtl)
    override = style.get("override", parent.override and display == "inline")

    if box or font_size < SMALLEST_FONT:
        text = box or GONE
    elif invisible or (not outlined and (colour == CLEAR or _alike(colour, background))):
        text = BLANK
    else:
        text = BACKWARDS if rtl and override else SEEN
    gap = "\n" if display in ("block", "cell") and box != GONE else ""
    in_paragraph = name == "p" or (parent.in_paragraph and name not in BLOCKS and name != "button")
    around_table = parent if name == "table" else parent.around_table if name in ROWS else None
    return _look(
        around_table.text if around_table else text, gap, box, invisible, font_size, outlined, colour,
        background, rtl, override, in_paragraph, in_table, parent.tables_inherit, around_table,
    )  # fmt: skip


def _box(style: dict[str, Any], display: str) -> int:
    get = style.get
    position = get("position", "static")
    moved = position in ("absolute", "relative") and any(map(get, ("left", "top", "right", "bottom")))
    if display == "none" or (position == "absolute" and (moved or get("clip"))):
        return GONE
    unseen = moved or get("margin-left") or get("clip-path") or (get("clear") and not get("animated"))
    if display != "inline":
        unseen = unseen or any(map(get, ("transform", "skipped", "text-indent")))
    if display in ("block", "inline-block"):  # a table's cell grows to fit its text
        flat = any(map(get, ("height", "max-height", "line-height"))) and get("min-height", True)
        thin = any(map(get, ("width", "max-width"))) and get("min-width", True)
        if get("clips") and (flat or thin):
            return BLANK if display == "block" and position != "absolute" else GONE
        unseen = unseen or get("margin-top")
    return (GONE if position == "absolute" else BLANK) if unseen else SEEN


def _background(style: dict[str, Any], behind: Colour) -> Colour:
    colour: Colour = style.get("background-color", CLEAR)
    if style.get("background-image"):
        return UNKNOWN
    if colour in (CLEAR, INHERIT):
        return UNKNOWN if style.get("position") == "absolute" else behind  # it may lie over a picture
    return colour


def _alike(colour: Colour, other: Colour) -> bool:
    if isinstance(colour, str) or isinstance(other, str):
        return False
    return abs(colour[0] - other[0]) <= _ALIKE and max(map(abs, map(sub, colour, other))) <= _ALIKE
