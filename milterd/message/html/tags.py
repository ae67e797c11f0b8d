"""Cut HTML into tags and text, and read a tag. The rules are WHATWG HTML's, §13.2 and §15."""

import re
from dataclasses import dataclass
from functools import lru_cache
from html import unescape

from milterd.message.html.css import STYLES, UNKNOWN, Facts, parse_colour
from milterd.message.memo import Memo

_ATTRIBUTES = r"""[^>=]*+(?>=\s*+(?>"[^"]*+"|'[^']*+')?+[^>=]*+)*+"""
_COMMENT = r"!--(?:-?>|[^-]*+(?>-(?!-!?>)[^-]*+)*+(?:--!?>)?)"
# Up to its own end tag, the content of these is not markup. It is kept as part of the start tag.
_RAW_NAMES = frozenset(
    ("style", "script", "title", "textarea", "template", "iframe", "noembed", "noframes", "xmp")
)
_RAW_TEXT = "(?=[sStTiInNxX][tTcCiIeEfFoOmM])(?i:{})".format(
    "|".join(
        rf"{name}(?=[\s>])[^<]*+(?><(?!/{name}{'|body' * (name == 'title')})[^<]*+)*+"
        for name in sorted(_RAW_NAMES)
    )
)
# Nothing that an image's attributes say is needed, and they differ in each, so they are left out.
TAG = re.compile(
    rf"<(/[A-Za-z]{_ATTRIBUTES}|{_RAW_TEXT}|(?i:img)(?=\s)|[A-Za-z]{_ATTRIBUTES}|{_COMMENT}|[!?/][^>]*+)"
    rf"(?:>(?<!>>)|(?=\s)(?<=<...){_ATTRIBUTES}>?|)"
)
_NAME = re.compile(r"/?[A-Za-z][^\s/>]*+")
_PLAIN_LINK = re.compile(r'(?i)a((?>\s++(?!href)[a-z-]++="[^"]*+")*+\s++)href="([^"]++)"')
_VML_SHAPE = re.compile(rf"<(v:\w++\s{_ATTRIBUTES})")
_ATTRIBUTE = re.compile(r"""([^\s/=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""")
_REFERENCE = re.compile(r"(&(?:#[xX]?[0-9a-fA-F]++|[A-Za-z][A-Za-z0-9]{1,31}+);?)")
_OTHER_AMPERSAND = re.compile("&(?!amp;)")
_MOST_REFERENCES = 200_000
_LEGACY_HEX = re.compile(r"[0-9a-f]{6}")


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


HEADINGS = _names("h1 h2 h3 h4 h5 h6")
# Each of these ends an open paragraph.
BLOCKS = HEADINGS | _names(
    "address article aside blockquote center dd details dialog dir div dl dt fieldset figcaption figure "
    "footer form header hgroup hr li listing main menu nav ol p pre section summary table ul xmp"
)
CELLS = _names("td th caption")
ROWS = _names("tbody thead tfoot tr")
# A browser opens these again after a block that ended them.
FORMATTING = _names("a b big code em font i nobr s small strike strong tt u")
_EMPTY = _RAW_NAMES | _names(
    "area base basefont body br col colgroup embed head hr html img input link meta param source track wbr"
)
_CONTROLS = _names("button input select textarea")
_DISPLAY = {
    **dict.fromkeys(BLOCKS | _names("legend option optgroup br"), "block"),
    **dict.fromkeys(CELLS | ROWS | _CONTROLS | {"table"}, "cell"),
    **dict.fromkeys(_names("audio video datalist dialog rp desc"), "none"),
    "marquee": "inline-block",
}
_DEFAULTS: dict[str, Facts] = {
    **dict.fromkeys(_CONTROLS, (("font-size", (16, 0)), ("color", UNKNOWN))),
    "bdo": (("override", True),),
    "mark": (("color", UNKNOWN),),
}
_TAKES_BACKGROUND = CELLS | ROWS | _names("body table marquee")
_LINK_ATTRIBUTE = {
    "a": "href",
    "area": "href",
    "base": "href",
    "form": "action",
    "button": "formaction",
    "input": "formaction",
}
_INPUTS_WITHOUT_TEXT = _names("hidden password checkbox radio image file range color")


@dataclass(slots=True, eq=False)
class Element:
    """What a start tag means for the look of its text. Equal ones are one object, so look-ups are quick."""

    name: str
    presented: Facts  # by its name and attributes, which any style overrules
    inline: Facts
    important: Facts
    selectors: frozenset[str]  # its name, ".class" and "#id"


element_of = lru_cache(maxsize=4_000)(Element)


@dataclass(slots=True, eq=False)
class Tag:
    name: str  # "/p" for an end tag, and "!" for a comment
    end_tag: str  # the name of its end tag, if it can have content
    element: Element
    url: str = ""
    content: str = ""  # a style sheet, or the text of a form control


