"""Run the rules' own examples, through the same reader and matcher as real mail."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from email.message import EmailMessage
from pathlib import Path

from milterd.checks.alignment import domain_of, is_aligned
from milterd.checks.results import Result, Results
from milterd.config.rules import RuleSettings, ascii_domain
from milterd.errors import ConfigError
from milterd.features.rules import RuleSet
from milterd.features.rules.files import files_in, overlay, read_definitions, read_file
from milterd.features.rules.graph import resolve
from milterd.features.rules.language import Definition, Example, rule_key
from milterd.message import sources
from milterd.message.read import Message, read_message


def read_drafts(paths: Iterable[Path]) -> list[Definition]:
    files = (file for path in paths for file in (files_in(path) if path.is_dir() else [path]))
    return [rule for file in files for rule in read_file(file)]


def with_drafts(settings: RuleSettings, drafts: Sequence[Definition]) -> dict[str, Definition]:
    """The rules as they would stand with the drafts live. Disabled ones are enabled, so that they show."""
    definitions = overlay(read_definitions(settings), drafts)
    return {key: dataclasses.replace(rule, enabled=True) for key, rule in definitions.items()}


def with_binding_examples(definitions: Mapping[str, Definition]) -> list[Definition]:
    """All but the bundled rules that build on one which the site has changed: theirs may rightly fail."""
    shipped = resolve(read_definitions(RuleSettings()))
    return [
        rule.definition
        for key, rule in resolve(definitions).items()
        if key not in shipped
        or rule.fingerprint == shipped[key].fingerprint
        or rule.definition.conditions() != shipped[key].definition.conditions()
    ]


def failed_examples(rules: RuleSet, among: Iterable[Definition]) -> Iterator[str]:
    """A line for each example that does not do what its rule says."""
    for rule in among:
        for key, examples, must_fire in (("fires_on", rule.fires_on, True), ("not_on", rule.not_on, False)):
            for number, example in enumerate(examples, 1):
                where = f"{rule.where}: {key} {number}"
                message = read_message(_compose(example, where))
                fired = {rule_key(found.name) for found in rules.match(message, _results(example, message))}
                if (rule_key(rule.name) in fired) != must_fire:
                    yield f"{where} {'does not fire' if must_fire else 'fires'} it: {_in_short(example)}"


def _compose(example: Example, where: str) -> bytes:
    if example.file:
        saved = sources.read_file(example.file)
        if isinstance(saved, sources.Unreadable):
            raise ConfigError(f"{where}: {saved.name}: {saved.cause}")
        return saved.raw
    body = EmailMessage()
    if example.text:
        body.set_content(example.text)
    if example.html:
        (body.add_alternative if example.text else body.set_content)(example.html, subtype="html")
    if example.attachment:
        kind, _, subtype = example.type.partition("/")
        try:
            body.add_attachment(b"\0", maintype=kind, subtype=subtype, filename=example.attachment)
        except (ValueError, TypeError) as error:
            raise ConfigError(f"{where}: no such attachment can be made: {error}") from None
    # The header lines stay as written: a rule may be about the very faults that the library would mend.
    lines = [*example.headers, *([f"Subject: {example.subject}"] if example.subject else [])]
    if wrong := next((line for line in lines if ":" not in line), None):
        raise ConfigError(f'{where}: "{wrong}" is not a header line, such as "From: ann@example.org"')
    return "".join(f"{line.strip()}\n" for line in lines).encode() + body.as_bytes()


def _results(example: Example, message: Message) -> Results:
    author, signer = domain_of(message.sender[1]), ascii_domain(example.signed_by)
    return Results(
        {name.lower(): Result(word.lower()) for name, word in example.check.items()},
        dkim=Result("pass", signer, is_aligned(signer, author)) if signer else Result(example.dkim),
        spf=Result(example.spf, author, aligned=True),
        dmarc=Result(example.dmarc),
    )


def _in_short(example: Example) -> str:
    blank = vars(Example())
    values = [value for key, value in vars(example).items() if value != blank[key]]
    return " | ".join(" | ".join(value) if isinstance(value, tuple) else str(value) for value in values)[:120]
