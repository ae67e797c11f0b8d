"""Walk a page's tags once, and keep the text that can be seen. No tree is built: nesting costs nothing."""

import re
from collections.abc import Iterator

from milterd.message import limits
from milterd.message.html.looks import BACKWARDS, BLANK, SEEN, Look, look_inside, page_look
from milterd.message.html.stylesheet import style_sheet
from milterd.message.html.tags import BLOCKS, TAG, TAGS, Element, Tag, tag_name, unescaped
from milterd.message.html.tree import AT_HOME, TABLE_PARTS, OpenElements
from milterd.message.links import Link, parse_link
from milterd.message.memo import Memo
from milterd.message.text import fold

_DOCTYPE = re.compile(r"(?i)\s*+<!doctype html(?:\s*+>|[^>]{0,200}\.dtd)")  # any other means quirks mode
_STRUCTURE = BLOCKS | TABLE_PARTS | {"a", "br"}
_TRAIT_TAGS = {"img": "image", "form": "form", "script": "script"}
# For one message, and several times what a newsletter of 100 KB needs.
_MOST_MARKUP = 400_000  # characters in tags that differ, and in style sheets
_MOST_WORK = 300_000  # see `OpenElements`
_MARKUP_OF_A_PAGE = 150
_MARKUP_OF_A_TAG = 20
_LONGEST_REST = 1_000_000
_LONGEST_LINK_TEXT = 300
_OVERRIDE, _END_OF_OVERRIDE = "\u202e", "\u202c"
_LINK_TEXTS = Memo(lambda written: fold(unescaped(written)))


class PageReader:
    """Reads the HTML parts of one message, which share its limits. Their links collect in `links`."""

    def __init__(self, traits: set[str]) -> None:
        self.links: list[Link] = []
        self._traits = traits
        self._tags_left = limits.TAGS
        self._markup_left = _MOST_MARKUP
        self._work_left = _MOST_WORK

    def read(self, html: str) -> tuple[str, str]:
        """The visible text, and that part of it which is not the text of a link."""
        self._markup_left -= _MARKUP_OF_A_PAGE
        if self._markup_left < -_MOST_MARKUP or self._tags_left <= 0 or self._work_left <= 0:
            text = unescaped(self._without_tags(html))
            return text, text
        pieces = TAG.split(html.replace("\0", ""), self._tags_left)
        written, texts = pieces[1::2], pieces[::2]
        self._tags_left -= len(written)
        rest = ""
        if self._tags_left <= 0:
            rest, texts[-1] = self._without_tags(texts[-1]), ""
        known = self._parse(written)
        page = _Page(known, bool(_DOCTYPE.match(html)))
        unread = page.walk(map(known.__getitem__, written), iter(texts), self._work_left)
        self._work_left -= page.elements.work
        if unread:
            self._traits.add(limits.OVER_LIMIT)
        page.shown += " ", " ".join(unread), rest

        self._traits.update(trait for name, trait in _TRAIT_TAGS.items() if name in page.first)
        text = unescaped("".join(page.shown).replace(_END_OF_OVERRIDE + _OVERRIDE, ""))
        if page.hidden and any(map(str.isalnum, hidden := unescaped(" ".join(page.hidden)))):
            self._traits.add("hidden-text")
            # Nobody sends a blank page, so some mail client must show what seems hidden.
            if "img" not in page.first and not text.strip():
                text = hidden
        return text, self._collect_links(page) or text

    def _parse(self, written: list[str]) -> dict[str, Tag]:
        """Each tag that differs. Past the limit, only those that shape the page are read, by name."""
        distinct = dict.fromkeys(written)
        size = sum(map(len, distinct)) + _MARKUP_OF_A_TAG * len(distinct)
        if size < self._markup_left // 2:
            self._markup_left -= size
            return dict(zip(distinct, map(TAGS.__getitem__, distinct), strict=True))
        known = {}
        for tag in distinct:
            size = len(tag) if len(tag) < 100 else _cost(tag)
            if size < self._markup_left:
                self._markup_left -= size + _MARKUP_OF_A_TAG
                known[tag] = TAGS[tag]
            else:
                self._traits.add(limits.OVER_LIMIT)
                name = tag_name(tag)
                known[tag] = TAGS[name if name.lstrip("/") in _STRUCTURE else "!"]
        return known

    def _without_tags(self, html: str) -> str:
        """Past a limit the rest is still read for its text, or a megabyte of empty tags would hide it."""
        self._traits.add(limits.OVER_LIMIT)
        return TAG.sub(" ", limits.both_ends(html, _LONGEST_REST))

    def _collect_links(self, page: "_Page") -> str:
        """Add the page's links, and return the text outside them if there are any."""
        base = parse_link(page.first["base"].url) if "base" in page.first else None
        outside, done = list[str](), 0
        for url, start, end in page.links[: limits.LINKS + 1 - len(self.links)]:
            text = "".join(page.shown[start:end]).strip()[:_LONGEST_LINK_TEXT]
            if link := parse_link(url, _LINK_TEXTS[text], base):
                self.links.append(link)
                if text:
                    outside += *page.shown[done:start], " "
                    done = end
        return unescaped("".join(outside + page.shown[done:])) if done else ""