def tag_name(written: str) -> str:
    found = _NAME.match(written, 0, 40)
    return found[0].lower() if found else "!"


def _parse_tag(written: str) -> Tag:
    if link := _PLAIN_LINK.match(written):  # a new link is mostly a known one with another address
        element = TAGS[f"a{link[1]}href {written[link.end() :]}"].element
        return Tag("a", "/a", element, _attribute_value(link[2]))
    name = tag_name(written)
    content = ""
    if name == "!":
        return _comment(written)
    if name in _RAW_NAMES:
        written, _, content = written.partition(">")
    attributes = {
        key.lower(): double or single or bare
        for key, double, single, bare in reversed(_ATTRIBUTE.findall(written, len(name)))
    }
    if "&" in written:
        attributes = {key: _attribute_value(value) for key, value in attributes.items()}
    get = attributes.get
    inline, important = STYLES[get("style", "")]
    selectors = _SELECTORS[f"{name} {get('id', '')[:100].replace(' ', '')} {get('class', '')}"]
    element = element_of(name, _presented(name, attributes), inline, important, selectors)
    tag = Tag(name, "" if name in _EMPTY or name[0] == "/" else "/" + name, element)
    # Outlook's buttons are VML shapes, such as <v:roundrect href=…>.
    if name in _LINK_ATTRIBUTE or name.startswith("v:"):
        tag.url = get(_LINK_ATTRIBUTE.get(name, "href"), "")
    if name in ("textarea", "xmp"):
        tag.content = content
    elif name == "input" and get("type", "").lower() not in _INPUTS_WITHOUT_TEXT:
        tag.content = get("value") or get("placeholder", "")
    elif name == "style":
        tag.content = f"@media {get('media')}{{{content}}}" if get("media") else content
    elif name == "meta" and get("http-equiv", "").lower() == "refresh":
        tag.url = get("content", "").partition("=")[2].strip("'\" ")
    return tag


def _selectors(written: str) -> frozenset[str]:
    name, identifier, classes = written.lower().split(" ", 2)
    return frozenset((name, f"#{identifier}", *(f".{one}" for one in classes.split())))


TAGS = Memo(_parse_tag)  # by what stands between the angle brackets
_SELECTORS = Memo(_selectors)


def _comment(written: str) -> Tag:
    """Outlook reads what stands in `<!--[if mso]> … <![endif]-->`, and its buttons stand there."""
    url = next((_parse_tag(shape).url for shape in _VML_SHAPE.findall(written) if "href" in shape), "")
    return Tag("!", "", TAGS["span"].element, url)


def _presented(name: str, attributes: dict[str, str]) -> Facts:
    facts: Facts = (("display", _DISPLAY.get(name, "inline")), *_DEFAULTS.get(name, ()))
    if not attributes:
        return facts
    if "hidden" in attributes or (name == "dialog" and "open" in attributes):
        facts += (("display", "none" if "hidden" in attributes else "block"),)
    if "dir" in attributes:
        facts += (("rtl", attributes["dir"].lower() == "rtl"),)
    if name == "font":
        facts += _legacy_colour("color", attributes.get("color"))
        facts += (("font-size", (16, 0)),) * ("size" in attributes)
    elif name == "a" and "href" in attributes:
        facts += (("color", UNKNOWN),)
    elif name in _TAKES_BACKGROUND:
        facts += _legacy_colour("background-color", attributes.get("bgcolor"))
        facts += _legacy_colour("color", attributes.get("text")) * (name == "body")
        facts += (("background-image", True),) * bool(attributes.get("background"))
    return facts


def _legacy_colour(fact: str, value: str | None) -> Facts:
    if not value:
        return ()
    value = value.strip().lower()[:20]
    colour = parse_colour("#" + value if _LEGACY_HEX.fullmatch(value) else value)
    return ((fact, colour if isinstance(colour, tuple) and "(" not in value else UNKNOWN),)


def _attribute_value(value: str) -> str:
    """§13.2.5.73: in an attribute, `&copy=1` is no character reference."""
    if not _OTHER_AMPERSAND.search(value):
        return value.replace("&amp;", "&")
    return _REFERENCE.sub(
        lambda found: _character(found[0]) if found[0][-1] == ";" or found[0][1] == "#" else found[0],
        value,
        1000,
    )


def unescaped(text: str) -> str:
    if "&" not in text:
        return text
    # Mail pads with these by the hundred.
    pieces = _REFERENCE.split(text.replace("&nbsp;", " ").replace("&zwnj;", "\u200c"), _MOST_REFERENCES)
    pieces[1::2] = map(_CHARACTERS.__getitem__, pieces[1::2])
    return "".join(pieces)


def _character(reference: str) -> str:
    if len(reference) > 40:  # `unescape` raises on a number with thousands of digits
        reference = re.sub(r"(?<=[#xX])0++", "0", reference, count=1)[:40]
    return unescape(reference)


_CHARACTERS = Memo(_character)
