"""`milterd demo`."""

import socket
import threading
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from milterd.admin.demo.tour import Delivery

_SHOWN = ("X-Spam-", "From:", "Subject:")
_REASONS = 4


@click.command()
@click.option("--web", is_flag=True, help="Serve the web pages, on a fortnight of made-up mail.")
@click.option("--port", default=0, type=click.IntRange(0, 65535), help="For --web. Default: any free one.")
def demo(web: bool, port: int) -> None:
    """See the filter work, in seconds. It needs no root, configuration or Postfix, and leaves nothing behind.

    \b
    Examples:
      milterd demo
      milterd demo --web
    """
    if web:
        _serve_pages(port)
        return
    # Here, so that `milterd --help` need not load the proxy.
    from milterd.admin.demo.sample import LESSONS_OF_EACH
    from milterd.admin.demo.tour import demonstrate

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


def _serve_pages(port: int) -> None:
    from milterd.admin.demo.office import ADMINISTRATOR, FINDINGS, USERS, Office
    from milterd.admin.health import RecentFindings
    from milterd.metrics import Metrics
    from milterd.web import WebSite, serve_site

    with socket.create_server(("127.0.0.1", port)) as listening, closing(Office()) as office:
        click.echo(
            f"The pages are at http://127.0.0.1:{listening.getsockname()[1]}/\n\n"
            f"  a user:            {USERS[0]}   password: {office.password}\n"
            f"  an administrator:  {ADMINISTRATOR}   password: {office.password}\n\n"
            "The mail is made up, and nothing is saved. Press Ctrl-C to stop."
        )
        site = WebSite(office.filter, lambda: office, RecentFindings(lambda: FINDINGS), Metrics().meter())
        with suppress(KeyboardInterrupt):
            serve_site(site, [listening], threading.Event())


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
