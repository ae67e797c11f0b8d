"""Walk a page's tags once, and keep the text that can be seen. No tree is built: nesting costs nothing."""

import re

from milterd.message import limits
from milterd.message.html.looks import BACKWARDS, BLANK, SEEN, look_inside, page_look
from milterd.message.html.stylesheet import style_sheet
from milterd.message.html.tags import BLOCKS, TAG, TAGS, Element, Tag, tag_name, unescaped
from milterd.message.html.tree import AT_HOME, ENDS_OTHERS, TABLE_PARTS, OpenElements
from milterd.message.links import Link, parse_link
from milterd.message.text import fold

_DOCTYPE = re.compile(r"(?i)\s*+<!doctype html(?:\s*+>|[^>]{0,200}\.dtd)")  # any other means quirks mode
_TRAIT_TAGS = {"img": "image", "form": "form", "script": "script"}
# For one message. A newsletter of 100 KB needs about a tenth of each.
_MOST_MARKUP = 400_000  # characters in tags that differ, and in style sheets
_MOST_WORK = 300_000  # see `OpenElements`
_MARKUP_OF_A_PAGE = 150
_MARKUP_OF_A_TAG = 20
_LONGEST_REST = 1_000_000
_LONGEST_LINK_TEXT = 300
_OVERRIDE, _END_OF_OVERRIDE = "\u202e", "\u202c"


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
        rest = self._without_tags(texts.pop()) if self._tags_left <= 0 else None
        texts += [""] * (rest is not None)
        known = self._parse(written)
        page = _Page(known, bool(_DOCTYPE.match(html)))
        read = page.walk(list(map(known.__getitem__, written)), texts, self._work_left)
        self._work_left -= page.elements.work
        if read < len(written):
            self._traits.add(limits.OVER_LIMIT)
        page.shown += " ", " ".join(texts[read + 1 :]), rest or ""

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
                known[tag] = TAGS[name if name.lstrip("/") in ENDS_OTHERS else "!"]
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
            if link := parse_link(url, text and fold(unescaped(text)), base):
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
        # The start tags that need nothing but their own attributes.
        self._unstyled = {
            tag
            for tag in known.values()
            if tag.end_tag and not tag.url and tag.name != "a" and not (sheet and sheet.concerns(tag.element))
        }
        self.elements = OpenElements(page_look(has_doctype), self._root("html"), self._root("body"), sheet)

    def _root(self, name: str) -> Element:
        return (self.first.get(name) or TAGS[name]).element

    def walk(self, tags: list[Tag], texts: list[str], most_work: int) -> int:
        """`texts` has the text before the first tag, and after each. Returns how many tags were read.

        This loop is most of what HTML costs, so the two usual cases are written out in it.
        """
        elements, frames, show = self.elements, self.elements.frames, self.shown.append
        unstyled = self._unstyled
        self._add_text(texts[0])
        end_tag, look, _, waiting = frames[-1]
        for number, tag in enumerate(tags, 1):
            name = tag.name
            if name == end_tag != "/a":
                show(look.gap)
                del frames[-1]
                end_tag, look, _, waiting = frames[-1]
            elif (
                tag in unstyled
                and not waiting
                and (name not in AT_HOME or end_tag in AT_HOME[name])
                and not (look.in_paragraph and name in BLOCKS)
            ):
                end_tag, look = tag.end_tag, look_inside(look, tag.element)
                frames.append((end_tag, look, tag.element, waiting))
                show(look.gap)
            elif name != "!" or tag.url:
                self._follow(tag)
                if elements.work > most_work:
                    return number - 1
                end_tag, look, _, waiting = frames[-1]
            if text := texts[number]:
                if look.text == SEEN:
                    show(text)
                else:
                    self._add_text(text)
        self._end_link()
        return len(tags)

    def _follow(self, tag: Tag) -> None:
        elements, name = self.elements, tag.name
        if name in ("a", "/a"):
            self._end_link()
        if name[0] == "/":
            self.shown.append(elements.close(name[1:]))
            return
        if name in ENDS_OTHERS:
            if name in TABLE_PARTS and not elements.frames[-1][1].in_table:
                return
            self.shown.append(elements.make_way_for(name))
        look = elements.open(tag.element, tag.end_tag)
        self.shown.append(look.gap)
        if tag.url and not look.box and name != "base":
            if name == "a":
                self._open_link = tag.url, len(self.shown)
            else:
                self.links.append((tag.url, len(self.shown), len(self.shown)))
        if not tag.end_tag:
            if tag.content and name != "style":
                self._add_text(tag.content + look.gap)
            elements.frames.pop()

    def _end_link(self) -> None:
        if self._open_link:
            self.links.append((*self._open_link, len(self.shown)))
            self._open_link = None

    def _add_text(self, text: str) -> None:
        fate = self.elements.frames[-1][1].text
        if fate == SEEN:
            self.shown.append(text)
        elif fate == BACKWARDS:
            self.shown += _OVERRIDE, text.replace("\n", " "), _END_OF_OVERRIDE
        else:
            self.hidden.append(text)
            self.shown.append(" " if fate == BLANK else "")
