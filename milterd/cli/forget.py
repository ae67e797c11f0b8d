"""`milterd forget`."""

from collections.abc import Iterator
from pathlib import Path

import click

from milterd.cli.options import PATH, current_config, mailbox_of, user_option
from milterd.cli.terminal import warn_skipped, with_progress
from milterd.filter import Filter
from milterd.message.attached import unwrapped
from milterd.message.sources import Mail, mail_in
from milterd.store.connect import require_store


@click.command()
@user_option
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="PATH...")
def forget(user: str | None, paths: tuple[Path, ...]) -> None:
    """Undo what these messages taught. PATH is a message, folder, Maildir or mbox.

    \b
    Examples:
      milterd forget wrongly-filed.eml
      milterd forget --user alice@example.org ~alice/Maildir/.Junk
    """
    config = current_config()
    sources = [mail_in(path) for path in paths]
    read = 0

    def readable_mail() -> Iterator[bytes]:
        nonlocal read
        for mail in with_progress((mail for source in sources for mail in source), "reading"):
            if isinstance(mail, Mail):
                read += 1
                yield unwrapped(mail.raw)
            else:
                warn_skipped(mail)

    require_store(config.store)
    with Filter.open(config) as spam_filter:
        forgotten = spam_filter.forget_all(readable_mail(), mailbox_of(config, user))
    owner = f"for {user}" if user else "for the site (a user's lessons need --user)"
    click.echo(
        f"{forgotten:,} forgotten"
        + (f", {read - forgotten:,} not learned {owner}" if read > forgotten else "")
    )
