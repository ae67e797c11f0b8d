"""What rules cost: loading the bundled set, matching it, and 1,000 rules beside 10.

    python -m benchmarks.rules [CORPUS]

Times are CPU. Each message is timed once, after other messages have warmed RE2's automata, as in a daemon.
"""

import json
import random
import re
import tempfile
import time
from pathlib import Path

import click

from benchmarks.generate import KINDS, generate
from milterd.checks import Result, Results
from milterd.config.rules import RuleSettings
from milterd.features.rules import RuleSet, load_rules
from milterd.message.read import Message, read_message
from milterd.message.sources import read_index

_UNSIGNED = Results(dkim=Result("none"))


def invented_rules(count: int, words: list[str]) -> RuleSet:
    """Rules of every kind, made of the mail's own words, so that near misses are common."""
    chance = random.Random(count)
    tables = []
    for number in range(count):
        a, b, c, d = chance.choices(words, k=4)
        conditions = (
            *[("phrases", [f"{a} {b}", f"{c} {d} {a}"])] * 4,
            ("text", rf"\b{a} (\d+|{b}|{c}) {d}"),
            ("subject", rf"^{a}\W+{b}"),
            ("header.from", rf"{a}\d+@{b}"),
            ("link_domain", f"{a}.example"),
            ("link_path", rf"/{a}/{b}\.php$"),
            ("any", [f"r{number - 1}", f"r{number - 9}"]),
        )
        key, value = conditions[number % len(conditions)]
        tables.append(f'[[rule]]\nname = "r{number}"\n{key} = {json.dumps(value)}\n')
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "invented.toml").write_text("".join(tables))
        return load_rules(RuleSettings(Path(folder), bundled=False))


def microseconds_each(rules: RuleSet, messages: list[Message]) -> float:
    start = time.process_time()
    for message in messages:
        rules.match(message, _UNSIGNED)
    return (time.process_time() - start) / len(messages) * 1e6


def report(kind: str, messages: list[Message]) -> None:
    half = len(messages) // 2
    words = sorted(set(re.findall(r"\b[a-z]{3,12}\b", " ".join(m.text for m in messages[:200]))))
    text, links = (sum(len(getattr(m, part)) for m in messages) / len(messages) for part in ("text", "links"))
    print(f"{kind}: {len(messages):,} messages, with {text:,.0f} characters and {links:.0f} links on average")
    sets = {"bundled": load_rules(RuleSettings())} | {f"{n:,}": invented_rules(n, words) for n in (10, 1000)}
    for name, rules in sets.items():
        warming, warm = microseconds_each(rules, messages[:half]), microseconds_each(rules, messages[half:])
        print(f"  {name:>7} rules: {warm:6.1f} µs a message ({warming:.1f} while warming)")


@click.command(help=__doc__)
@click.argument("corpus", required=False, type=click.Path(exists=True, path_type=Path))
def main(corpus: Path | None) -> None:
    start = time.process_time()
    count = len(load_rules(RuleSettings()).rules)
    print(f"loading {count} bundled rules: {(time.process_time() - start) * 1e3:.1f} ms")
    if corpus:
        report(corpus.name, [read_message(path.read_bytes()) for _, path in read_index(corpus)])
        return
    for kind, size in zip(KINDS, (4000, 600), strict=True):
        report(kind, [read_message(raw) for _, raw in generate(kind, size)])


if __name__ == "__main__":
    main()
