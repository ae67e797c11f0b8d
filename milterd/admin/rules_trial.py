"""Try draft rules on saved mail. Nothing is learned, the store is not opened, and DNS is not asked."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from milterd.checks.dkim.result import UNCHECKED
from milterd.errors import MilterdError
from milterd.features.rules import Rule, RuleSet
from milterd.features.rules.language import Definition, rule_key
from milterd.message.read import read_message
from milterd.message.sources import Mail, Unreadable, mail_in, read_file, read_index

CLASSES = ("spam", "ham", "unlabelled")

Classed = tuple[str, Mail | Unreadable]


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


def classed_mail(
    spam: Iterable[Path], ham: Iterable[Path], corpora: Iterable[Path], others: Iterable[Path]
) -> Iterator[Classed]:
    """Every path is checked before any mail is read. A corpus among `others` brings its labels."""
    return itertools.chain(
        *(_all_as("spam", path) for path in spam),
        *(_all_as("ham", path) for path in ham),
        *map(_corpus, corpora),
        *(_corpus(path) if (path / "index").is_file() else _all_as("unlabelled", path) for path in others),
    )


def _all_as(name: str, path: Path) -> Iterator[Classed]:
    return ((name, item) for item in mail_in(path))


def _corpus(folder: Path) -> Iterator[Classed]:
    return (("spam" if is_spam else "ham", read_file(path)) for is_spam, path in read_index(folder))


def try_rules(rules: RuleSet, drafts: Sequence[Definition], mail: Iterable[Classed], samples: int) -> Trial:
    names = {rule_key(draft.name) for draft in drafts}
    hits = {rule.name: Hits(rule) for rule in rules.rules if rule_key(rule.name) in names}
    trial = Trial(list(hits.values()))
    for name, item in mail:
        if isinstance(item, Unreadable):
            trial.unreadable.append(item)
            continue
        trial.totals[name] += 1
        message = read_message(item.raw)
        for rule in rules.match(message, UNCHECKED):
            if found := hits.get(rule.name):
                found.counts[name] += 1
                if found.counts[name] <= samples:
                    found.samples[name].append(
                        Sample(item.name, message.sender[1], message.header("subject"))
                    )
    return trial
