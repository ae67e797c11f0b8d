"""`milterd doctor`."""

import click

from milterd.cli.options import config_path, json_option
from milterd.cli.terminal import print_json, printable
from milterd.errors import MilterdError

_COLOURS = {"ok": "green", "advice": "yellow", "fault": "red"}


@click.command()
@click.option("--send", metavar="ADDRESS", help="Follow one test message from port 25 into this user's Junk.")
@click.option(
    "--via", metavar="HOST:PORT", help="With --send: where to hand it in. Default: this host's port 25."
)
@json_option
def doctor(send: str | None, via: str | None, as_json: bool) -> None:
    """Check the whole installation, and say how to mend each fault.

    It checks the configuration, rules, store, permissions, doors, Postfix, Dovecot, certificates, DNS
    and Junk folders, as far as they are configured. It changes nothing, and the test message teaches
    nothing. The exit status is 1 if there is a fault; advice is none.

    \b
    Examples:
      milterd doctor
      milterd doctor --send alice@example.org
      milterd doctor --json
    """
    from milterd.admin.doctor import examine  # here, so that `milterd --help` need not load the doors

    if via and not send:
        raise click.UsageError("--via needs --send")
    faults = 0
    for finding in examine(config_path(), send, via):
        faults += finding.level == "fault"
        if as_json:
            print_json(finding._asdict())
            continue
        level = click.style(f"{finding.level:6}", fg=_COLOURS[finding.level])
        click.echo(f"{level}  {finding.subject}: {printable(finding.text)}")
        if finding.fix:
            click.echo(f"        fix: {printable(finding.fix)}")
    if faults:
        raise MilterdError(f"{faults} {'fault' if faults == 1 else 'faults'} found")
