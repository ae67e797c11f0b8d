"""`milterd train`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from milterd.cli.options import PATH, current_config, mailbox_of, user_option
from milterd.cli.terminal import warn, warn_skipped, with_progress
from milterd.errors import MilterdError
from milterd.filter import Filter, Label
from milterd.message.sources import Mail, attached_to, classed_mail


@click.command()
@user_option
@click.option("--spam", multiple=True, type=PATH, help="A message, folder, Maildir or mbox of spam.")
@click.option("--ham", multiple=True, type=PATH, help="The same, of good mail.")
@click.option(
    "--corpus", type=PATH, metavar="DIR", help='A folder with an index of "spam PATH" and "ham PATH" lines.'
)
@click.option(
    "--attached", is_flag=True, help="Learn the messages attached to each forward, not the forward."
)
def train(
    user: str | None, spam: tuple[Path, ...], ham: tuple[Path, ...], corpus: Path | None, attached: bool
) -> None:
    """Learn from sorted mail. Learning a message twice changes nothing.

    \b
    Examples:
      milterd train --spam ~/Maildir/.Junk --ham ~/Maildir
      milterd train --user alice@example.org --spam missed.eml
      milterd train --attached --spam /var/vmail/example.org/spam-reports/Maildir
    """
    if not (spam or ham or corpus):
        raise MilterdError("train needs --spam, --ham or --corpus")
    config = current_config()
    # Spam comes first, so a message found under both counts as ham.
    sorted_mail = classed_mail(spam, ham, [corpus] if corpus else [])
    found: Counter[Label | None] = Counter()

    def readable_mail() -> Iterator[tuple[Label, bytes]]:
        for is_spam, mail in with_progress(attached_to(sorted_mail) if attached else sorted_mail, "reading"):
            if isinstance(mail, Mail):
                label = Label(bool(is_spam))
                found[label] += 1
                yield label, mail.raw
            else:
                found[None] += mail.is_fault
                warn_skipped(mail)

    with Filter.open(config) as spam_filter:
        outcomes = spam_filter.train(readable_mail(), mailbox_of(config, user), progress=with_progress)
        if not outcomes:
            raise MilterdError(
                f"no readable mail in {', '.join(map(str, filter(None, [*spam, *ham, corpus])))}"
            )
        results = [f"{number:,} {outcome.value}" for outcome, number in outcomes.most_common()]
        results += [f"{found[None]:,} unreadable"] if found[None] else []
        click.echo(f"{found[Label.SPAM]:,} spam and {found[Label.HAM]:,} ham: {', '.join(results)}")
        if advice := spam_filter.needs():
            warn(advice)
