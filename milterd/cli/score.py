"""`milterd score`."""

import sys
from pathlib import Path

import click

from milterd.cli.options import PATH, current_config, json_option, mailbox_of, user_option
from milterd.cli.terminal import print_json, printable, warn
from milterd.filter import Filter
from milterd.message.sources import Unreadable, mail_in


@click.command()
@user_option
@json_option
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
def score(user: str | None, as_json: bool, files: tuple[Path, ...]) -> None:
    """Print each message's spam probability. FILE is a message, mbox or folder; - is standard input.

    \b
    Examples:
      milterd score message.eml
      milterd score --user alice@example.org --json - < message.eml
    """
    config = current_config()
    mailbox = mailbox_of(config, user)
    sources = [mail_in(file) for file in files]
    unreadable = False
    with Filter.open(config, create=False) as spam_filter:
        if advice := spam_filter.needs():
            warn(advice)
        for mail in (mail for source in sources for mail in source):
            if isinstance(mail, Unreadable):
                warn(f"{mail.name}: {mail.cause}")
                unreadable |= mail.is_fault
                continue
            verdict = spam_filter.score(spam_filter.read_and_verify(mail.raw), mailbox)
            if as_json:
                fields = {"probability": verdict.probability, "log_odds": verdict.log_odds}
                print_json({**fields, "flagged": verdict.flagged, "file": mail.name})
            else:
                word = "spam" if verdict.flagged else "ham "
                click.echo(f"{verdict.probability:.4f}  {word}  {printable(mail.name)}")
    sys.exit(int(unreadable))
