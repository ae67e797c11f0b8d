"""The longest that a replay or an expiry keeps another writer waiting. Target: 2 s.

python -m benchmarks.writers CORPUS [--lessons 100000] [--store FILE]

200 users teach messages from CORPUS, each with a tenth of its features made new. A second process writes
20 times a second meanwhile. The expiry drops half of the lessons. FILE is built only if it is missing.
"""

import multiprocessing
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import click
import numpy as np

from milterd.classifier import Label
from milterd.classifier.lesson import Origin
from milterd.config import Config
from milterd.config.scoring import StoreSettings
from milterd.filter import Filter, Reading
from milterd.message.sources import read_index
from milterd.store import Store

USERS = 200


def build(path: Path, corpus: Path, lessons: int) -> None:
    chance, novelty = random.Random(0), np.random.default_rng(0)
    with Filter.open(Config(store=StoreSettings(path=path))) as spam_filter:
        mail = [(Label(spam), spam_filter.read(file.read_bytes())) for spam, file in read_index(corpus)]
        for _ in range(lessons // 1000):
            with spam_filter.transaction():
                for label, reading in chance.choices(mail, k=1000):
                    user, novel = f"user{chance.randrange(USERS)}@example.org", _novel(reading, novelty)
                    wrong = spam_filter.score(novel, user).flagged != label
                    spam_filter.learn(novel, label, user, Origin.CORRECTION if wrong else Origin.SETTLED)


def _novel(reading: Reading, chance: np.random.Generator) -> Reading:
    features, keys = reading.features, reading.features.keys.copy()
    keys[chance.random(len(keys)) < 0.1] ^= chance.integers(1 << 29, dtype=np.uint32)
    keys, order = np.unique(keys, return_index=True)
    features = features._replace(keys=keys, repeats=features.repeats[order], core=features.core[order])
    return replace(reading, message=replace(reading.message, identity=chance.bytes(16)), features=features)


def _keep_writing(settings: StoreSettings, longest: "Synchronized[float]") -> None:
    store = Store.open(settings)
    while True:
        began = time.monotonic()
        store.tallies.add({("2000-01-01", "", "passed"): 1})
        longest.value = max(longest.value, time.monotonic() - began)
        time.sleep(0.05)


def measure(name: str, settings: StoreSettings, work: Callable[[Filter], int]) -> None:
    longest = multiprocessing.Value("d")
    writer = multiprocessing.Process(target=_keep_writing, args=(settings, longest), daemon=True)
    writer.start()
    with Filter.open(Config(store=settings)) as spam_filter:
        before, began = spam_filter.store.database.size(), time.process_time()
        lessons = work(spam_filter)
        seconds, after = time.process_time() - began, spam_filter.store.database.size()
    time.sleep(0.5)  # for a write that waits still
    writer.terminate()
    print(
        f"{name} of {lessons:,} lessons: {seconds:.0f} s of CPU; {before / 1e6:.0f} MB before and "
        f"{after / 1e6:.0f} MB after; a writer waited {longest.value:.2f} s at most",
        flush=True,
    )


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(path_type=Path))
@click.option("--lessons", type=click.IntRange(1000), default=100_000, show_default=True)
@click.option("--store", "kept", type=click.Path(path_type=Path), metavar="FILE")
def main(corpus: Path, lessons: int, kept: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "counts.db")
        if not (kept and kept.exists()):
            build(kept or path, corpus, lessons)
        if kept:
            shutil.copy(kept, path)
        measure("replay", StoreSettings(path=path), Filter.replay)
        measure(
            "expiry", StoreSettings(path=path, max_lessons=lessons // 2, max_megabytes=10**6), Filter.expire
        )


if __name__ == "__main__":
    main()
