"""Turn TOML into frozen dataclasses, with errors that name the file, the key and the likely fix.

A field's annotation is its type check. A class checks more in `__post_init__` by raising ValueError.
A class with a `parse` method is written as a string. Keys and choices ignore letter case.
"""

import dataclasses
import os
import re
import tomllib
import types
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from milterd.errors import ConfigError

T = TypeVar("T")

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a quoted string"}
_hints = cache(get_type_hints)


def setting(default: T, doc: str, *, at_least: float | None = None, at_most: float | None = None) -> T:
    """A field with its default, its line in the configuration reference, and its range."""
    return dataclasses.field(default=default, metadata={"doc": doc, "range": (at_least, at_most)})


def required(doc: str) -> Any:
    return dataclasses.field(metadata={"doc": doc})


def read_text(path: Path) -> str:
    """Read a file that a person wrote."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: not UTF-8 at byte {error.start}; save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # beside its own errors: endless digits or brackets
        raise ConfigError(f"{path}: {error}{_likely_slip(str(error), text)}") from None


def _likely_slip(cause: str, text: str) -> str:
    """For what is hard to see in an editor: pasted typography, and a pattern between double quotes."""
    if cause.startswith("Unescaped '\\'"):
        return "; put a text with backslashes in 'single quotes'"
    place = re.search(r"line (\d+), column (\d+)", cause)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if found.isascii() else f"; there stands a {unicodedata.name(found, 'character beyond ASCII')}"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word, list(known), n=1)
    return f'; did you mean "{close[0]}"?' if close else ""


def build(kind: type[T], value: object, where: str, folder: Path) -> T:
    """Check `value` against `kind`. `where` opens any error; relative paths start from `folder`."""
    try:
        return cast(T, _convert(kind, value, where, folder))
    except (ValueError, OverflowError) as error:
        raise ConfigError(f"{where}: {error}") from None


def _convert(kind: Any, value: object, where: str, folder: Path) -> object:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):  # only `X | None`: TOML has no null
        return _convert(arguments[0], value, where, folder)
    if origin is Literal:
        return _choice(_plain(str, value).strip().lower(), arguments)
    if origin is tuple:
        items = value if isinstance(value, list) else [value]
        places = (f"{where} {n}" if isinstance(item, dict) else where for n, item in enumerate(items, 1))
        return tuple(build(arguments[0], item, at, folder) for item, at in zip(items, places, strict=True))
    if origin in (dict, Mapping):
        entries = _table(value).items()
        return {key: build(arguments[1], item, f'{where}: "{key}"', folder) for key, item in entries}
    if kind is Path:
        return folder / _path(_plain(str, value))
    if hasattr(kind, "parse"):
        return kind.parse(_plain(str, value).strip(), folder)
    if dataclasses.is_dataclass(kind):
        return _section(kind, _table(value), where, folder)
    return _plain(kind, value)


def _plain(kind: type[T], value: object) -> T:
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind:
        raise ValueError(f"expected {_KINDS[kind]}, not {value!r}")
    return value


def _path(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError(f"{text!r} is not a path")
    return os.path.expanduser(text)


def _table(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a table, not {value!r}")
    return value


def _choice(word: str, choices: tuple[str, ...]) -> str:
    if word not in choices:
        raise ValueError(f'"{word}" is not one of {", ".join(choices)}{did_you_mean(word, choices)}')
    return word


def _section(kind: Any, table: dict[str, object], where: str, folder: Path) -> object:
    fields = {field.name: field for field in dataclasses.fields(kind) if "doc" in field.metadata}
    values = {}
    for key, value in table.items():
        name = key.lower()
        if name not in fields:
            raise ValueError(f'unknown key "{key}"{did_you_mean(name, fields)}')
        if name in values:
            raise ValueError(f'"{name}" is set twice')
        values[name] = build(_hints(kind)[name], value, f"{where}: {name}", folder)
        _check_range(name, values[name], *fields[name].metadata.get("range", (None, None)))
    for name, field in fields.items():
        if name in values:
            continue
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise ValueError(f'"{name}" is missing')
    return kind(**values)


def _check_range(name: str, value: Any, at_least: float | None, at_most: float | None) -> None:
    if at_least is not None and not value >= at_least:
        raise ValueError(f"{name} must be at least {at_least}, not {value}")
    if at_most is not None and not value <= at_most:
        raise ValueError(f"{name} must be at most {at_most}, not {value}")
