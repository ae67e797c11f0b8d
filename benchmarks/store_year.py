"""The size of a store over simulated time, with its history, default limits and daily expiry.

python -m benchmarks.store_year CORPUS [--days 365]

100 users get 2,000 messages a day, drawn from CORPUS with a tenth of their words made new. Every user is
attentive, so every message becomes a lesson, which is the most that a store can be taught.
"""

import random
import re
import tempfile
import time
from pathlib import Path
from unittest import mock

import click

from milterd.config import Config
from milterd.config.durations import DAY
from milterd.config.scoring import StoreSettings
from milterd.filter import Filter, Label, Origin
from milterd.filter.recorder import Recorder
from milterd.message.sources import read_index

USERS, MESSAGES_A_DAY = 100, 2_000
_WORD = re.compile(rb"(?<= )[a-z]{5}(?= )")  # about a tenth of English words


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(path_type=Path))
@click.option("--days", default=365, show_default=True)
def main(corpus: Path, days: int) -> None:
    mail = [(Label(is_spam), path.read_bytes()) for is_spam, path in read_index(corpus)]
    chance, start = random.Random(0), time.time()
    with (
        tempfile.TemporaryDirectory() as folder,
        Filter.open(Config(store=StoreSettings(path=Path(folder, "counts.db")))) as spam_filter,
    ):
        spam_filter.train(mail[:500])
        recorder = Recorder(spam_filter.config.history)
        for day in range(1, days + 1):
            now = start + day * DAY
            with mock.patch.multiple(time, time=lambda at=now: at, time_ns=lambda at=now: int(at * 1e9)):
                with spam_filter.transaction():
                    for label, raw in chance.choices(mail, k=MESSAGES_A_DAY):
                        _deliver_and_learn(spam_filter, recorder, label, raw, chance)
                recorder.save(spam_filter.store)
                spam_filter.store.history.expire(spam_filter.config.history)
                before, began = spam_filter.store.database.size() / 1e6, time.process_time()
                expired = spam_filter.expire()
            if expired or day % 30 == 0 or day == days:
                size, seconds = spam_filter.store.database.size() / 1e6, time.process_time() - began
                print(
                    f"day {day}: {before:,.0f} MB; {size:,.0f} MB after {expired:,} lessons expired "
                    f"in {seconds:.0f} s",
                    flush=True,
                )


def _deliver_and_learn(
    spam_filter: Filter, recorder: Recorder, label: Label, raw: bytes, chance: random.Random
) -> None:
    user = f"user{chance.randrange(USERS)}@example.org"
    novel = _WORD.sub(lambda _: b"%x" % chance.getrandbits(24), raw)
    reading = spam_filter.read(b"Reply-To: %d@example.net\n" % chance.getrandbits(48) + novel)
    verdict = spam_filter.score(reading, user)
    note = recorder.make_note(spam_filter, reading, verdict, spam_filter.headers(reading, verdict))
    recorder.add(note, [user], "flagged" if verdict.flagged else "passed", f"{chance.getrandbits(48):X}")
    spam_filter.learn(reading, label, user, Origin.CORRECTION if verdict.flagged != label else Origin.SETTLED)


if __name__ == "__main__":
    main()
