"""Try draft rules on saved mail. Nothing is learned, the store is not opened, and DNS is not asked."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from milterd.checks import NO_RESULTS
from milterd.errors import MilterdError
from milterd.features.rules import Rule, RuleSet
from milterd.features.rules.language import Definition, rule_key
from milterd.message.read import read_message
from milterd.message.sources import Classed, Unreadable

_CLASS_NAMES = {True: "spam", False: "ham", None: "unlabelled"}
CLASSES = tuple(_CLASS_NAMES.values())


class Sample(NamedTuple):
    file: str
    sender: str
    subject: str


@dataclass
class Hits:
    rule: Rule
    counts: Counter[str] = field(default_factory=Counter)  # by class, as are the samples
    samples: defaultdict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))


@dataclass
class Trial:
    hits: list[Hits]
    totals: Counter[str] = field(default_factory=Counter)
    unreadable: list[Unreadable] = field(default_factory=list)


def phrase_drafts(phrases: Iterable[str]) -> list[Definition]:
    """A rule for each phrase, so that their hits can be compared."""
    names = (f'"{" ".join(phrase.split())}"' for phrase in phrases)
    drafts = (Definition(name, phrases=(name[1:-1],), where="--phrase") for name in names)
    try:
        return list({rule_key(draft.name): draft for draft in drafts}.values())
    except ValueError:
        raise MilterdError("--phrase: it holds a character that cannot be printed") from None


def try_rules(rules: RuleSet, drafts: Sequence[Definition], mail: Iterable[Classed], samples: int) -> Trial:
    names = {rule_key(draft.name) for draft in drafts}
    hits = {rule.name: Hits(rule) for rule in rules.rules if rule_key(rule.name) in names}
    trial = Trial(list(hits.values()))
    for is_spam, item in mail:
        name = _CLASS_NAMES[is_spam]
        if isinstance(item, Unreadable):
            trial.unreadable.append(item)
            continue
        trial.totals[name] += 1
        message = read_message(item.raw)
        for rule in rules.match(message, NO_RESULTS):
            if found := hits.get(rule.name):
                found.counts[name] += 1
                if found.counts[name] <= samples:
                    found.samples[name].append(
                        Sample(item.name, message.sender[1], message.header("subject"))
                    )
    return trial
