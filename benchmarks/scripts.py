"""CPU for scoring the same number of bytes in several scripts, against English.

python -m benchmarks.scripts
"""

import random
import time
from itertools import accumulate

from milterd.config import Config
from milterd.filter import Filter, Label


def letters(first: int, last: int) -> str:
    return "".join(map(chr, range(first, last + 1)))


LATIN = letters(0x61, 0x7A)
# The letters, the longest word, what stands between words, and what ends a sentence.
SCRIPTS = {
    "English": (LATIN, 9, " ", ". "),
    "French": (LATIN * 5 + "éééèàçêô’œ", 9, " ", "\xa0! "),
    "Russian": (letters(0x430, 0x44F), 11, " ", " — "),
    "Arabic": (letters(0x627, 0x63A) * 3 + letters(0x641, 0x64A) * 6 + letters(0x64E, 0x652), 8, " ", "، "),
    "Chinese": (letters(0x4E00, 0x59FF), 3, "", "，"),
    "Thai": (
        letters(0xE01, 0xE2E) + letters(0xE30, 0xE39) + letters(0xE40, 0xE44) + "\u0e48\u0e49",
        7,
        "",
        " ",
    ),
}
MESSAGES = 100
RUNS = 5


def mail(script: str, size: int) -> list[bytes]:
    alphabet, longest, space, stop = SCRIPTS[script]
    chance = random.Random(0)
    words = ["".join(chance.choices(alphabet, k=chance.randint(1, longest))) for _ in range(20_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def sentence() -> str:
        return space.join(chance.choices(words, cum_weights=weights, k=10)).capitalize() + stop

    def letter() -> bytes:
        body = "\n".join(sentence() for _ in range(size // 30)).encode()[:size].decode(errors="ignore")
        head = f"From: a@example.net\nSubject: {sentence()}\nContent-Type: text/plain; charset=utf-8"
        return f"{head}\n\n{body}\n".encode()

    return [letter() for _ in range(MESSAGES)]


def cost(spam_filter: Filter, messages: list[bytes]) -> float:
    start = time.process_time()
    for raw in messages:
        spam_filter.score(raw)
    return 1000 * (time.process_time() - start) / len(messages)


def main() -> None:
    for size in (3_000, 30_000):
        sets = {script: mail(script, size) for script in SCRIPTS}
        with Filter.scratch(Config()) as spam_filter:
            spam_filter.train((Label(n % 2), raw) for one in sets.values() for n, raw in enumerate(one[:30]))
            runs = [{script: cost(spam_filter, sets[script]) for script in sets} for _ in range(RUNS)]
        best = {script: min(run[script] for run in runs) for script in sets}
        for script, spent in best.items():
            print(f"{size:>6,} bytes {script:8} {spent:5.2f} ms, {spent / best['English']:.1f} times English")


if __name__ == "__main__":
    main()
