"""A page's style sheets: rules whose selectors are names, classes and ids, inside or directly under others.

A rule that holds on some screens only, or whose selector asks for more, may show text but never hides it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter

from milterd.message.html.css import COMMENT, STYLES, Facts, could_only_show
from milterd.message.html.tags import Element, element_of

_BRACE = re.compile(r"([{}])")
_STEP = re.compile(r"\s*+([>+~]?)\s*+((?>[^\s>+~\[(]++|\[[^]]*+]?|\([^)]*+\)?)++)")
_SIMPLE = re.compile(
    r"""\[(class|id)[~*^]?=["']?([\w-]++)["']?]|([.#]?[\w-]++)|\*|(:++[\w-]++|\[[^]]*+|\([^)]*+)"""
)
# These select a state that the reader is not in, or something other than the element's text.
_NEVER = re.compile(r"::|:(?:hover|active|focus|visited|target|before|after|first-l)")
_WIDTH = re.compile(r"\(\s*+(min|max)-(?:device-)?width\s*+:\s*+(\d{1,9})(?:px)?\s*+\)")
_ANY_SCREEN = frozenset(("only", "screen", "all", "and"))
_SCREENS = (320, 1920)  # the narrowest and the widest, in pixels
_MOST_STEPS = 8
_LONGEST_KEPT = 20_000


@dataclass(slots=True, eq=False)
class SelectorStep:
    """One step of a selector. When it matches, either the next step may, or the facts hold."""

    needs: frozenset[str]
    child_only: bool
    then: "SelectorStep | None"
    rank: tuple[int, int]  # specificity, and place in the sheet
    ordinary: Facts
    important: Facts


Waiting = frozenset[SelectorStep]  # the steps that an element's ancestors have opened the way to


class StyleSheet:
    def __init__(self, css: str) -> None:
        self._first_steps: defaultdict[str, list[SelectorStep]] = defaultdict(list)
        for place, (selectors, style, certain) in enumerate(_blocks(css)):
            ordinary, important = STYLES[style]
            for selector in dict.fromkeys(selectors.split(",")) if ordinary or important else ():
                self._add(selector, place, ordinary, important, certain)

    def concerned(self, elements: Iterable[Element]) -> set[Element]:
        """Those that some rule's first step may match."""
        if "*" in self._first_steps:
            return set(elements)
        is_unknown = self._first_steps.keys().isdisjoint
        return {element for element in elements if not is_unknown(element.selectors)}

    def apply(self, element: Element, waiting: Waiting) -> tuple[Element, Waiting, int]:
        """The element with the sheet's facts, what its children may match, and how many steps were tried."""
        steps = [*waiting]
        for key in ("*", *element.selectors):
            steps += self._first_steps.get(key, ())
        following = [rule for rule in waiting if not rule.child_only]
        ends = []
        for rule in steps:
            if rule.needs <= element.selectors:
                if rule.then:
                    following.append(rule.then)
                else:
                    ends.append(rule)
        presented, important = dict(element.presented), dict[str, object]()
        for rule in sorted(ends, key=attrgetter("rank")):
            presented.update(rule.ordinary)
            important.update(rule.important)
        important.update(element.important)
        styled = element_of(
            element.name, (*presented.items(),), element.inline, (*important.items(),), frozenset()
        )
        return styled, frozenset(following), len(steps)

    def _add(self, selector: str, place: int, ordinary: Facts, important: Facts, certain: bool) -> None:
        written = _STEP.findall(selector)
        if not 0 < len(written) <= _MOST_STEPS or _NEVER.search(selector):
            return
        steps: list[tuple[bool, frozenset[str]]] = []
        specificity = 0
        for combinator, compound in written:
            if combinator in ("+", "~"):  # siblings are not kept track of
                steps, certain = [], False
            needs = []
            for attribute, value, simple, other in _SIMPLE.findall(compound.replace(":root", "html")):
                certain &= not other
                if key := simple or (attribute and ("#" if attribute == "id" else ".") + value):
                    needs.append(key)
                    specificity += {"#": 10_000, ".": 100}.get(key[0], 1)
            steps.append((combinator == ">", frozenset(needs)))
        if not certain:
            ordinary, important = (
                (*filter(None, map(could_only_show, facts)),) for facts in (ordinary, important)
            )
        rule = None
        for child_only, needed in reversed(steps):
            rule = SelectorStep(needed, child_only, rule, (specificity, place), ordinary, important)
        if rule and (ordinary or important):
            self._first_steps[min(rule.needs, default="*")].append(rule)


_recent_sheets = lru_cache(maxsize=50)(StyleSheet)


def style_sheet(css: str) -> StyleSheet:
    """Bulk mail is made from templates, so the same sheets keep coming."""
    return _recent_sheets(css) if len(css) < _LONGEST_KEPT else StyleSheet(css)


def _blocks(css: str) -> Iterator[tuple[str, str, bool]]:
    """Each rule's selectors and declarations, and whether it holds on every screen."""
    pieces = _BRACE.split(COMMENT.sub(" ", css.lower()).replace("<!--", " ").replace("-->", " ") + "}")
    opened: list[tuple[str, bool | None]] = [("@", True)]
    for text, brace in zip(pieces[::2], pieces[1::2], strict=False):
        prelude, holds = opened[-1]
        if brace == "{":
            prelude = text.rpartition(";")[2].strip()
            inner = _holds(prelude) if prelude.startswith("@") else True
            opened.append((prelude, None if holds is None or inner is None else holds and inner))
        elif len(opened) > 1:
            opened.pop()
            if holds is not None and not prelude.startswith("@"):
                yield prelude, text, holds


def _holds(at_rule: str) -> bool | None:
    """True on every screen, False on some, None on none."""
    if not at_rule.startswith("@media"):
        return (
            False if at_rule.startswith(("@supports", "@container")) else at_rule.startswith("@layer") or None
        )
    answers = []
    for query in at_rule.removeprefix("@media").split(","):
        limits = _WIDTH.findall(query)
        fits = [
            all(int(n) <= width if end == "min" else width <= int(n) for end, n in limits)
            for width in _SCREENS
        ]
        words = set(_WIDTH.sub(" ", query).split())
        too_narrow = any(end == "max" and int(n) < _SCREENS[0] for end, n in limits)
        if "not" in words or not (too_narrow or "print" in words):
            answers.append(all(fits) and words <= _ANY_SCREEN)
    return any(answers) if answers else None
