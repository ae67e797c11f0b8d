"""`milterd stats`."""

import time
from collections.abc import Iterable
from dataclasses import asdict

import click

from milterd.admin.stats import KINDS, Stats, VerdictCounts, gather_stats
from milterd.cli.options import current_config, json_option, mailbox_of, user_option
from milterd.cli.terminal import print_json, print_table, printable, warn
from milterd.filter import Filter
from milterd.junk.status import Status


@click.command()
@user_option
@json_option
@click.option(
    "--days", default=14, type=click.IntRange(1, 3650), show_default=True, help="How far back to look."
)
@click.option("--rules", is_flag=True, help="Print the rules' count table. The textbook method always does.")
def stats(user: str | None, as_json: bool, days: int, rules: bool) -> None:
    """Show lessons, verdicts, corrections and the error rate that they imply, by day and user.

    With --user, also when that mailbox was last read, its last lessons, and why anything was skipped.

    \b
    Examples:
      milterd stats
      milterd stats --user alice@example.org
      milterd stats --days 90 --json
    """
    config = current_config()
    with Filter.open(config, create=False) as spam_filter:
        if advice := spam_filter.needs():
            warn(advice)
        found = gather_stats(spam_filter, days, mailbox_of(config, user))
    if as_json:
        print_json(asdict(found))
        return
    _print_lessons(found)
    _print_verdicts(found)
    if found.learner and (config.imap or found.learner != Status()):
        _print_learner(found.learner)
    if rules or config.bayes.method == "textbook":
        _print_count_table(found)


def _print_lessons(found: Stats) -> None:
    whose = f"Lessons of {found.user}" if found.user else "Lessons"
    origins = ", ".join(f"{origin} {number:,}" for origin, number in found.origins.items())
    click.echo(
        printable(f"{whose}: {found.spam:,} spam and {found.ham:,} ham" + (origins and f" ({origins})"))
    )
    if origins and not found.user:
        click.echo(f"Store: {found.bytes / 1e6:,.1f} MB")


def _print_verdicts(found: Stats) -> None:
    if not found.days:
        click.echo(f"No verdicts or corrections since {found.since}.")
        return
    _print_records("day (UTC)", [*found.days.items(), ("all", found.total)])
    if not found.user:
        _print_records("user", found.users.items())
    click.echo("\nmissed: moved to Junk. rescued: moved out of it. errors: both, as a share of verdicts.")


def _print_records(key: str, records: Iterable[tuple[str, VerdictCounts]]) -> None:
    rows = (
        (
            name or "(none)",
            *(f"{getattr(record, kind):,}" for kind in KINDS),
            "-" if record.error_rate is None else f"{record.error_rate:.2%}",
        )
        for name, record in records
    )
    click.echo()
    print_table((key, *KINDS, "errors"), rows, "<" + ">" * (len(KINDS) + 1))


def _print_learner(status: Status) -> None:
    click.echo(f"\nMailbox last read: {_moment(status.last_read)}")
    if status.error:
        click.echo(printable(f"The last try failed, {_moment(status.error_time)}: {status.error}"))
    if status.lessons:
        click.echo()
        lessons = ((_moment(one.time), one.label, one.origin, one.folder, one.uid) for one in status.lessons)
        print_table(("last lessons", "label", "origin", "folder", "UID"), lessons)
    if status.skipped:
        click.echo()
        skipped = ((f"{one.count:,}", _moment(one.time), why) for why, one in status.skipped.items())
        print_table(("skipped", "last", "why"), skipped, ">")


def _print_count_table(found: Stats) -> None:
    def cells(fired: int, checked: int) -> tuple[str, str]:
        return f"{fired}/{checked}", f"{fired / checked:.4f}" if checked else "-"

    rows = (
        (rule.name, *cells(rule.spam, rule.checked_spam), *cells(rule.ham, rule.checked_ham))
        for rule in found.rules
    )
    click.echo()
    print_table(("rule", "in spam", "share", "in ham", "share"), rows, "<>>>>")


def _moment(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds)) if seconds else "never"