def _cost(tag: str) -> int:
    """Long addresses, embedded pictures and comments are quick to read. Attributes and styles are not."""
    if tag.startswith("!") and "<v:" not in tag:
        return 0
    return min(len(tag), 100 + len(tag) // 100 + 10 * sum(map(tag.count, " \n\t:;&/\"',")))


class _Page:
    def __init__(self, known: dict[str, Tag], has_doctype: bool) -> None:
        self.first = {tag.name: tag for tag in reversed(known.values())}  # of each name
        self.shown: list[str] = []
        self.hidden: list[str] = []
        self.links: list[tuple[str, int, int]] = []  # each with the span of `shown` that is its text
        self._open_link: tuple[str, int] | None = None
        sheet = None
        if "style" in self.first:
            sheet = style_sheet("\n".join(tag.content for tag in known.values() if tag.name == "style"))
        self._styled = sheet.concerned({tag.element for tag in known.values()}) if sheet else set()
        self.elements = OpenElements(page_look(has_doctype), self._root("html"), self._root("body"), sheet)

    def _root(self, name: str) -> Element:
        return (self.first.get(name) or TAGS[name]).element

    def walk(self, tags: Iterator[Tag], texts: Iterator[str], most_work: int) -> list[str]:
        """`texts` has the text before the first tag, and after each. Returns those that were not reached.

        This loop is most of what HTML costs, so it deals with a well-formed page itself.
        """
        elements, frames, show = self.elements, self.elements.frames, self.shown.append
        styled = self._styled
        end_tag, look, _, waiting = frames[-1]
        self._add_text(next(texts), look)
        for tag, text in zip(tags, texts, strict=True):
            name = tag.name
            if name[0] == "/":
                if name == end_tag:
                    show(look.gap)
                    frames.pop()
                else:
                    show(elements.close(name[1:]))
                    if elements.work > most_work:
                        return [text, *texts]
                end_tag, look, _, waiting = frames[-1]
                if name == "/a":
                    self._end_link()
            else:
                if (name in AT_HOME and end_tag not in AT_HOME[name]) or (
                    look.in_paragraph and name in BLOCKS
                ):
                    if name in TABLE_PARTS and not look.in_table:
                        tag = TAGS["!"]
                    elif name != "a" or self._open_link:
                        show(elements.make_way_for(name))
                        end_tag, look, _, waiting = frames[-1]
                    if elements.work > most_work:
                        return [text, *texts]
                element, following = tag.element, waiting
                if waiting or element in styled:
                    element, following = elements.with_sheet(element, waiting)
                    if elements.work > most_work:
                        return [text, *texts]
                inside = look_inside(look, element)
                show(inside.gap)
                if tag.url or tag.content:
                    self._add_extras(tag, inside)
                if tag.end_tag:
                    end_tag, look, waiting = tag.end_tag, inside, following
                    frames.append((end_tag, look, tag.element, waiting))
            if text:
                if look.text == SEEN:
                    show(text)
                else:
                    self._add_text(text, look)
        self._end_link()
        return []

    def _add_extras(self, tag: Tag, look: Look) -> None:
        """What a tag brings in itself: a link, or the text of a form control."""
        if tag.content and tag.name != "style":
            self._add_text(tag.content + look.gap, look)
        if tag.url and not look.box and tag.name != "base":
            self._end_link()
            self._open_link = tag.url, len(self.shown)
            if tag.name != "a":
                self._end_link()

    def _end_link(self) -> None:
        if self._open_link:
            self.links.append((*self._open_link, len(self.shown)))
            self._open_link = None

    def _add_text(self, text: str, look: Look) -> None:
        if look.text == SEEN:
            self.shown.append(text)
        elif look.text == BACKWARDS:
            self.shown += _OVERRIDE, text.replace("\n", " "), _END_OF_OVERRIDE
        else:
            self.hidden.append(text)
            self.shown.append(" " if look.text == BLANK else "")
