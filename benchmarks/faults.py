"""Send mail through the daemon while things break, and show that none is lost and none is refused for good.

The daemon is killed, the next hop is stopped, the store is locked and corrupted, and its disk is filled. The
front door leads to a real Postfix and the LMTP door to a real Dovecot. Like a real sender, a client tries
again after a 4xx or a lost connection. It needs root, as the tests do:

    python -m benchmarks.faults --messages 2000 --seed 1
"""

import random
import re
import resource
import smtplib
import sqlite3
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import click
import psutil

from milterd.config.serving import Listener
from tests.rigs.daemon import Daemon, door_toml
from tests.rigs.doors import ALICE, BOB, body_of, letter, listener_for, send, values_of
from tests.rigs.dovecot import Dovecot
from tests.rigs.ports import is_listening, wait_for
from tests.rigs.postfix import STRANGER, USERS, Postfix

_CLIENTS = 4
_MOST_TRIES = 2000
# A delivery that a stop interrupts would otherwise wait five minutes.
_QUICK_RETRIES = ("queue_run_delay = 1s", "minimal_backoff_time = 1s", "maximal_backoff_time = 2s")


@dataclass
class Report:
    faults: Counter[str] = field(default_factory=Counter)
    #: Copies that were answered 250.
    accepted: int = 0
    retries: int = 0
    refused_for_good: int = 0
    lost: int = 0
    altered: int = 0
    #: SMTP allows these: the daemon died between the next hop's 250 and its own.
    duplicates: int = 0
    unscored: int = 0

    @property
    def is_sound(self) -> bool:
        return not (self.refused_for_good or self.lost or self.altered)


class Site:
    """The servers, and the faults: each holds while its `with` block runs."""

    def __init__(self, daemon: Daemon, postfix: Postfix, dovecot: Dovecot, ports: list[int]) -> None:
        self.daemon, self.postfix, self.dovecot, self._ports = daemon, postfix, dovecot, ports
        self._store = daemon.folder / "counts.db"

    @contextmanager
    def killed_daemon(self) -> Iterator[None]:
        self._restart()
        yield

    @contextmanager
    def killed_children(self) -> Iterator[None]:
        for child in self.daemon.children():
            with suppress(psutil.NoSuchProcess):
                child.kill()
        yield

    @contextmanager
    def stopped_next_hops(self) -> Iterator[None]:
        self.postfix.stop()
        self.dovecot.stop()
        self.postfix.start()
        self.dovecot.start()
        yield

    @contextmanager
    def locked_store(self) -> Iterator[None]:
        with closing(sqlite3.connect(self._store, timeout=60)) as other:
            other.execute("BEGIN EXCLUSIVE")
            yield

    @contextmanager
    def corrupt_store(self) -> Iterator[None]:
        """First under the running daemon, and then under one that starts."""
        for file in self._store.parent.glob("counts.db*"):
            with suppress(FileNotFoundError), file.open("r+b") as damaged:
                damaged.write(b"\xff" * min(file.stat().st_size, 50_000))
        time.sleep(0.5)
        self._restart()
        yield
        self.daemon.kill()
        for file in self._store.parent.glob("counts.db*"):
            file.unlink()
        self._restart()

    @contextmanager
    def full_disk(self) -> Iterator[None]:
        """No file of the daemon's can be written: not the store, the log or a large message's spool."""
        self._limit_files(0)
        yield
        self._limit_files(resource.RLIM_INFINITY)

    def _limit_files(self, size: int) -> None:
        for child in self.daemon.children():
            with suppress(psutil.NoSuchProcess):
                child.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def _restart(self) -> None:
        self.daemon.kill()
        wait_for(lambda: not any(map(is_listening, self._ports)), "the ports to be free")
        self.daemon.start()

    def delivered(self) -> Iterator[tuple[str, bytes]]:
        wait_for(lambda: not self.postfix.queued(), "Postfix's queue to empty", 120)
        for user in (ALICE, BOB):
            yield from ((user, raw) for raw in self.postfix.mail(user))
            yield from ((user, file.read_bytes()) for file in self.dovecot.home(user).glob("**/new/*"))


FAULTS: tuple[Callable[[Site], object], ...] = (
    Site.killed_daemon,
    Site.killed_children,
    Site.stopped_next_hops,
    Site.locked_store,
    Site.corrupt_store,
    Site.full_disk,
)


