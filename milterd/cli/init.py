"""`milterd init`."""

import os
import sys
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

from milterd.admin.dovecot_setup import DovecotSetup
from milterd.admin.init import Plan, Setup, default_door, default_file, set_up, update
from milterd.admin.init.fitting import SIEVE_FILE
from milterd.admin.postfix.names import HEADER_CHECKS
from milterd.admin.postfix.setup import PostfixSetup
from milterd.admin.scripts import DOVECOT_FILE
from milterd.cli.options import config_path
from milterd.cli.terminal import warn
from milterd.config.serving import DoorKind

_DOORS = click.Choice(get_args(DoorKind), case_sensitive=False)
_DOOR_QUESTION = "Which door? Press Enter for the one that suits this host\n"


def _absolute(_context: object, _option: object, path: str | None) -> Path | None:
    """Links are kept, because a certificate's renewal points them at new files."""
    return Path(os.path.abspath(path)) if path else None


@click.command()
@click.option(
    "--door", type=_DOORS, help="Where milterd sits. Default: lmtp if Postfix delivers by LMTP, else milter."
)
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
@click.option("--service-user", metavar="USER", help="Who runs the service. Default: milterd.")
@click.option("--smtp-service", metavar="NAME", help="master.cf's name for the service on port 25.")
@click.option("--update", "is_update", is_flag=True, help="Keep the configuration, and write the rest again.")
def init(is_update: bool, service_user: str | None, smtp_service: str | None, **options: Any) -> None:
    """Write a commented configuration, and print the lines that Postfix and Dovecot need.

    The files go to /etc/milterd for root, else to this folder, or beside --config. Without --update nothing
    is overwritten. No other program's file is edited: a script that applies the lines is left for you to run.

    \b
    Examples:
      milterd init
      milterd init --door lmtp --user alice@example.org --user bob@example.org
      milterd --config ./try/milterd.toml init --beside
      milterd init --update
    """
    file = Path(os.path.abspath(config_path() or default_file()))
    if is_update:
        if any(
            click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT
            for name in options
        ):
            raise click.UsageError(f"--update follows {file}; make your change there")
        _print(file, update(file, service_user, smtp_service))
        return
    if not options["door"] and sys.stdin.isatty():
        suited = default_door(PostfixSetup.read(), DovecotSetup.read())
        options["door"] = click.prompt(_DOOR_QUESTION, suited, type=_DOORS)
    if options.pop("no_imap"):
        options["imap"] = None
    _print(file, set_up(Plan(file, **options), service_user, smtp_service))


def _print(file: Path, setup: Setup) -> None:
    click.echo(f"Wrote, in {file.parent}: {', '.join(setup.files)}")
    for title, text in (
        ("Postfix's main.cf", "\n".join(setup.postfix.main_cf())),
        (
            "Postfix's master.cf, in place of any service of the same name",
            "\n".join(setup.postfix.master_cf()),
        ),
        (f"A new file beside main.cf, named {HEADER_CHECKS}", setup.header_checks),
        ("Dovecot's configuration", setup.files.get(DOVECOT_FILE)),
        (f"Sieve, saved as {SIEVE_FILE}", setup.files.get(SIEVE_FILE)),
    ):
        if text:
            click.secho(f"\n# {title}:", bold=True)
            click.echo(text.rstrip())
    for warning in setup.warnings:
        warn(warning)
    click.secho("\n# Next, as root: apply these lines and start the service; then check it all.", bold=True)
    click.echo(f"{setup.connect}\n{setup.doctor}")
