"""What the learner costs, against a private Dovecot, and what corrections do to real mail.

python -m benchmarks.learner [unchanged] [large] [crowd] [sent] [logins] [delay] [--corpus DIR]
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.generate import generate
from milterd.classifier import Label
from milterd.config.serving import LogSettings
from milterd.logs import configure_logging
from milterd.message.sources import read_index
from tests.rigs.dovecot import Dovecot
from tests.rigs.learning import Site
from tests.rigs.ports import wait_for


@contextmanager
def new_site(users: int = 1, imap: str = "") -> Iterator[Site]:
    with (
        Dovecot() as dovecot,
        tempfile.TemporaryDirectory() as folder,
        closing(Site(dovecot, Path(folder), users, imap)) as site,
    ):
        yield site


def timed_pass(site: Site) -> tuple[float, float, int]:
    """Seconds in all, seconds of the learner's CPU, and lessons."""
    wall, cpu = time.perf_counter(), time.process_time()
    lessons = site.sync()
    return time.perf_counter() - wall, time.process_time() - cpu, lessons


def show(what: str, passes: list[tuple[float, float, int]]) -> None:
    wall, cpu, lessons = map(statistics.median, zip(*passes, strict=True))
    print(f"{what:<58}{wall:8.3f} s {cpu:8.3f} s of CPU {lessons:5.0f} lessons", flush=True)


def unchanged() -> None:
    with new_site(1000) as site:
        for user in site.users:
            site.dovecot.deliver(user, site.scored(), site.scored(flagged=True))
        site.sync()
        show("1,000 unchanged mailboxes", [timed_pass(site) for _ in range(3)])


def large() -> None:
    for folder, size in (("INBOX", 100), ("INBOX", 100_000), ("Junk", 100_000)):
        with new_site() as site:
            fill(site, folder, size)
            what = f"{size:,} in {folder}"
            show(f"{what}: first sight", [timed_pass(site)])
            show(f"{what}: unchanged", [timed_pass(site) for _ in range(5)])
            passes = []
            for _ in range(5):
                site.deliver()
                with site.client() as client:
                    client.move(client.search("*"), "Junk")
                passes.append(timed_pass(site))
            show(f"{what}: one move to Junk", passes)


def fill(site: Site, folder: str, size: int) -> None:
    mail = [site.writer.write() for _ in range(100)]
    numbered = b"Received: by mail.example.org id %d\r\nTo: %d@example.net\r\n%b%d\r\n"
    write_maildir(site, site.user, folder, (numbered % (n, n % 5_000, mail[n % 100], n) for n in range(size)))


def write_maildir(site: Site, user: str, folder: str, mail: Iterable[bytes], days_old: float = 0) -> None:
    with site.client(folder, user):  # so that Dovecot makes its Maildir
        maildir = site.dovecot.home(user) / "Maildir" / ("" if folder == "INBOX" else f".{folder}")
    owner, then = maildir.stat(), time.time() - days_old * 86_400
    for raw in mail:
        file = maildir / "cur" / f"{time.time_ns()}.bench,S={len(raw)}:2,S"
        file.write_bytes(raw)
        os.chown(file, owner.st_uid, owner.st_gid)
        os.utime(file, (then, then))
    with site.client(folder, user):  # and its index
        pass


def crowd(users: int = 200) -> None:
    """Each mailbox fills the sample with 200 of each class, and then gets 40 messages a day."""
    mail = list(generate("small", 4_000))
    ham, spam = ([raw for is_spam, raw in mail if is_spam == label] for label in (False, True))
    chance = random.Random(1)
    with new_site(users) as site:
        for user in site.users:
            write_maildir(site, user, "INBOX", chance.sample(ham, 200), days_old=10)
            write_maildir(site, user, "Junk", chance.sample(spam, 200), days_old=10)
        show(f"{users} mailboxes of 400: first sight", [timed_pass(site)])
        for user in site.users:
            today = (site.scored(b"Date: today\r\n" + raw + b"\r\nAgain.") for raw in chance.sample(ham, 40))
            write_maildir(site, user, "INBOX", today, days_old=2)
        show(f"{users} mailboxes: a day's observations", [timed_pass(site)])


def sent() -> None:
    with new_site() as site:
        fill(site, "Sent", 100_000)
        show("100,000 in Sent: first sight", [timed_pass(site)])
        show("100,000 in Sent: unchanged", [timed_pass(site)])


def logins(users: int = 200, looks: int = 60, interval: int = 2) -> None:
    with new_site(users, f"interval = {interval}") as site, site.polling():
        cpu = time.process_time()
        time.sleep(looks * interval)
        count, cpu = site.dovecot.log().count("method=PLAIN"), time.process_time() - cpu
        print(f"{users} mailboxes, {looks} intervals: {count:,} logins, {cpu:.1f} s of CPU", flush=True)


def delay() -> None:
    """The worst case: the move comes just after a look."""
    with new_site() as site, site.polling():
        wait_for(lambda: site.status().last_read)
        raw, moved = site.deliver(), time.perf_counter()
        site.move("INBOX", "Junk")
        wait_for(lambda: site.lesson(raw), timeout=120)
        print(f"a move just after a look counts after {time.perf_counter() - moved:.1f} s", flush=True)


def corrections(corpus: Path, trials: int = 5) -> None:
    """Train the site on the first third; then each trial's user moves 20 messages to Junk."""
    index = read_index(corpus)
    cut = len(index) // 3
    with new_site(trials + 1) as site:
        site.filter.train((Label(is_spam), path.read_bytes()) for is_spam, path in index[:cut])
        site.sync()
        *movers, bystander = site.users
        ham, spam = (
            [path.read_bytes() for is_spam, path in index[cut:] if is_spam == label] for label in (0, 1)
        )
        random.Random(1).shuffle(ham)
        # The hardest spam, since that is what users have to move.
        spam.sort(key=lambda raw: site.probability(raw, bystander))
        readings = [site.filter.read(raw) for raw in ham]

        def flagged_ham(user: str) -> float:
            site.filter.refresh()
            site.filter.load(user)
            return 100 * statistics.mean(site.filter.score(reading, user).flagged for reading in readings)

        for trial, user in enumerate(movers):
            before, moved = flagged_ham(user), spam[trial : 20 * trials : trials]
            site.user = user
            site.append("Junk", *moved)
            site.sync()
            caught = sum(site.probability(sent_again(raw), user) >= 0.9 for raw in moved)
            after = flagged_ham(user)
            print(f"20 moves: {caught} near copies caught; ham flagged {before:.2f}% -> {after:.2f}%")
        ham.sort(key=lambda raw: -site.probability(raw, bystander))
        site.user, rescued = bystander, ham[:20]
        site.append("Junk", *(site.scored(raw, flagged=True) for raw in rescued))
        site.move("Junk", "INBOX")
        site.sync()
        passed = sum(site.probability(sent_again(raw), bystander) < 0.5 for raw in rescued)
        print(f"20 rescues, of the ham that scored worst: {passed} near copies under 0.5")


def sent_again(raw: bytes) -> bytes:
    return raw + b"\nSent once more, reference 48151.\n"


def main() -> None:
    parts = {part.__name__: part for part in (unchanged, large, crowd, sent, logins, delay)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--corpus", type=Path, help="measure corrections on this corpus, in TREC layout")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    configure_logging(LogSettings(level="warning"))
    if arguments.corpus:
        corrections(arguments.corpus)
    for name in arguments.parts or (() if arguments.corpus else parts):
        parts[name]()


if __name__ == "__main__":
    main()
