"""`milterd rules`: check the rules, see what each is worth, and try a draft."""

import sys
from pathlib import Path

import click

from milterd.admin.rules_check import failed_examples, read_drafts, with_binding_examples, with_drafts
from milterd.admin.rules_trial import CLASSES, Trial, phrase_drafts, try_rules
from milterd.cli.options import PATH, current_config, json_option
from milterd.cli.terminal import print_json, print_table, printable, warn, warn_skipped, with_progress
from milterd.errors import MilterdError
from milterd.features.rules import RuleSet
from milterd.filter import Filter
from milterd.message.sources import classed_mail

_COLUMNS = {
    "rule": "{name}",
    "spam": "{spam}/{checked_spam}",
    "ham": "{ham}/{checked_ham}",
    "weight": "{weight:+.2f}",
    "description": "{description}",
}


@click.group()
def rules() -> None:
    """Check the rules, see what each is worth, and try a draft.

    \b
    Examples:
      milterd rules try --phrase "unpaid toll" --spam Maildir/.Junk --ham Maildir
      milterd rules check
      milterd rules list
    """


@rules.command()
@click.argument("drafts", nargs=-1, type=PATH, metavar="[DRAFT]...")
def check(drafts: tuple[Path, ...]) -> None:
    """Validate the rule files and run their examples.

    Each DRAFT is a further rule file or a folder of them, checked as if it were live.

    \b
    Examples:
      milterd rules check
      milterd rules check draft.toml
    """
    definitions = with_drafts(current_config().rules, read_drafts(drafts))
    checked = with_binding_examples(definitions)
    failures = list(failed_examples(RuleSet(definitions), checked))
    for failure in failures:
        warn(failure)
    examples = sum(len(rule.fires_on) + len(rule.not_on) for rule in checked)
    click.echo(f"{len(definitions)} rules, {examples} examples, {len(failures)} failed")
    sys.exit(bool(failures))


@rules.command("list")
@json_option
def list_rules(as_json: bool) -> None:
    """Show each rule's counts and learned weight, the most spam-like first.

    The counts are the learned messages that fired the rule, of those that it was run on. The weight is in
    log-odds: above 0 speaks for spam, below for ham.

    \b
    Examples:
      milterd rules list
      milterd rules list --json
    """
    with Filter.open(current_config(), create=False) as opened:
        worths = sorted(opened.rule_worth(), key=lambda worth: (-worth.log_odds, worth.rule.name))
    rows = [
        {
            "name": worth.rule.name,
            "spam": worth.spam,
            "checked_spam": worth.checked_spam,
            "ham": worth.ham,
            "checked_ham": worth.checked_ham,
            "weight": worth.log_odds,
            "description": worth.rule.description,
        }
        for worth in worths
    ]
    if as_json:
        print_json(rows)
    else:
        cells = ([cell.format_map(row) for cell in _COLUMNS.values()] for row in rows)
        print_table(list(_COLUMNS), cells, "<>>>")


@rules.command("try")
@click.argument("paths", nargs=-1, type=PATH, metavar="[DRAFT.toml]... [MAIL]...")
@click.option("--phrase", "phrases", multiple=True, help="Try this phrase, with no file.")
@click.option("--spam", multiple=True, type=PATH, help="A message, folder, Maildir or mbox of spam.")
@click.option("--ham", multiple=True, type=PATH, help="The same, of good mail.")
@click.option("--corpus", multiple=True, type=PATH, help="A folder with an index of spam and ham.")
@click.option(
    "--samples", default=5, show_default=True, type=click.IntRange(0), help="Hits shown in each class."
)
@json_option
def try_drafts(
    paths: tuple[Path, ...],
    phrases: tuple[str, ...],
    spam: tuple[Path, ...],
    ham: tuple[Path, ...],
    corpus: tuple[Path, ...],
    samples: int,
    as_json: bool,
) -> None:
    """Run draft rules over saved mail, and show their hits in each class.

    Nothing is learned. MAIL is a corpus, or mail of no known class.

    \b
    Examples:
      milterd rules try --phrase "unpaid toll" --spam Maildir/.Junk --ham Maildir
      milterd rules try draft.toml --corpus corpus
      milterd rules try draft.toml missed.eml
    """
    files = [path for path in paths if path.suffix.lower() == ".toml"]
    drafts = read_drafts(files) + phrase_drafts(phrases)
    if not drafts:
        raise MilterdError("no rule to try; give a .toml file with a [[rule]] in it, or --phrase")
    candidates = RuleSet(with_drafts(current_config().rules, drafts))
    failures = list(failed_examples(candidates, drafts))
    mail = classed_mail(spam, ham, corpus, [path for path in paths if path not in files])
    trial = try_rules(candidates, drafts, with_progress(mail, "trying"), samples)
    for skipped in trial.unreadable:
        warn_skipped(skipped)
    if not trial.totals:
        raise MilterdError("no mail to try it on; give --spam, --ham, --corpus or the path of some mail")
    (_print_trial_json if as_json else _print_trial)(trial)
    for hits in trial.hits:
        if checks := ", ".join(sorted(hits.rule.needs)).upper():
            warn(
                f'"{hits.rule.name}" asks about {checks}, so it cannot fire here: saved mail is not verified'
            )
    for failure in failures:
        warn(failure)
    sys.exit(bool(failures))


def _print_trial(trial: Trial) -> None:
    for hits in trial.hits:
        click.echo(printable(hits.rule.name))
        for name in filter(trial.totals.get, CLASSES):
            count, total = hits.counts[name], trial.totals[name]
            click.echo(f"  {name}: {count:,} of {total:,} ({count / total:.1%})")
            for sample in hits.samples[name]:
                click.echo(printable(f"    {sample.file}  {sample.sender[:40]}  {sample.subject[:60]}"))


def _print_trial_json(trial: Trial) -> None:
    for hits in trial.hits:
        classes = {
            name: {
                "hits": hits.counts[name],
                "messages": trial.totals[name],
                "samples": [sample._asdict() for sample in hits.samples[name]],
            }
            for name in CLASSES
        }
        print_json({"rule": hits.rule.name, **classes})
