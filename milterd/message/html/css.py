"""Read CSS declarations for the few facts that decide whether text can be seen.

A fact is a name and a value, such as ("display", "none"). Other properties give none.
"""

import colorsys
import re
from collections.abc import Callable
from itertools import chain
from typing import Any

import webcolors

from milterd.message.memo import Memo

Fact = tuple[str, Any]
Facts = tuple[Fact, ...]
Colour = tuple[int, int, int] | str  # or CLEAR, or UNKNOWN

CLEAR, UNKNOWN, INHERIT = "clear", "unknown", "inherit"
SMALLEST_FONT = 3.0  # pixels; smaller text is a smudge

COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_QUOTED = re.compile(r""""[^"]*+"|'[^']*+'|\((?<=url\()[^)]*+\)?""")
_ESCAPE = re.compile(r"\\(?:0{0,4}([2-7][0-9a-f]) ?|([g-z-]))")
_LENGTH = re.compile(r"([+-]?(?:\d{1,12}(?:\.\d*+)?|\.\d++)(?:e[+-]?\d\d?)?)([a-z]*+|%)")
_PIXELS = {
    "": 1,
    "px": 1,
    "pt": 4 / 3,
    "pc": 16,
    "in": 96,
    "cm": 38,
    "mm": 3.8,
    "q": 1,
    "rem": 16,
    "vw": 6,
    "vh": 6,
}
_FONT_SIZES = {"em": 1, "%": 0.01, "ex": 0.5, "ch": 0.5}
_WORD = re.compile(r"[^\s(,/]++(?:\([^)]*+\)?)?")
_HEX = re.compile(r"#(?:[0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})")
_FAINT = 0.06  # opacity
_FAR = 500  # pixels
_DISPLAYS = {
    **dict.fromkeys(("block", "flex", "grid", "list-item", "flow-root", "-webkit-box"), "block"),
    **dict.fromkeys(("inline-block", "inline-flex", "inline-grid"), "inline-block"),
    **dict.fromkeys(("inline", "contents", "initial", "unset"), "inline"),
    "none": "none",
}


def _read_style(style: str) -> tuple[Facts, Facts]:
    """The facts of `a: b; c: d`: the ordinary ones, and those marked `!important`."""
    style = style.lower()
    if "/*" in style:
        style = COMMENT.sub(" ", style)
    if "\\" in style:
        style = _ESCAPE.sub(lambda found: found[2] or chr(int(found[1], 16)), style)
    if "'" in style or '"' in style or "url(" in style:
        style = _QUOTED.sub("()", style)
    if "!" not in style:
        return (*dict(chain.from_iterable(map(_facts, style.split(";")))).items(),), ()
    ordinary: dict[str, Any] = {}
    important: dict[str, Any] = {}
    for declaration in style.split(";"):
        (important if "!" in declaration else ordinary).update(_facts(declaration))
    return tuple(ordinary.items()), tuple(important.items())


def _read_declaration(declaration: str) -> Facts:
    name, _, value = declaration.partition(":")
    name, value = name.strip(), value.partition("!")[0].strip()[:200]
    facts = _PROPERTIES[name](name, value) if value and name in _PROPERTIES else ()
    return tuple([fact for fact in facts if fact[1] is not None])  # a browser skips what it cannot read


STYLES = Memo(_read_style)
_facts = Memo(_read_declaration).__getitem__


def parse_colour(value: str) -> Colour | None:
    if _HEX.fullmatch(value):
        digits = value[1:] if len(value) > 5 else "".join(digit * 2 for digit in value[1:])
        red, green, blue, *alpha = bytes.fromhex(digits)
        return _blended((red, green, blue), alpha[0] / 255) if alpha else (red, green, blue)
    function, bracket, arguments = value.partition("(")
    if bracket:
        return _colour_function(function, _LENGTH.findall(arguments))
    try:
        red, green, blue = webcolors.name_to_rgb(value)
    except ValueError:
        return {"transparent": CLEAR, "inherit": INHERIT, "currentcolor": INHERIT, "initial": UNKNOWN}.get(
            value
        )
    return red, green, blue


def _colour_function(function: str, arguments: list[tuple[str, str]]) -> Colour:
    if function not in ("rgb", "rgba", "hsl", "hsla") or len(arguments) < 3:
        return UNKNOWN
    scales = (255, 255, 255, 1) if function[0] == "r" else (360, 100, 100, 1)
    shares = [
        float(n) / (100 if unit == "%" else of) for (n, unit), of in zip(arguments, scales, strict=False)
    ]
    first, second, third, alpha = [*(min(max(share, 0), 1) for share in shares), 1.0][:4]
    parts = (first, second, third) if function[0] == "r" else colorsys.hls_to_rgb(first, third, second)
    red, green, blue = (round(255 * part) for part in parts)
    return _blended((red, green, blue), alpha)


def _blended(colour: Colour, alpha: float) -> Colour:
    return CLEAR if alpha < _FAINT else colour if alpha > 1 - _FAINT else UNKNOWN


def _pixels(value: str) -> float | None:
    found = _LENGTH.fullmatch(value)
    if not found:
        return None
    number, unit = found.groups()
    return float(number) * (6 if unit == "%" else _PIXELS.get(unit) or 16 * _FONT_SIZES.get(unit, 1))


def _display(name: str, value: str) -> Facts:
    other = (
        "cell" if "table" in value or "(" in value or " " in value or value in ("inherit", "revert") else None
    )
    return ((name, _DISPLAYS.get(value, other)),)


