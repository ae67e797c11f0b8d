"""Find and read the rule files. The site's add to the bundled rules, replace them or disable them."""

import dataclasses
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from milterd.config.rules import RuleSettings
from milterd.config.schema import build, did_you_mean, read_text, read_toml
from milterd.errors import ConfigError
from milterd.features.rules.language import EXAMPLE_KEYS, Definition, rule_key

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the rules inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "bundled_rules" if (_PACKAGE / "bundled_rules").is_dir() else _PACKAGE.parent / "rules"

_KEYS_OF_OTHER_FILTERS = {
    **dict.fromkeys(("score", "weight"), "a rule has no score, because its worth is learned"),
    **dict.fromkeys(("regex", "pattern", "body"), 'a pattern goes in "text", "subject" or "header.NAME"'),
}


def read_definitions(settings: RuleSettings) -> dict[str, Definition]:
    """Every rule, by `rule_key`."""
    definitions: dict[str, Definition] = {}
    for folder in _folders(settings):
        definitions = overlay(definitions, (rule for path in files_in(folder) for rule in read_file(path)))
    return definitions


def rule_files_state(settings: RuleSettings) -> object:
    """A value that changes whenever a rule file does."""
    try:
        files = [(path, path.stat()) for folder in _folders(settings) for path in files_in(folder)]
    except (OSError, ConfigError) as error:
        return str(error)
    return [(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in files]


def overlay(below: dict[str, Definition], rules: Iterable[Definition]) -> dict[str, Definition]:
    above: dict[str, Definition] = {}
    for rule in rules:
        key = rule_key(rule.name)
        if key in above:
            raise ConfigError(f"{rule.where}: the name is taken by {above[key].where}")
        if rule.conditions():
            above[key] = rule
        elif rule.enabled:
            raise ConfigError(f'{rule.where}: it has no condition; give it one, such as phrases = ["..."]')
        elif key in below:
            above[key] = dataclasses.replace(below[key], enabled=False, where=rule.where)
        else:
            raise ConfigError(f"{rule.where}: there is no such rule to disable{did_you_mean(key, below)}")
    return below | above


def read_file(path: Path) -> Iterator[Definition]:
    tables = []
    for key, value in read_toml(path).items():
        if key.lower() != "rule" or not isinstance(value, list):
            raise ConfigError(f'{path}: unexpected "{key}"; each rule starts with the line [[rule]]')
        tables += value
    lines = enumerate(read_text(path).split("\n"), 1)
    starts = [number for number, line in lines if "[[" in line and re.match(r"(?i)\s*\[\[\s*rule\s*]]", line)]
    for index, table in enumerate(tables):
        place = f"{path}:{starts[index]}" if len(starts) == len(tables) else str(path)
        if not isinstance(table, dict):
            raise ConfigError(f"{place}: each rule starts with the line [[rule]]")
        yield _definition(table, place, path.parent)


def _definition(table: dict[str, Any], place: str, folder: Path) -> Definition:
    name = next((str(value).strip() for key, value in table.items() if key.lower() == "name"), "")
    where = f'{place}: rule "{name}"' if name else place
    for key, value in table.items():
        if advice := _KEYS_OF_OTHER_FILTERS.get(key.lower()):
            raise ConfigError(f'{where}: unknown key "{key}"; {advice}')
        if value in ([], {}) and key.lower() not in EXAMPLE_KEYS:
            # To drop the key in silence would widen the rule.
            raise ConfigError(f"{where}: {key} is empty")
        if key.lower() in EXAMPLE_KEYS:
            examples = value if isinstance(value, list) else [value]
            table[key] = [{"text": item} if isinstance(item, str) else item for item in examples]
    return dataclasses.replace(build(Definition, table, where, folder), name=name, where=where)


def _folders(settings: RuleSettings) -> list[Path]:
    return [folder for folder in (BUNDLED if settings.bundled else None, settings.directory) if folder]


def files_in(folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise ConfigError(f"{folder}: cannot read the rules directory: {error.strerror}") from None
    # Editors leave hidden lock files beside the file being edited.
    return [path for path in paths if path.suffix.lower() == ".toml" and not path.name.startswith(".")]
