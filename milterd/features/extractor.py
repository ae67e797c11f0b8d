"""Draw the configured sources of features from a message."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from milterd.checks.results import Results
from milterd.classifier import FIELD_SHIFT, Features, Field, Mark
from milterd.config.scoring import FeatureSettings, Source
from milterd.features.hashed import Context, Layout, distinct
from milterd.features.rules import Rule, RuleSet
from milterd.features.sender_marks import result_marks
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
_SOURCE_CHECKS = {source: name_hash(f"source {source}") for source in SOURCE_OF_FIELD.values()}
NOT_RULES = frozenset(_SOURCE_CHECKS.values())


def load_embedder(settings: FeatureSettings, *, download: bool) -> "Embedder | None":
    if "embeddings" not in settings.sources:
        return None
    from milterd.features.embeddings import Embedder

    return Embedder(settings, download=download)


class Extractor:
    def __init__(self, sources: Sequence[Source], rules: RuleSet, embedder: "Embedder | None") -> None:
        self.rules = rules
        self.embedder = embedder
        self._sources = sources
        self._counted = rules.rules if "rules" in sources else ()
        self._runs_rules = bool(self._counted) or any(rule.action for rule in rules.rules)
        # TF-IDF only weighs features, so with none to weigh it brings words along.
        wanted = set(sources)
        if "tfidf" in wanted and wanted.isdisjoint(SOURCE_OF_FIELD.values()):
            wanted.add("words")
        self._fields = np.array([SOURCE_OF_FIELD.get(field) in wanted for field in range(8)])
        self._all_fields = bool(self._fields[Field.WORDS : Field.MEANING].all())
        self._read = frozenset(check for source, check in _SOURCE_CHECKS.items() if source in wanted)
        self._checks_by_results: dict[tuple[str, ...], frozenset[int]] = {}

    def extract(self, message: Message, results: Results) -> tuple[Features, list[Rule]]:
        """The features, and the rules that fired."""
        fired = self.rules.match(message, results) if self._runs_rules else []
        checks = self._looked_for(results)
        found = [Mark(rule.fingerprint) for rule in fired] + [one.mark for one in result_marks(results)]
        marks = tuple(mark for mark in found if mark.check in checks)

        occurrences = self.layout(message, results).occurrences()
        if not self._all_fields:
            occurrences = occurrences[self._fields[occurrences >> FIELD_SHIFT + 1]]
        return Features(*distinct(occurrences), marks, checks, name_hash(message.sender[1].lower())), fired

    def layout(self, message: Message, results: Results) -> Layout:
        extra: list[Context] = []
        if (signer := results["dkim"].domain) and "dkim" in self._sources:
            extra.append((Field.HEADERS, f"a DKIM signature by {signer}"))
        if self.embedder:
            extra += [(Field.MEANING, token) for token in self.embedder.tokens(message)]
        return Layout(message, extra)

    def _looked_for(self, results: Results) -> frozenset[int]:
        """A check without evidence is left out, and so are the rules that ask about it."""
        settled = tuple(name for name, result in results.items() if result.is_evidence)
        if settled not in self._checks_by_results:
            self._checks_by_results[settled] = self._read.union(
                (rule.fingerprint for rule in self._counted if rule.needs.issubset(settled)),
                (one.mark.check for one in result_marks(results) if one.source in self._sources),
            )
        return self._checks_by_results[settled]
