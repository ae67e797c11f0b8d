"""`milterd serve`."""

import click

from milterd.cli.options import current_config


@click.command()
def serve() -> None:
    """Filter mail at every [[listen]], and learn from Junk if [imap] is set.

    SIGHUP reads the configuration again, and keeps the old one if the new one is wrong.
    SIGTERM finishes the messages in hand, and stops.

    \b
    Examples:
      milterd serve
      milterd --config /etc/milterd/milterd.toml serve
    """
    from milterd.daemon import supervisor  # here, so that `milterd --help` need not load the daemon

    supervisor.serve(current_config())
