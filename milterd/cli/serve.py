"""`milterd serve`."""

import sys

import click

from milterd.cli.options import config_path, current_config
from milterd.cli.terminal import printable
from milterd.config import SYSTEM_CONFIG
from milterd.errors import MilterdError
from milterd.logs import is_journal


@click.command()
@click.option("--reload", is_flag=True, help="Make the running milterd read its configuration again.")
def serve(reload: bool) -> None:
    """Filter mail at every [[listen]], and learn from Junk if [imap] is set.

    With --reload, or on SIGHUP, the running milterd keeps its old configuration if the new one is wrong.
    --reload then fails, and says why. SIGTERM finishes the messages in hand, and stops.

    \b
    Examples:
      milterd serve
      milterd --config /etc/milterd/milterd.toml serve
      milterd serve --reload
    """
    # These are imported here, so that `milterd --help` need not load the daemon.
    if reload:
        from milterd.admin.control import ask_to_reload

        ask_to_reload(config_path() or current_config().file or SYSTEM_CONFIG)
        return
    from milterd.daemon import supervisor

    try:
        supervisor.serve(current_config())
    except MilterdError as error:
        if is_journal():
            sys.exit(f"<3>milterd: {printable(str(error))}")  # with the priority of an error
        raise
