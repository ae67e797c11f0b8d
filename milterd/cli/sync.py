"""`milterd sync`: one pass of the learner."""

from collections import Counter

import click

from milterd.classifier import Label
from milterd.cli.options import current_config
from milterd.errors import MilterdError
from milterd.filter import Filter
from milterd.junk.learner import imap_settings, sync_once
from milterd.logs import configure_logging


@click.command()
def sync() -> None:
    """Learn now from what users have moved into and out of Junk.

    `serve` does this by itself, and the two can run at once. Mailboxes are only read. If one cannot be,
    its cause is logged, the others are still read, and the exit status is 1.

    \b
    Examples:
      milterd sync
      milterd sync && milterd stats --user alice@example.org
    """
    config = current_config()
    imap_settings(config)  # before a store is created for nothing
    configure_logging(config.log)
    with Filter.open(config) as filter:
        reports = list(sync_once(config, filter))
    learned = sum((report.learned for report in reports), Counter[Label]())
    failed = sum(report.error is not None for report in reports)
    click.echo(
        f"Mailboxes read: {len(reports) - failed:,}. "
        f"Learned {learned[Label.SPAM]:,} spam and {learned[Label.HAM]:,} ham."
    )
    if failed:
        raise MilterdError(f"{failed:,} of {len(reports):,} mailboxes could not be read")