def _font_size(_: str, value: str) -> Facts:
    """The value is (pixels, share of the parent's size). All sizes that can be read count as one."""
    found = _LENGTH.fullmatch(value)
    if value in ("inherit", "unset", "smaller", "larger"):
        return (("font-size", (0, 1)),)
    if found and found[2] in _FONT_SIZES:
        return (("font-size", (0, min(abs(float(found[1])) * _FONT_SIZES[found[2]], 1000))),)
    pixels = _pixels(value)
    return (("font-size", (pixels if pixels is not None and 0 <= pixels < 8 else 16, 0)),)


def _font(name: str, value: str) -> Facts:
    sizes = (
        word
        for word in _WORD.findall(value)
        if word == "0" or (_LENGTH.fullmatch(word) and not word.isdigit())
    )
    return _font_size(name, next(sizes, value))


def _colour(name: str, value: str) -> Facts:
    return ((name, parse_colour(value)),)


def _background(name: str, value: str) -> Facts:
    image = ("background-image", "url(" in value or "gradient(" in value)
    if name == "background-image":
        return (image,)
    colour = next(filter(None, map(parse_colour, _WORD.findall(value)[:8])), CLEAR)
    return image, ("background-color", colour)


def _opacity(_: str, value: str) -> Facts:
    found = _LENGTH.fullmatch(value.removeprefix("opacity(").removesuffix(")"))
    return (("clear", found is not None and float(found[1]) < _FAINT * (100 if found[2] else 1)),)


def _size(name: str, value: str) -> Facts:
    pixels = _pixels(value)
    return ((name, pixels is not None and 0 <= pixels <= 1),)


def _offset(name: str, value: str) -> Facts:
    """Whether it moves the box off the page: to the left or the top, where nobody can scroll, or far away."""
    pixels = (_pixels(value) or 0) * (-1 if name in ("right", "bottom") else 1)
    return ((name, pixels <= -_FAR or (pixels >= 10 * _FAR and "-" not in name)),)


def _margin(_: str, value: str) -> Facts:
    sides = value.split()
    return _offset("margin-top", sides[0]) + _offset("margin-left", sides[-1 if len(sides) != 3 else 1])


def _transform(name: str, value: str) -> Facts:
    numbers = [_pixels("".join(found)) or 0 for found in _LENGTH.findall(value.partition("(")[2])]
    shrunk = value.startswith("scale") and any(abs(number) < _FAINT for number in numbers[:2])
    return ((name, shrunk or (value.startswith("translate") and min(numbers, default=0) <= -_FAR)),)


def _clip(name: str, value: str) -> Facts:
    sides = [float(number) for number, _ in _LENGTH.findall(value)]
    if value.startswith("rect"):
        return ((name, len(sides) == 4 and min(sides[2] - sides[0], sides[1] - sides[3]) <= 1),)
    if value.startswith("inset"):
        return ((name, "%" in value and min(sides, default=0) >= 50),)
    return ((name, sides[:1] == [0] and value.startswith("circle")),)


def _one_of(fact: str, *values: str) -> Callable[[str, str], Facts]:
    return lambda _, value: ((fact, value.startswith(values)),)


def _unless_none(fact: str) -> Callable[[str, str], Facts]:
    return lambda _, value: ((fact, value != "none"),)


_PROPERTIES: dict[str, Callable[[str, str], Facts]] = {
    "display": _display,
    "float": _unless_none("floats"),
    "visibility": lambda name, value: (
        (name, INHERIT if value == "inherit" else value in ("hidden", "collapse")),
    ),
    "content-visibility": _one_of("skipped", "hidden"),
    "opacity": _opacity,
    "filter": _opacity,
    **dict.fromkeys(("animation", "animation-name"), _unless_none("animated")),
    "font-size": _font_size,
    "font": _font,
    "color": _colour,
    "-webkit-text-fill-color": _colour,
    "background-color": _colour,
    "background": _background,
    "background-image": _background,
    **dict.fromkeys(("background-clip", "-webkit-background-clip"), _one_of("outlined", "text")),
    **dict.fromkeys(("text-shadow", "-webkit-text-stroke"), _unless_none("outlined")),
    **dict.fromkeys(
        ("overflow", "overflow-x", "overflow-y"), _one_of("clips", "hidden", "clip", "auto", "scroll")
    ),
    **dict.fromkeys(("height", "max-height", "width", "max-width", "line-height"), _size),
    **dict.fromkeys(("min-height", "min-width"), _size),
    "position": lambda name, value: ((name, {"fixed": "absolute", "sticky": "static"}.get(value, value)),),
    **dict.fromkeys(("left", "top", "right", "bottom", "margin-left", "margin-top", "text-indent"), _offset),
    "margin": _margin,
    "transform": _transform,
    "clip": _clip,
    "clip-path": _clip,
    "direction": _one_of("rtl", "rtl"),
    "unicode-bidi": _one_of("override", "bidi-override", "isolate-override"),
}


def could_only_show(fact: Fact) -> Fact | None:
    """What is left of a fact that holds on some screens only: it may show text, but not hide it."""
    name, value = fact
    if name.endswith("color"):
        return name, UNKNOWN
    if name == "font-size":
        return fact if value[0] >= SMALLEST_FONT else None
    if name in ("background-image", "outlined", "animated"):
        return fact if value else None
    return None if value is True or value == "none" else fact
