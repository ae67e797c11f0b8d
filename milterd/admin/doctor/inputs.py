"""What the filter draws on: the rules, and the embedding model."""

from collections.abc import Iterator

from milterd.admin.doctor.finding import Finding
from milterd.admin.rules_check import failed_examples, with_binding_examples, with_drafts
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.features.extractor import load_embedder
from milterd.features.rules import RuleSet, load_rules
from milterd.features.rules.files import BUNDLED


def check_rules(config: Config) -> Iterator[Finding]:
    fix = "correct it, and try it with: milterd rules check"
    try:
        definitions = with_drafts(config.rules, [])
        failures = list(failed_examples(RuleSet(definitions), with_binding_examples(definitions)))
        rules = load_rules(config.rules).rules
    except MilterdError as error:
        yield Finding("fault", "rules", str(error), fix)
        return
    yield from (Finding("fault", "rules", failure, fix) for failure in failures)
    if not failures:
        own = sum(not rule.definition.where.startswith(str(BUNDLED)) for rule in rules)
        yield Finding("ok", "rules", f"{len(rules)} rules, {own} of them your own")


def check_embeddings(config: Config) -> Iterator[Finding]:
    try:
        if load_embedder(config.features, download=False):
            yield Finding("ok", "embeddings", "the model loads")
    except MilterdError as error:
        yield Finding("fault", "embeddings", str(error), 'or take "embeddings" out of [features] sources')
