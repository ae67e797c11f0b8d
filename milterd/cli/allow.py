"""`milterd allow`, and what `milterd deny` shares with it."""

from collections.abc import Sequence

import click

from milterd.admin.preferences import ListEntry, add_entry, entries_of, remove_entry
from milterd.cli.options import current_config, mailbox_of, user_option
from milterd.cli.terminal import printable, warn
from milterd.store import Store
from milterd.store.preferences import ListName

remove_option = click.option("--remove", is_flag=True, help="Take ENTRY off the list.")
entry_argument = click.argument("entries", metavar="[ENTRY]...", nargs=-1)


@click.command()
@user_option
@remove_option
@click.option("--unverified", is_flag=True, help="Even when neither DKIM nor SPF vouches for the sender.")
@entry_argument
def allow(user: str | None, remove: bool, unverified: bool, entries: tuple[str, ...]) -> None:
    """Never flag mail from an address or a domain. With no ENTRY, print the list.

    Anyone can write any From, so an entry counts only when DKIM or SPF vouches for the sender. For a sender
    who has neither, use --unverified. A running milterd follows within 2 seconds.

    \b
    Examples:
      milterd allow supplier.example
      milterd allow --user alice@example.org --unverified ann@small-firm.example
      milterd allow --remove supplier.example
    """
    edit_list("allow_unverified" if unverified else "allow", user, entries, remove=remove)


def edit_list(list_name: ListName, user: str | None, entries: Sequence[str], *, remove: bool) -> None:
    if remove and not entries:
        raise click.UsageError("--remove needs an ENTRY")
    config, allows = current_config(), list_name != "deny"
    mailbox = mailbox_of(config, user) or ""
    where = f"the {'allow' if allows else 'deny'} list of {mailbox or 'the site'}"
    with (
        Store.open(config.store, create=bool(entries)) as store,
        store.database.transaction(write=bool(entries)),
    ):
        if not entries:
            lines = [
                describe(entry) for entry in entries_of(config, store, mailbox) if entry.allows == allows
            ]
        elif remove:
            removed = [remove_entry(config, store, mailbox, typed, allows=allows) for typed in entries]
            lines = [f"Removed {text} from {where}." for text in removed]
        else:
            added = [add_entry(config, store, mailbox, typed, list_name) for typed in entries]
            lines = [f"Added {describe(entry)} to {where}." for entry in added]
            if list_name == "allow":
                lines.append("It counts when DKIM or SPF vouches for the sender. If not, use --unverified.")
    if not lines:
        warn(f"{where} is empty")
    for line in lines:
        click.echo(printable(line))


def describe(entry: ListEntry) -> str:
    facts = {"unverified": entry.list_name == "allow_unverified", "in milterd.toml": entry.is_configured}
    notes = ", ".join(fact for fact, holds in facts.items() if holds)
    return f"{entry.text} ({notes})" if notes else entry.text
