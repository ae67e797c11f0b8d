"""`milterd disconnect`."""

import click

from milterd.admin import disconnect as steps
from milterd.cli.options import current_config


@click.command()
@click.option("--dry-run", is_flag=True, help="Print the steps as a shell script, and change nothing.")
def disconnect(dry_run: bool) -> None:
    """Take milterd's lines out of Postfix and Dovecot, and stop the service.

    Your own later edits to those files stay. So do milterd's configuration and all that it has learned.
    Run it as root.

    \b
    Examples:
      milterd disconnect --dry-run
      milterd disconnect
    """
    if dry_run:
        click.echo(steps.disconnect_script(current_config()), nl=False)
        return
    steps.disconnect(current_config())
    click.echo("Mail now goes without milterd. To connect it again: milterd init --update")
