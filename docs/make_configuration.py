"""Write configuration.md from the settings' own types: python docs/make_configuration.py"""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from milterd.config import Config

OPENING = """\
# Configuration

<!-- Written by make_configuration.py from the types in milterd/config. Edit those. -->

`milterd init` writes a first configuration. After you edit it, run `systemctl reload milterd`.

milterd reads one TOML file, the first of these. If there is none, the defaults apply.

1. The file that `--config` or `MILTERD_CONFIG` names.
2. `milterd.toml` in the current folder, if it belongs to you or to root.
3. `/etc/milterd/milterd.toml`. With this file, the store is in `/var/lib/milterd` by default.

A relative path starts from the file's folder. Letter case makes no difference in keys and choices.

A *door* is the place where milterd joins the path of mail. A *lesson* is one message that it has learned.
The *store* is the database that holds the lessons.
"""


def within(kind: Any) -> Iterator[Any]:
    """A type, and all the types that it is made of."""
    yield kind
    if get_origin(kind) is not Literal:
        for argument in get_args(kind):
            yield from within(argument)


def section(kind: Any, name: str, heading: str, doc: str) -> Iterator[str]:
    rows, tables = [], []
    for field in dataclasses.fields(kind):
        if "doc" not in field.metadata:
            continue
        hint, meaning = get_type_hints(kind)[field.name], field.metadata["doc"]
        inner = [one for one in within(hint) if dataclasses.is_dataclass(one) and not hasattr(one, "parse")]
        if inner and not name:
            brackets = f"[[{field.name}]]" if get_origin(hint) is tuple else f"[{field.name}]"
            tables.append((inner[0], field.name, f"`{brackets}`", meaning))
            continue
        choices = [
            f"`{word}`" for one in within(hint) if get_origin(one) is Literal for word in get_args(one)
        ]
        rows.append(f"| `{field.name}` | {default_of(field)} | {meaning}{listed(choices)} |")
    yield "\n".join(
        [f"## {heading}\n", f"{doc}\n", "| key | default | meaning |", "| --- | --- | --- |", *rows, ""]
    )
    for table in tables:
        yield from section(*table)


def default_of(field: dataclasses.Field[Any]) -> str:
    if field.default is dataclasses.MISSING:
        return "required" if field.default_factory is dataclasses.MISSING else ""
    return "" if field.default in (None, (), "") else f"`{json.dumps(field.default, default=str)}`"


def listed(choices: list[str]) -> str:
    return f" Choices: {', '.join(choices)}." if choices else ""


def page() -> str:
    return "\n".join([OPENING, *section(Config, "", "Top level", "These go before the first table.")])


if __name__ == "__main__":
    Path(__file__).with_name("configuration.md").write_text(page())
