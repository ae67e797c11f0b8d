"""`milterd user`."""

import click

from milterd.admin.preferences import entries_of, parse_threshold
from milterd.cli.allow import describe
from milterd.cli.options import current_config, json_option, mailbox_of
from milterd.cli.terminal import print_json, printable
from milterd.store import Store
from milterd.store.preferences import LIST_NAMES


@click.command()
@click.argument("address")
@click.option(
    "--threshold", metavar="NUMBER", help='Flag above this probability, 0.5 to 1. "default" is the site\'s.'
)
@click.option(
    "--file/--no-file", "files_spam", default=None, help="File spam in Junk, or only mark it, as for POP3."
)
@json_option
def user(address: str, threshold: str | None, files_spam: bool | None, as_json: bool) -> None:
    """Show or change one user's settings. A running milterd follows within 2 seconds.

    \b
    Examples:
      milterd user alice@example.org
      milterd user alice@example.org --threshold 0.7
      milterd user bob@example.org --no-file
    """
    config = current_config()
    mailbox = mailbox_of(config, address) or ""
    is_change = threshold is not None or files_spam is not None
    with Store.open(config.store, create=is_change) as store:
        own = store.preferences.of(mailbox)
        if is_change:
            store.preferences.put_settings(
                mailbox,
                own.threshold if threshold is None else parse_threshold(threshold),
                own.files_spam if files_spam is None else files_spam,
            )
            own = store.preferences.of(mailbox)
        entries = entries_of(config, store, mailbox)
    if as_json:
        lists = {name: [entry.text for entry in entries if entry.list_name == name] for name in LIST_NAMES}
        print_json({"user": mailbox, "threshold": own.threshold, "file": own.files_spam, "lists": lists})
        return
    facts: dict[str, object] = {
        "user": mailbox,
        "threshold": own.threshold or f"{config.bayes.threshold} (the site's)",
        "spam": "is filed in Junk" if own.files_spam else "is marked, and stays in the inbox",
        "allow": ", ".join(describe(entry) for entry in entries if entry.allows) or "nobody",
        "deny": ", ".join(describe(entry) for entry in entries if not entry.allows) or "nobody",
    }
    for name, value in facts.items():
        click.echo(printable(f"{name:<11}{value}"))
