"""Draw the configured sources of features from a message."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from milterd.checks.dkim.result import DkimResult
from milterd.classifier import FIELD_SHIFT, Features, Field, Mark
from milterd.config.scoring import FeatureSettings, Source
from milterd.features.hashed import Context, Layout, distinct
from milterd.features.rules import Rule, RuleSet
from milterd.features.tokens import name_hash
from milterd.message.read import Message

if TYPE_CHECKING:
    from milterd.features.embeddings import Embedder

SOURCE_OF_FIELD: dict[int, Source] = {
    Field.WORDS: "words",
    Field.PAIRS: "pairs",
    Field.SUBJECT: "subject",
    Field.HEADERS: "headers",
    Field.ROUTE: "headers",
    Field.LINKS: "links",
    Field.MEANING: "embeddings",
}
DKIM_CHECK = name_hash("dkim result")
_SOURCE_CHECKS = {source: name_hash(f"source {source}") for source in SOURCE_OF_FIELD.values()}
#: The log-odds of marks that count before a site has examples of them.
FIRST_WEIGHTS: dict[Mark, float] = {}
NOT_RULES = frozenset({DKIM_CHECK, *_SOURCE_CHECKS.values()})


def load_embedder(settings: FeatureSettings, *, download: bool) -> "Embedder | None":
    if "embeddings" not in settings.sources:
        return None
    from milterd.features.embeddings import Embedder

    return Embedder(settings, download=download)


def describe_dkim(dkim: DkimResult) -> str:
    return "pass, aligned with From" if dkim.aligned else dkim.result


class Extractor:
    def __init__(self, sources: Sequence[Source], rules: RuleSet, embedder: "Embedder | None") -> None:
        self.rules = rules
        self.embedder = embedder
        self._uses_rules = "rules" in sources
        self._uses_dkim = "dkim" in sources
        # TF-IDF only weighs features, so with none to weigh it brings words along.
        wanted = set(sources)
        if "tfidf" in wanted and wanted.isdisjoint(SOURCE_OF_FIELD.values()):
            wanted.add("words")
        self._fields = np.array([SOURCE_OF_FIELD.get(field) in wanted for field in range(8)])
        self._all_fields = bool(self._fields[Field.WORDS : Field.MEANING].all())
        counted = rules.rules if self._uses_rules else ()
        read = {check for source, check in _SOURCE_CHECKS.items() if source in wanted}
        self._checks = frozenset(read | {rule.fingerprint for rule in counted if not rule.needs_dkim})
        with_dkim = {rule.fingerprint for rule in counted} | ({DKIM_CHECK} if self._uses_dkim else set())
        self._checks_with_dkim = self._checks | with_dkim

    def extract(self, message: Message, dkim: DkimResult) -> tuple[Features, list[Rule]]:
        """The features, and the rules that fired."""
        fired = self.rules.match(message, dkim) if self._uses_rules else []
        marks = [Mark(rule.fingerprint) for rule in fired]
        # A DNS failure says as little about the sender as no look-up does.
        checked = dkim.checked and dkim.result != "temperror"
        if checked and self._uses_dkim:
            marks.append(Mark(DKIM_CHECK, name_hash(describe_dkim(dkim))))
        checks = self._checks_with_dkim if checked else self._checks
        if dkim.checked and not checked:
            marks = [mark for mark in marks if mark.check in checks]

        occurrences = self.layout(message, dkim).occurrences()
        if not self._all_fields:
            occurrences = occurrences[self._fields[occurrences >> FIELD_SHIFT + 1]]
        return Features(*distinct(occurrences), tuple(marks), checks), fired

    def layout(self, message: Message, dkim: DkimResult) -> Layout:
        extra: list[Context] = []
        if dkim.domain and self._uses_dkim:
            extra.append((Field.HEADERS, f"a DKIM signature by {dkim.domain}"))
        if self.embedder:
            extra += [(Field.MEANING, token) for token in self.embedder.tokens(message)]
        return Layout(message, extra)
