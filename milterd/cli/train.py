"""`milterd train`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from milterd.cli.options import PATH, current_config, mailbox_of, user_option
from milterd.cli.terminal import warn, with_progress
from milterd.errors import MilterdError
from milterd.filter import Filter, Label
from milterd.message.sources import Mail, Unreadable, mail_in, read_file, read_index


@click.command()
@user_option
@click.option("--spam", multiple=True, type=PATH, help="A message, folder, Maildir or mbox of spam.")
@click.option("--ham", multiple=True, type=PATH, help="The same, of good mail.")
@click.option(
    "--corpus", type=PATH, metavar="DIR", help='A folder with an index of "spam PATH" and "ham PATH" lines.'
)
def train(user: str | None, spam: tuple[Path, ...], ham: tuple[Path, ...], corpus: Path | None) -> None:
    """Learn from sorted mail. Learning a message twice changes nothing.

    \b
    Examples:
      milterd train --spam ~/Maildir/.Junk --ham ~/Maildir
      milterd train --user alice@example.org --spam missed.eml
    """
    if not (spam or ham or corpus):
        raise MilterdError("train needs --spam, --ham or --corpus")
    config = current_config()
    index = read_index(corpus) if corpus else []
    # Spam comes first, so a message found under both counts as ham.
    sources = [(Label.SPAM, mail_in(path)) for path in spam] + [(Label.HAM, mail_in(path)) for path in ham]
    found: Counter[Label | None] = Counter()

    def all_mail() -> Iterator[tuple[Label, Mail | Unreadable]]:
        yield from ((Label(is_spam), read_file(path)) for is_spam, path in index)
        yield from ((label, mail) for label, source in sources for mail in source)

    def readable_mail() -> Iterator[tuple[Label, bytes]]:
        for label, mail in with_progress(all_mail(), "reading"):
            found[label if isinstance(mail, Mail) else None] += 1
            if isinstance(mail, Mail):
                yield label, mail.raw
            else:
                warn(f"skipped {mail.name}: {mail.cause}")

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
