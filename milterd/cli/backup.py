"""`milterd backup`."""

from contextlib import closing
from pathlib import Path

import click

from milterd.cli.options import PATH, current_config
from milterd.cli.terminal import printable
from milterd.store.connect import connect_existing
from milterd.store.copy import back_up


@click.command()
@click.argument("file", type=PATH)
def backup(file: Path) -> None:
    """Copy the store to FILE, as of one moment, while milterd runs.

    FILE is itself a SQLite store, which only its owner can read. An older backup there is replaced once the
    new one is whole. `milterd store restore` brings it back.

    \b
    Examples:
      milterd backup /var/backups/milterd.db
    """
    with closing(connect_existing(current_config().store, to_read=True)) as live:
        back_up(live, file)
    click.echo(printable(f"Wrote {file}: {file.stat().st_size / 1e6:,.1f} MB"))
