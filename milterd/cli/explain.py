"""`milterd explain`."""

from collections import defaultdict
from itertools import islice
from pathlib import Path

import click

from milterd.classifier import probability
from milterd.cli.options import PATH, current_config, json_option, mailbox_of, user_option
from milterd.cli.terminal import print_json, print_table, printable, warn
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.features.sender_marks import title_of
from milterd.filter import Explanation, Filter, Reason
from milterd.message.sources import Unreadable, mail_in


@click.command()
@user_option
@json_option
@click.option(
    "--top", default=15, type=click.IntRange(0), show_default=True, help="How many reasons to list."
)
@click.argument("file", type=PATH)
def explain(user: str | None, as_json: bool, top: int, file: Path) -> None:
    """Say which features moved a message's score, and by how much.

    \b
    Examples:
      milterd explain message.eml
      milterd explain --user alice@example.org --top 40 message.eml
    """
    config = current_config()
    found = list(islice(mail_in(file), 2))
    if len(found) != 1:
        raise MilterdError(
            f"{file}: explain takes one message, and this holds {'several' if found else 'none'}"
        )
    if isinstance(found[0], Unreadable):
        raise MilterdError(f"{file}: {found[0].cause}")
    with Filter.open(config, create=False) as spam_filter:
        if advice := spam_filter.needs():
            warn(advice)
        result = spam_filter.explain(spam_filter.read_and_verify(found[0].raw), mailbox_of(config, user))
    if as_json:
        print_json(_as_json(result))
    else:
        _print(result, config, top)


def _as_json(result: Explanation) -> dict[str, object]:
    verdict, listed, results = result.verdict, result.verdict.listed, result.results
    return {
        "probability": verdict.probability,
        "log_odds": verdict.log_odds,
        "flagged": verdict.flagged,
        "rules": result.rules,
        "decided_by": verdict.decided_by,
        "reason": verdict.reason or None,
        "ignored": verdict.ignored or None,
        **{name: results[name].word or "none" for name in ("dkim", "spf", "dmarc")},
        "dkim_domain": results["dkim"].domain or None,
        "dkim_aligned": results["dkim"].vouches,
        "checks": {name: found._asdict() for name, found in results.items()},
        "list": listed and {"allowed": listed.allowed, "entry": listed.entry, "owner": listed.owner},
        "prior": probability(result.prior),
        "prior_log_odds": result.prior,
        "reasons": [reason._asdict() for reason in result.reasons],
    }


def _print(result: Explanation, config: Config, top: int) -> None:
    verdict = result.verdict
    click.echo(
        f"Spam probability {verdict.probability:.4f}: {'flagged' if verdict.flagged else 'not flagged'}"
    )
    if verdict.reason:
        click.echo(printable(f"Decided by {verdict.decided_by}: {verdict.reason}."))
    if verdict.ignored:
        click.echo(printable(f"{verdict.ignored}."))
    if "dkim" not in result.results:
        click.echo("DKIM: not verified")
    for name, (word, domain, _, detail) in result.results.items():
        words = word, f"({detail})" if detail else "", f"for {domain}" if domain else ""
        click.echo(printable(f"{title_of(name)}: {' '.join(filter(None, words))}"))
    click.echo(printable(f"Rules fired: {', '.join(result.rules) or 'none'}"))
    if not result.reasons:
        return

    by_source: defaultdict[str, float] = defaultdict(float)
    for reason in result.reasons:
        by_source[reason.source] += reason.log_odds
    total = result.prior + sum(by_source.values())
    click.echo("\nEvidence adds up in log-odds: + is toward spam, and 2.3 multiplies the odds by ten.\n")
    rows = [
        (f"{result.prior:+.2f}", f"prior: P(spam) = {probability(result.prior):.4f}"),
        *((f"{share:+.2f}", source) for source, share in by_source.items()),
        (f"{total:+.2f}", f"posterior: P(spam | message) = {probability(total):.4f}"),
    ]
    print_table(("log-odds", "from"), rows, ">")
    click.echo()
    if config.bayes.method == "textbook":
        print_table(("log-odds", "feature", "likelihoods"), map(_textbook_row, result.reasons[:top]), ">")
    else:
        emphasis = "TF-IDF emphasis" if "tfidf" in config.features.sources else "emphasis"
        print_table(("log-odds", emphasis, "feature"), map(_row, result.reasons[:top]), ">>")


def _row(reason: Reason) -> tuple[str, str, str]:
    own = f" ({reason.personal:+.2f} from this user's lessons)" if abs(reason.personal) >= 0.005 else ""
    return f"{reason.log_odds:+.2f}", f"{reason.emphasis:.2f}", reason.name + own


def _textbook_row(reason: Reason) -> tuple[str, str, str]:
    pair = reason.likelihoods
    likelihoods = f"P(this | spam) = {pair[1]:.4f}, P(this | ham) = {pair[0]:.4f}" if pair else ""
    return f"{reason.log_odds:+.2f}", reason.name, likelihoods