def run(messages: int, seed: int, rounds: int, seconds_each: float) -> Report:
    """Each round has every fault once, in a seeded order, with an equal share of the mail."""
    rng, report = random.Random(seed), Report()
    faults = [fault for _ in range(rounds) for fault in rng.sample(FAULTS, len(FAULTS))]
    mail = [_message(rng, number) for number in range(messages)]
    front = listener_for("front")
    with (
        tempfile.TemporaryDirectory(prefix="milterd-faults-") as folder,
        Postfix(front, main_cf=_QUICK_RETRIES) as postfix,
        Dovecot(USERS) as dovecot,
        ThreadPoolExecutor(_CLIENTS) as clients,
    ):
        lmtp = listener_for("lmtp", dovecot.lmtp_port)
        toml = "".join(door_toml(each.door, each.address.port, each.forward.port) for each in (front, lmtp))
        with Daemon(Path(folder), "workers = 2\n" + toml) as daemon:
            site = Site(daemon, postfix, dovecot, [front.address.port, lmtp.address.port])
            sender = _Sender(report)
            for turn, fault in enumerate(faults):
                share = mail[turn :: len(faults)]
                # Paced, so that mail is under way before the fault, while it begins, and while it lasts.
                pause = seconds_each * _CLIENTS / len(share)
                sending = [
                    clients.submit(sender.send, rng.choice((front, lmtp)), raw, pause) for raw in share
                ]
                time.sleep(seconds_each * rng.uniform(0.1, 0.3))
                with fault(site):
                    time.sleep(seconds_each)
                report.faults[fault.__name__.replace("_", " ")] += 1
                for each in sending:
                    each.result()
            _compare(report, sender.accepted, site.delivered(), mail)
    return report


class _Sender:
    def __init__(self, report: Report) -> None:
        self.accepted: set[tuple[str, int]] = set()
        self._report = report
        self._lock = threading.Lock()

    def send(self, listener: Listener, raw: bytes, pause: float) -> None:
        waiting = [ALICE, BOB]
        for _ in range(_MOST_TRIES):
            time.sleep(pause)
            try:
                codes = send(listener, raw, waiting, STRANGER)
            except smtplib.SMTPResponseException as refusal:
                codes = [refusal.smtp_code]
            except OSError:
                codes = [421]
            answers = dict(zip(waiting, codes * len(waiting), strict=False))  # one reply may stand for all
            waiting = [user for user, code in answers.items() if code != 250 and code < 500]
            with self._lock:
                self.accepted |= {(user, _number(raw)) for user, code in answers.items() if code == 250}
                self._report.refused_for_good += sum(code >= 500 for code in answers.values())
                self._report.retries += bool(waiting)
            if not waiting:
                return
            pause = 0.05
        raise TimeoutError(f"message {_number(raw)} was deferred {_MOST_TRIES} times")


def _message(rng: random.Random, number: int) -> bytes:
    lines = 6000 if rng.random() < 0.05 else rng.randrange(1, 100)  # some are large enough to be spooled
    body = b"".join(b".%s\r\n" % rng.randbytes(30).hex().encode() for _ in range(lines))
    return letter(body, subject=f"Number {number}")


def _number(raw: bytes) -> int:
    return int(re.search(rb"Subject: Number (\d+)", raw)[1])


def _compare(
    report: Report, accepted: set[tuple[str, int]], delivered: Iterator[tuple[str, bytes]], mail: list[bytes]
) -> None:
    copies: Counter[tuple[str, int]] = Counter()
    for user, raw in delivered:
        copies[user, _number(raw)] += 1
        report.altered += body_of(raw) != body_of(mail[_number(raw)])
        report.unscored += not values_of("X-Spam-Probability", raw)
    report.accepted = len(accepted)
    report.lost = len(accepted - copies.keys())
    report.duplicates = copies.total() - len(copies)


@click.command(help=__doc__)
@click.option("--messages", default=2000, show_default=True, type=click.IntRange(100))
@click.option("--seed", default=1, show_default=True)
def main(messages: int, seed: int) -> None:
    # Long enough for a worker to meet each fault when it saves its tallies.
    report = run(messages, seed, rounds=2, seconds_each=3.5)
    for name, value in vars(report).items():
        print(f"{name.replace('_', ' ')}: {dict(value) if name == 'faults' else value}")
    if not report.is_sound:
        raise click.ClickException("mail was lost, altered or refused for good")


if __name__ == "__main__":
    main()
