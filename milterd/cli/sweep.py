"""`milterd sweep`."""

import sys

import click

from milterd.admin import sweep as sweeping
from milterd.admin.history import as_json as copy_as_json
from milterd.admin.history import require_history
from milterd.cli.history import from_option, local_time, mailbox_option, subject_option
from milterd.cli.options import current_config, json_option, mailbox_of
from milterd.cli.terminal import print_json, print_table, warn
from milterd.filter import Filter
from milterd.junk.mover import ImapServer
from milterd.store.history import Search


@click.command()
@mailbox_option
@from_option
@subject_option
@click.option("--move", is_flag=True, help="Move it to Junk. Without this, nothing is changed.")
@json_option
def sweep(user: str | None, sender: str, subject: str, move: bool, as_json: bool) -> None:
    """List the unread inbox mail of the last 48 hours that would be flagged now, or move it to Junk.

    \b
    Examples:
      milterd sweep
      milterd deny campaign.example && milterd sweep --from campaign.example --move
    """
    config = current_config()
    require_history(config)
    server, search = ImapServer(config), Search(mailbox_of(config, user), sender, subject)
    with Filter.open(config, create=move) as spam_filter:
        reports = list(sweeping.sweep(spam_filter, server, search, move=move))
    catches = [catch for report in reports for catch in report.catches]
    if as_json:
        for copy, probability in catches:
            print_json(copy_as_json(copy) | {"probability_now": probability, "moved": move})
    elif catches:
        rows = (
            (local_time(copy), copy.mailbox, f"{now:.4f}", copy.details.sender, copy.details.subject)
            for copy, now in catches
        )
        print_table(("time", "user", "spam now", "from", "subject"), rows, "<<>")
        count = f"{len(catches):,} message{'s' * (len(catches) > 1)}"
        click.echo(
            f"Moved {count} to Junk." if move else f"Nothing was changed. --move moves {count} to Junk."
        )
    else:
        click.echo(f"No unread mail of the last {config.sweep.hours} hours would be flagged now.")
    failed = [report for report in reports if report.error]
    for report in failed:
        warn(f"{report.mailbox}: {report.error}")
    sys.exit(1 if failed else 0)
