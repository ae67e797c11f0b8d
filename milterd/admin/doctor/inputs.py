"""What the filter draws on: rules, lists, the embedding model and the DNS."""

from collections.abc import Iterator
from contextlib import suppress

from milterd.addresses import Mailboxes
from milterd.admin.doctor.finding import Finding
from milterd.admin.rules_check import failed_examples, with_binding_examples, with_drafts
from milterd.checks.dkim.keyring import resolver_fault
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


def check_lists(config: Config) -> Iterator[Finding]:
    with suppress(MilterdError):  # `check_aliases` has said so
        mailboxes = Mailboxes(config.addresses)
        for user in config.lists.users:
            if (mailbox := mailboxes.mailbox(user)) != user.strip().lower():
                text = f"those of {user} never apply, because that mail is scored for {mailbox}"
                yield Finding("fault", "lists", text, f'put them under [lists.users."{mailbox}"]')


def check_embeddings(config: Config) -> Iterator[Finding]:
    try:
        if load_embedder(config.features, download=False):
            yield Finding("ok", "embeddings", "the model loads")
    except MilterdError as error:
        yield Finding("fault", "embeddings", str(error), 'or take "embeddings" out of [features] sources')


def check_dns(config: Config) -> Iterator[Finding]:
    """Only a door needs the DNS."""
    if not (config.dkim.verify and config.listen):
        return
    if fault := resolver_fault(config.dkim):
        yield Finding(
            "fault", "DNS", fault, "set [dkim] resolver to a server that answers, or verify = false"
        )
    else:
        yield Finding("ok", "DNS", "the resolver answers, so DKIM keys can be fetched")
