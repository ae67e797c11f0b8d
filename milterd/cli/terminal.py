"""Printing. Text from mail goes through `printable`, so that it cannot steer the terminal."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import click

T = TypeVar("T")

_PROGRESS_SECONDS = 2


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def warn(text: str) -> None:
    click.echo(f"milterd: {printable(text)}", err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> None:
    """`align` has `<` or `>` for each column; left is the default."""
    table = [[printable(str(cell)) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    sides = align.ljust(len(widths), "<")
    for row in table:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True))
        click.echo("  ".join(cells).rstrip())


def with_progress(items: Iterable[T], doing: str) -> Iterator[T]:
    """Pass `items` through, and on a long run say how far it has come."""
    reported = time.monotonic()
    ending = "\r" if sys.stderr.isatty() else "\n"
    for count, item in enumerate(items, 1):
        yield item
        if time.monotonic() - reported > _PROGRESS_SECONDS:
            reported = time.monotonic()
            click.echo(f"{doing}: {count:,} messages{ending}", err=True, nl=False)
