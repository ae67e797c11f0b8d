"""The `milterd` group of commands, and the one place where an error becomes a line of text.

Each command lives in the module of its name and is imported only when it runs, so `score` starts quickly.
"""

import importlib
import os
import sys
from pathlib import Path

import click

from milterd.cli.terminal import printable
from milterd.errors import MilterdError

COMMANDS = (
    "allow", "backup", "demo", "deny", "disconnect", "doctor", "evaluate", "explain", "forget", "history",
    "init", "rules", "score", "serve", "stats", "store", "sweep", "sync", "train", "user",
)  # fmt: skip


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"milterd.cli.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="MILTERD_CONFIG",
    help="The configuration file. Default: ./milterd.toml, then /etc/milterd/milterd.toml.",
)
@click.version_option(package_name="milterd", prog_name="milterd")
def milterd(config: Path | None) -> None:
    """A spam filter for Postfix that learns from the Junk folder.

    \b
    Examples:
      milterd demo
      milterd train --spam Maildir/.Junk --ham Maildir/cur
      milterd explain message.eml
    """


def main() -> None:
    # NumPy would start a thread for each core, for matrix work that we never do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        milterd(prog_name="milterd")
    except MilterdError as error:
        sys.exit(f"milterd: {printable(str(error))}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        sys.exit(f"milterd: {printable(cause)}")
