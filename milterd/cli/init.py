"""`milterd init`."""

import os
import sys
from pathlib import Path
from typing import Any, get_args

import click

from milterd.admin.init import Setup, default_file, set_up
from milterd.admin.init.plan import Plan
from milterd.cli.options import config_path
from milterd.cli.terminal import warn
from milterd.config.serving import DoorKind

_DOORS = click.Choice(get_args(DoorKind), case_sensitive=False)
_DOOR_QUESTION = "Which door? milter is the easiest, and lmtp gives each recipient their own score\n"


def _absolute(_context: object, _option: object, path: str | None) -> Path | None:
    """Links are kept, because a certificate's renewal points them at new files."""
    return Path(os.path.abspath(path)) if path else None


@click.command()
@click.option("--door", type=_DOORS, help="Where milterd sits. Asked on a terminal; else milter.")
@click.option(
    "--address", metavar="HOST:PORT", help="Where the door listens. Default: loopback; port 25 in front."
)
@click.option(
    "--forward", metavar="HOST:PORT", help="The next hop. Default: loopback, or Postfix's LMTP server."
)
@click.option(
    "--certificate", type=click.Path(exists=True), callback=_absolute, help="For front: a PEM chain."
)
@click.option("--key", type=click.Path(exists=True), callback=_absolute, help="For front: its private key.")
@click.option(
    "--imap", default="127.0.0.1:143", show_default=True, metavar="HOST:PORT", help="The IMAP server."
)
@click.option("--no-imap", is_flag=True, help="Do not learn from Junk.")
@click.option(
    "--user",
    "users",
    multiple=True,
    metavar="LOGIN",
    help="A mailbox to learn from. Default: all of Dovecot's.",
)
@click.option("--beside", is_flag=True, help="Run beside another filter: score and learn, but flag nothing.")
@click.option("--service-user", default="milterd", show_default=True, help="Who runs the service.")
@click.option("--smtp-service", default="smtp", show_default=True, help="master.cf's name for port 25.")
def init(door: DoorKind | None, imap: str, no_imap: bool, **options: Any) -> None:
    """Write a commented configuration, and print the lines that Postfix and Dovecot need.

    The files go to /etc/milterd for root, else to this folder, or beside --config. Nothing is overwritten
    and no other program's file is edited: a script that applies the lines is left for you to run.

    \b
    Examples:
      milterd init
      milterd init --door lmtp --user alice@example.org --user bob@example.org
      milterd --config ./try/milterd.toml init --beside
    """
    if not door and sys.stdin.isatty():
        door = click.prompt(_DOOR_QUESTION, "milter", type=_DOORS)
    file = Path(os.path.abspath(config_path() or default_file()))
    plan = Plan(file, door or "milter", imap=None if no_imap else imap, **options)
    _print(plan, set_up(plan))


def _print(plan: Plan, setup: Setup) -> None:
    click.echo(f"Wrote, in {plan.folder}: {', '.join(path.name for path in setup.files)}")
    replacing = f', in place of the "{plan.smtp_service} inet" service' * setup.postfix.replaces_smtp_service
    for title, text in (
        ("Postfix's main.cf", "\n".join(setup.postfix.main_cf)),
        (f"Postfix's master.cf{replacing}", "\n".join(setup.postfix.master_cf)),
        ("Dovecot's configuration", setup.dovecot),
        ("Sieve, saved as milterd.sieve", setup.sieve),
    ):
        if text:
            click.secho(f"\n# {title}:", bold=True)
            click.echo(text.rstrip())
    if setup.sieve and not setup.reaches_sieve:
        warn("Postfix does not deliver by LMTP, so your own delivery agent must file mail on X-Spam-Flag")
    click.secho("\n# Next, as root: apply these lines and start the service; then check it all.", bold=True)
    click.echo(f"{setup.connect}\n{setup.doctor}")
