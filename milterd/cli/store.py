"""`milterd store`: restore, copy and tidy the store."""

from dataclasses import replace
from pathlib import Path

import click

from milterd.cli.options import PATH, current_config, mailbox_of
from milterd.cli.terminal import printable, warn, with_progress
from milterd.config import Config
from milterd.config.schema import build
from milterd.config.scoring import StoreSettings
from milterd.filter import Filter
from milterd.store import Store
from milterd.store import copy as copying
from milterd.store.connect import require_store


@click.group()
def store() -> None:
    """Restore or copy the store, erase a user, expire or replay lessons.

    \b
    Examples:
      milterd store restore /var/backups/milterd.db
      milterd store erase alice@example.org
      milterd store copy postgresql://milterd@db.example.org/milterd
    """


@store.command()
@click.argument("file", type=PATH)
def restore(file: Path) -> None:
    """Make the backup FILE the live store. Stop milterd first.

    A SQLite store that is there is kept under another name. A PostgreSQL store must be empty.

    \b
    Examples:
      systemctl stop milterd && milterd store restore /var/backups/milterd.db; systemctl start milterd
    """
    aside = copying.restore(file, current_config().store)
    click.echo(printable(f"Restored {file}." + (f" The store that it replaces is {aside}" if aside else "")))


@store.command()
@click.argument("target")
def copy(target: str) -> None:
    """Copy the store into an empty one: a postgresql:// URL, or a SQLite file.

    \b
    Examples:
      milterd store copy postgresql://milterd@db.example.org/milterd
      milterd store copy /var/lib/milterd/counts.db
    """
    key = "url" if "://" in target else "path"
    settings = build(StoreSettings, {key: target}, "TARGET", Path.cwd())
    with copying.open_existing(current_config().store) as source, Store.open(settings) as copied:
        copying.copy_store(source, copied)
    click.echo(
        printable(f"Copied to {copied.database.name}. To use it, set [store] {key} and reload milterd.")
    )


@store.command()
@click.argument("address")
def erase(address: str) -> None:
    """Remove a user and all that they taught, from their own model and the site's. There is no undo.

    \b
    Examples:
      milterd store erase alice@example.org
    """
    config = current_config()
    # The address of someone who has left often leads to a colleague, whose data must stay.
    mailbox = mailbox_of(replace(config, addresses=replace(config.addresses, aliases=())), address) or ""
    with _existing_filter(config) as spam_filter:
        click.echo(printable(f"Erased {mailbox}, with {spam_filter.erase(mailbox):,} lessons"))
    if (target := mailbox_of(config, address)) != mailbox:
        warn(f"{mailbox} is an alias of {target}, who was not erased")
    if config.imap:
        warn("if [imap] still lists this mailbox, it will be learned from afresh")


@store.command()
def expire() -> None:
    """Drop the lessons that are past the store's limits. `serve` does this every hour.

    \b
    Examples:
      milterd store expire
    """
    with _existing_filter(current_config()) as spam_filter:
        click.echo(f"{spam_filter.expire():,} lessons expired")


@store.command()
def replay() -> None:
    """Weigh every lesson again and rebuild the counts, as after a change of [bayes] method.

    \b
    Examples:
      milterd store replay
    """
    with _existing_filter(current_config()) as spam_filter:
        click.echo(f"{spam_filter.replay(with_progress):,} lessons replayed")


def _existing_filter(config: Config) -> Filter:
    require_store(config.store)
    return Filter.open(config)
