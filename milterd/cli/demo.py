"""`milterd demo`."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from milterd.admin.demo import Delivery

_SHOWN = ("X-Spam-", "From:", "Subject:")
_REASONS = 4


@click.command()
def demo() -> None:
    """See the filter work, in seconds. It needs no root, configuration or Postfix, and leaves nothing behind.

    \b
    Examples:
      milterd demo
    """
    # Here, so that `milterd --help` need not load the proxy.
    from milterd.admin.demo import demonstrate
    from milterd.admin.demo.sample import LESSONS_OF_EACH

    shown = demonstrate()
    click.echo(
        f"Trained on {LESSONS_OF_EACH} spam and {LESSONS_OF_EACH} ham, with {shown.rules} bundled rules.\n"
        f"Started the SMTP proxy on {shown.listener.address}, and a sink on {shown.listener.forward}.\n"
        "Below are the headers as the sink got them, and the strongest reasons: + is toward spam."
    )
    _show("1. Spam", shown.spam)
    _show("2. Good mail", shown.ham)
    _show("3. A sales pitch that reads like good mail", shown.missed)
    click.echo("\nAlice drags it to Junk. The demo teaches that correction, as the learner would from IMAP.")
    for number, delivery in enumerate(shown.near_copies, 4):
        _show(f"{number}. A near copy", delivery)
    click.echo("\nTo filter your own mail: milterd init")


def _show(title: str, delivery: "Delivery") -> None:
    explanation = delivery.explanation
    verdict = "flagged" if explanation.verdict.flagged else "passed"
    click.secho(f"\n{title}, to {delivery.recipient}: {verdict}", bold=True)
    for line in delivery.raw.decode().splitlines():
        if line.startswith(_SHOWN):
            click.echo(f"   {line}")
    if explanation.rules:
        click.echo(f"     rules fired: {', '.join(explanation.rules)}")
    for reason in explanation.reasons[:_REASONS]:
        own = ", from this user's correction" if reason.personal > abs(reason.log_odds) / 2 else ""
        click.echo(f"     {reason.log_odds:+.2f}  {reason.name}{own}")
