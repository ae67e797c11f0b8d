"""`milterd history`."""

import dataclasses
import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import click

from milterd.admin import history as searching
from milterd.cli.options import current_config, json_option, mailbox_of
from milterd.cli.terminal import print_json, print_table, printable, warn
from milterd.store import Store
from milterd.store.history import Copy, History, Search

_TABLE_ROWS = 50
_READ_AT_ONCE = 2_000

from_option = click.option(
    "--from",
    "sender",
    default="",
    metavar="TEXT",
    help="Only mail with this in the sender's name or address.",
)
subject_option = click.option(
    "--subject", default="", metavar="TEXT", help="Only mail with this in the subject."
)
mailbox_option = click.option("--user", metavar="ADDRESS", help="Only this mailbox's mail.")


@click.command()
@mailbox_option
@from_option
@subject_option
@click.option("--since", metavar="WHEN", help='Only mail since then: 2h, 3d, yesterday, "2025-01-31 14:00".')
@click.option("--flagged", is_flag=True, help="Only mail that was flagged as spam.")
@click.option("--why", is_flag=True, help="Give the reasons for each verdict.")
@click.option(
    "--limit", type=click.IntRange(1), help=f"At most so many. Default: {_TABLE_ROWS}, or all with --json."
)
@json_option
def history(
    user: str | None,
    sender: str,
    subject: str,
    since: str | None,
    flagged: bool,
    why: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """List delivered mail, newest first, with each verdict and its reasons as they were at delivery.

    \b
    Examples:
      milterd history --user alice@example.org --since yesterday
      milterd history --user alice@example.org --from supplier.example --why
    """
    config = current_config()
    search = Search(
        mailbox_of(config, user),
        sender,
        subject,
        outcome="flagged" if flagged else "",
        since=0 if since is None else searching.parse_moment(since),
    )
    if not config.history.enabled:
        warn("the history is turned off; set [history] enabled = true")
        return
    with Store.open(config.store, create=False) as store:
        if as_json:
            for copy in islice(_all(store.history, search), limit):
                print_json(searching.as_json(copy))
            return
        limit = limit or _TABLE_ROWS
        found = store.history.search(search, limit + 1)
    if not found:
        click.echo(f"No such mail in the history, which goes back {config.history.keep_days} days at most.")
        return
    (_print_reasons if why else _print_rows)(found[:limit])
    if len(found) > limit:
        warn(f"these are the newest {limit}; for more, use --limit")


def _all(history: History, search: Search) -> Iterator[Copy]:
    while found := history.search(search, _READ_AT_ONCE):
        yield from found
        if len(found) < _READ_AT_ONCE:
            return
        search = dataclasses.replace(search, before_id=found[-1].id)


def _print_rows(copies: Iterable[Copy]) -> None:
    def row(copy: Copy) -> tuple[str, ...]:
        verdict = copy.outcome, _score(copy), searching.action_of(copy)
        return local_time(copy), copy.mailbox, *verdict, copy.details.sender, copy.details.subject

    print_table(("time", "user", "outcome", "spam", "then", "from", "subject"), map(row, copies), "<<<>")


def _print_reasons(copies: Iterable[Copy]) -> None:
    for copy in copies:
        details, then = copy.details, searching.action_of(copy)
        verdict = f"{copy.outcome} {_score(copy)}".strip() + (f", then {then}" if then else "")
        click.secho(printable(f"{local_time(copy)}  {copy.mailbox}  {verdict}"), bold=True)
        facts = {
            "From": searching.sender_of(copy),
            "Subject": details.subject,
            "Queue ID": details.queue_id,
            "Checks": ", ".join(f"{check}={result}" for check, result in details.checks.items()),
            "Note": details.ignored,
        }
        for line in chain(
            (f"{name}: {value}" for name, value in facts.items() if value),
            (f"{log_odds:+5.1f}  {text}" for log_odds, text in details.reasons),
        ):
            click.echo(f"    {printable(line)}")
        click.echo()


def local_time(copy: Copy) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(copy.time))


def _score(copy: Copy) -> str:
    return "" if copy.details.probability is None else f"{copy.details.probability:.4f}"
