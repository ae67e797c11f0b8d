"""`milterd evaluate`."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import click

from milterd.cli.options import PATH, current_config, json_option
from milterd.cli.terminal import print_json, print_table, printable, warn, warn_skipped, with_progress
from milterd.config import load_config
from milterd.errors import MilterdError
from milterd.evaluation import outline
from milterd.evaluation.as_installed import Installation
from milterd.evaluation.corpus import by_arrival, indexed
from milterd.evaluation.habits import HABITS
from milterd.evaluation.replay import Protocol, replay
from milterd.evaluation.summary import Difference, Summary
from milterd.message.sources import Unreadable


def share(text: str) -> float:
    with suppress(ValueError):
        number = round(float(text.removesuffix("%")) / (100 if text.endswith("%") else 1), 12)
        if 0 < number < 1:
            return number
    raise ValueError(f"{text} is not between 0 and 1; write 0.2 or 20%")


@click.command()
@click.argument("corpus", type=PATH, required=False)
@click.option(
    "--spam", type=PATH, multiple=True, help="In place of CORPUS: a folder, Maildir or mbox of spam."
)
@click.option("--ham", type=PATH, multiple=True, help="The same, of ham. Both can be repeated.")
@click.option("--hold-out", type=share, help="Score only this last share of the mail; train on the rest.")
@click.option("--folds", type=click.IntRange(2), help="Cross-validate in this many folds.")
@click.option("--as-installed", is_flag=True, help="Tell no labels: learn from what a simulated user does.")
@click.option(
    "--habits",
    type=click.Choice(list(HABITS), case_sensitive=False),
    help="Of that user.  [default: typical]",
)
@click.option(
    "--start", type=click.IntRange(0), help="Messages that are in the mailbox already.  [default: up to 300]"
)
@click.option("--empty-junk", is_flag=True, help="Of those, leave out the spam, as on a new site.")
@click.option("--compare", type=PATH, help="Run this second configuration file on the same mail.")
@click.option(
    "--false-positive-rate",
    type=share,
    default="0.1%",
    show_default=True,
    help="Recommend a threshold that flags at most this share of ham.",
)
@click.option("--worst", type=click.IntRange(0), default=5, show_default=True, help="Mistakes of each kind.")
@click.option("--scores", type=PATH, help="Write a `label log-odds` line for each scored message.")
@click.option("--report", type=PATH, help="Write an HTML page with curves, rules and reasons.")
@json_option
def evaluate(
    corpus: Path | None,
    spam: tuple[Path, ...],
    ham: tuple[Path, ...],
    hold_out: float | None,
    folds: int | None,
    as_installed: bool,
    habits: str | None,
    start: int | None,
    empty_junk: bool,
    compare: Path | None,
    false_positive_rate: float,
    worst: int,
    scores: Path | None,
    report: Path | None,
    as_json: bool,
) -> None:
    """Measure the filter on labelled mail, in a scratch store.

    Each message is scored and then learned, unless --as-installed asks what your users would get. CORPUS
    is a folder with an `index` of `spam PATH` and `ham PATH` lines; --spam and --ham are replayed in order
    of arrival.

    \b
    Examples:
      milterd evaluate --spam Maildir/.Junk --ham Maildir/cur --report report.html
      milterd evaluate corpus --scores scores.txt --json
      milterd evaluate corpus --as-installed --habits lazy --empty-junk
      milterd evaluate corpus --folds 5
      milterd --config now.toml evaluate corpus --compare new-rules.toml
    """
    if bool(corpus) == bool(spam or ham):
        raise click.UsageError("give either CORPUS, or --spam and --ham")
    if hold_out and folds:
        raise click.UsageError("give --hold-out or --folds, not both")
    if as_installed and (hold_out or folds):
        raise click.UsageError("--as-installed goes with neither --hold-out nor --folds")
    if not as_installed and (habits or start is not None or empty_junk):
        raise click.UsageError("--habits, --start and --empty-junk need --as-installed")
    configs = [current_config(), *([load_config(compare)] if compare else [])]
    # Whatever would fail after a long run fails before it.
    for output in filter(None, (scores, report)):
        _check_writable(output)
    if report:
        from milterd.evaluation.report import page

    unreadable: dict[str, str] = {}

    def skip(mail: Unreadable) -> None:
        if mail.name not in unreadable:
            warn_skipped(mail)
            if mail.is_fault:
                unreadable[mail.name] = mail.cause

    installation = Installation(habits or "typical", start, empty_junk) if as_installed else None
    protocol = Protocol(hold_out, folds, installation)
    with nullcontext(indexed(corpus)) if corpus else by_arrival(spam, ham, skip) as mail:
        runs = [replay(c, mail, protocol, worst=worst, skip=skip, progress=with_progress) for c in configs]
    summaries = [Summary.of(run, false_positive_rate) for run in runs]
    difference = Difference.of(*runs) if compare else None

    if scores:
        _write(scores, runs[0].score_lines(), 0o666)
    if report:
        _write(report, [page(runs, summaries, difference)], 0o600)  # it quotes people's mail
    if as_json:
        result = summaries[0].as_json() | {"unreadable": unreadable}
        if difference:
            result |= {"compared": summaries[1].as_json(), "difference": dataclasses.asdict(difference)}
        print_json(result)
    else:
        _print(summaries, difference)
    if unreadable:
        warn(f"unreadable messages left out: {len(unreadable):,}")


def _check_writable(path: Path) -> None:
    if not path.parent.is_dir():
        raise MilterdError(f"{path}: no such folder")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise MilterdError(f"{path}: cannot be written as a file")


def _write(path: Path, text: Iterable[str], mode: int) -> None:
    with open(path, "w", encoding="utf-8", errors="replace", opener=partial(os.open, mode=mode)) as file:
        file.writelines(text)


def _print(summaries: Sequence[Summary], difference: Difference | None) -> None:
    sides = outline.sides(summaries)
    blocks: list[outline.TextTable | list[str]] = [
        outline.introduction(summaries),
        *(outline.confusion_table(*side) for side in sides),
        outline.measures_table(summaries),
        *(table for side in sides if (table := outline.mistakes_table(*side)).rows),
        outline.conclusions(summaries, difference),
    ]
    for number, block in enumerate(blocks):
        if number:
            click.echo()
        if isinstance(block, outline.TextTable):
            print_table(block.heading, block.rows, block.align)
        else:
            click.echo("\n".join(map(printable, block)))
