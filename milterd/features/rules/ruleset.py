"""Decide which rules a message fires, with work in proportion to what was found in it.

One integer holds the state. Its low bits, one for each rule, say which rules are worth a look; each higher
bit is one condition of one rule. Finding something sets the conditions that it meets and wakes their rules,
and a rule that fires does the same for those built on it. A rule that nothing woke costs nothing.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from milterd.checks.results import Results
from milterd.config.rules import RuleSettings
from milterd.errors import ConfigError
from milterd.features.rules.evidence import ATTACHMENT_PATTERNS, LINK_PATTERNS, RAN, Evidence
from milterd.features.rules.files import read_definitions
from milterd.features.rules.graph import Rule, resolve
from milterd.features.rules.language import NAMED_CHECKS, Definition, rule_key
from milterd.message.read import Message

_LINK_KEYS = (*LINK_PATTERNS, "link_domain")


@dataclass(slots=True)
class _Step:
    """What one rule takes to fire, in bits of the state."""

    rule: Rule
    wake: int
    needs: int = 0
    vetoes: int = 0
    gives: int = 0  # to the rules that are built on it
    one_link: int = 0  # conditions that a single link must meet together
    one_attachment: int = 0


class RuleSet:
    """Immutable once built, so threads can share it."""

    def __init__(self, definitions: Mapping[str, Definition]) -> None:
        resolved = resolve(definitions)
        self.rules = tuple(resolved[key] for key, rule in definitions.items() if rule.enabled)
        self._by_key = {key: _Step(rule, 1 << index) for index, (key, rule) in enumerate(resolved.items())}
        self._steps = list(self._by_key.values())
        self._evidence = Evidence()
        self._all_rules = (1 << len(self._steps)) - 1
        self._next_bit = 1 << len(self._steps)
        for step in self._steps:
            self._plan(step)
        # No evidence can wake a rule that asks only for absences.
        self._always_awake = sum(step.wake for step in self._steps if not step.needs)
        self._evidence.compile()

    def match(self, message: Message, results: Results) -> list[Rule]:
        state = self._evidence.gather(message, results) | self._always_awake
        awake = state & self._all_rules
        fired = []
        by_link: set[int] = set()
        by_attachment: set[int] = set()
        while awake:
            step = self._steps[(awake & -awake).bit_length() - 1]
            awake ^= step.wake
            if state & step.needs != step.needs or state & step.vetoes:
                continue
            if step.one_link:
                by_link = by_link or _one_by_one(self._evidence.in_links, message.links)
                if not _any_meets(by_link, step.one_link):
                    continue
            if step.one_attachment:
                by_attachment = by_attachment or _one_by_one(
                    self._evidence.in_attachments, message.attachments
                )
                if not _any_meets(by_attachment, step.one_attachment):
                    continue
            if step.gives:
                state |= step.gives
                awake |= step.gives & self._all_rules
            if step.rule.definition.enabled:
                fired.append(step.rule)
        return fired

    def _plan(self, step: _Step) -> None:
        for key, value in step.rule.definition.conditions().items():
            before = step.needs
            try:
                self._plan_condition(step, key, value)
            except ValueError as error:
                raise ConfigError(f"{step.rule.definition.where}: {key}: {error}") from None
            if key in _LINK_KEYS:
                step.one_link |= step.needs ^ before
            elif key in ATTACHMENT_PATTERNS:
                step.one_attachment |= step.needs ^ before
        # A single condition is met by a single item already.
        if step.one_link.bit_count() == 1:
            step.one_link = 0
        if step.one_attachment.bit_count() == 1:
            step.one_attachment = 0
        for check in step.rule.needs:
            self._evidence.look_for_result(check, [RAN], self._need(step))

    def _plan_condition(self, step: _Step, key: str, value: Any) -> None:
        if key == "all":
            for name in value:
                self._listen_to([name], self._need(step))
        elif key == "any":
            self._listen_to(value, self._need(step))
        elif key == "none":
            self._listen_to(value, self._veto(step))
        elif key == "header":
            for name, patterns in value.items():
                bits = self._need(step)
                for pattern in patterns or [""]:
                    self._evidence.look_in_header(name, pattern, bits)
        elif key.startswith("min_"):
            self._evidence.look_for_size(key.removeprefix("min_"), value, self._need(step))
        elif key.startswith("max_"):
            self._evidence.look_for_size(key.removeprefix("max_"), value + 1, self._veto(step))
        elif key.endswith("_aligned"):
            self._evidence.look_for_result(key.removesuffix("_aligned"), [value], self._need(step))
        elif key in (*NAMED_CHECKS, "check"):
            for check, words in value.items() if key == "check" else [(key, value)]:
                self._evidence.look_for_result(check.lower(), map(str.lower, words), self._need(step))
        else:
            bits = self._veto(step) if key == "header_absent" else self._need(step)
            for item in value:
                self._evidence.look_for(key, item, bits)

    def _listen_to(self, names: Iterable[str], bits: int) -> None:
        for name in names:
            self._by_key[rule_key(name)].gives |= bits

    def _need(self, step: _Step) -> int:
        """A new condition that the rule needs. Only its first wakes it, since it needs them all."""
        wake = 0 if step.needs else step.wake
        bit = self._new_bit()
        step.needs |= bit
        return bit | wake

    def _veto(self, step: _Step) -> int:
        bit = self._new_bit()
        step.vetoes |= bit
        return bit

    def _new_bit(self) -> int:
        self._next_bit <<= 1
        return self._next_bit


def _one_by_one(search: Callable[[Sequence[Any]], int], items: Iterable[object]) -> set[int]:
    return {search([item]) for item in set(items)}


def _any_meets(findings: Iterable[int], conditions: int) -> bool:
    return any(found & conditions == conditions for found in findings)


def load_rules(settings: RuleSettings) -> RuleSet:
    """The bundled rules with the site's on top. A mistake in any file raises ConfigError."""
    return RuleSet(read_definitions(settings))
