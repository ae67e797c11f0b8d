"""Printing. Text from mail goes through `printable`, so that it cannot steer the terminal."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from milterd.message.sources import Unreadable

T = TypeVar("T")

_PROGRESS_SECONDS = 2


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def warn(text: str) -> None:
    click.echo(f"milterd: {printable(text)}", err=True)


def warn_skipped(mail: "Unreadable") -> None:
    """What was left out on purpose may be only a part of what `mail.name` names."""
    warn(f"{'skipped ' * mail.is_fault}{mail.name}: {mail.cause}")


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> None:
    """`align` has `<` or `>` for each column; left is the default."""
    from tabulate import tabulate  # most commands start sooner without it

    table = [[printable(str(cell)) for cell in row] for row in (heading, *rows)]
    sides = ["right" if side == ">" else "left" for side in align.ljust(len(heading))]
    click.echo(
        tabulate(table, tablefmt="plain", colalign=sides, disable_numparse=True, preserve_whitespace=True)
    )


def with_progress(items: Iterable[T], doing: str) -> Iterator[T]:
    """Pass `items` through, and on a long run say how far it has come: by a bar, or by lines in a log."""
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # its thread would be in the way of a fork
    is_terminal = sys.stderr.isatty()
    yield from tqdm(
        items,
        doing,
        unit=" messages",
        delay=_PROGRESS_SECONDS,
        mininterval=0.2 if is_terminal else _PROGRESS_SECONDS,
        miniters=1,
        leave=not is_terminal,
        bar_format=None if is_terminal else "{desc}: {n:,} messages\n",
    )
