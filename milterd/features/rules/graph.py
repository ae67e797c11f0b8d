"""Resolve the references between rules: put each after those it builds on, and give it its identity."""

import graphlib
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from milterd.config.schema import did_you_mean
from milterd.errors import ConfigError
from milterd.features.rules.language import REFERENCE_KEYS, Definition, rule_key
from milterd.message.text import fold


@dataclass(frozen=True)
class Rule:
    name: str
    description: str
    fingerprint: int  # 63 bits that change when its meaning does, so that old counts are not inherited
    needs: frozenset[str]  # it never fires on mail that these checks did not run on
    definition: Definition = field(compare=False, repr=False)

    @property
    def action(self) -> str | None:
        return self.definition.action


def resolve(definitions: Mapping[str, Definition]) -> dict[str, Rule]:
    """Every rule by `rule_key`, each after those that it refers to."""
    references = {key: _references(rule, definitions) for key, rule in definitions.items()}
    try:
        order = list(graphlib.TopologicalSorter(references).static_order())
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        raise ConfigError(
            f"{definitions[circle[0]].where}: it depends on itself: {' -> '.join(circle)}"
        ) from None
    rules: dict[str, Rule] = {}
    for key in order:
        rule = definitions[key]
        needs = frozenset(rule.checks_asked()).union(*(rules[other].needs for other in references[key]))
        rules[key] = Rule(rule.name, rule.description, _fingerprint(rule, rules), needs, rule)
    return rules


def _references(rule: Definition, definitions: Mapping[str, Definition]) -> list[str]:
    keys = [rule_key(name) for name in (*rule.all, *rule.any, *rule.none)]
    for key in keys:
        if key not in definitions:
            raise ConfigError(f'{rule.where}: there is no rule "{key}"{did_you_mean(key, definitions)}')
    return keys


def _fingerprint(rule: Definition, earlier: Mapping[str, Rule]) -> int:
    """Part of the stored format. The order of keys and of items makes no difference to it."""
    meaning: dict[str, object] = {"name": rule_key(rule.name)}
    for key, value in rule.conditions().items():
        if key in REFERENCE_KEYS:
            meaning[key] = sorted({earlier[rule_key(name)].fingerprint for name in value})
        elif key == "phrases":
            meaning[key] = sorted(set(map(fold, value)))
        elif key in ("header", "check"):
            meaning[key] = sorted((name.lower(), sorted(set(patterns))) for name, patterns in value.items())
        else:
            meaning[key] = sorted(set(value)) if isinstance(value, tuple) else value
    digest = hashlib.blake2b(json.dumps(meaning, sort_keys=True).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
