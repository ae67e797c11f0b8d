"""`milterd deny`."""

import click

from milterd.cli.allow import edit_list, entry_argument, remove_option
from milterd.cli.options import user_option


@click.command()
@user_option
@remove_option
@entry_argument
def deny(user: str | None, remove: bool, entries: tuple[str, ...]) -> None:
    """Always flag mail from an address or a domain. With no ENTRY, print the list.

    A running milterd follows within 2 seconds.

    \b
    Examples:
      milterd deny campaign.example
      milterd deny --user alice@example.org news@shop.example
      milterd deny --remove campaign.example
    """
    edit_list("deny", user, entries, remove=remove)
