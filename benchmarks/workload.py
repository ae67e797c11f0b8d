"""The mail and the stores that the rows share. Each is made once, when a row first asks for it."""

import itertools
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

from benchmarks import clients, servers
from benchmarks.clients import BenchmarkError
from benchmarks.generate import generate, write_corpus
from milterd.classifier import Label
from milterd.config import load_config
from milterd.config.endpoint import Endpoint
from milterd.filter import Filter
from milterd.message.sources import read_index
from tests.rigs.doors import listener_for
from tests.rigs.ports import wait_for
from tests.rigs.postfix import Postfix

CLIENTS = 4
WARM_UP = 50
LESSONS_PER_USER = 40


def user(number: int) -> str:
    return f"user{number}@example.org"


@dataclass(frozen=True)
class Cost:
    cpu_ms: float
    p99_ms: float
    per_second: float
    memory: servers.Memory


def load(
    server: servers.Server,
    mail: Iterable[bytes],
    recipients: Iterable[Sequence[str]] = ([user(0)],),
    sources: Iterable[str] = (clients.SOURCE,),
) -> Cost:
    """Send each message once, to the next of `recipients`. The first `WARM_UP` are not counted."""
    queue = clients.deliveries(server.door, server.port, zip(mail, itertools.cycle(recipients)), sources)
    clients.send(queue[:WARM_UP], CLIENTS)
    before = server.cpu_seconds()
    timings = clients.send(queue[WARM_UP:], CLIENTS)
    cpu, count = server.cpu_seconds() - before, len(timings)
    latencies = sorted(timing.end - timing.start for timing in timings)
    elapsed = timings[-1].end - min(timing.start for timing in timings)
    return Cost(1000 * cpu / count, 1000 * latencies[count * 99 // 100], count / elapsed, server.memory())


def command(folder: Path, *arguments: object) -> tuple[float, float]:
    """Run milterd on the store in `folder`; return its elapsed and CPU seconds, start-up included."""
    words = [*servers.MILTERD, "--config", servers.write_config(folder), *arguments]
    start, cpu = time.monotonic(), sum(getrusage(RUSAGE_CHILDREN)[:2])
    result = subprocess.run([str(word) for word in words], capture_output=True, text=True)
    if result.returncode:
        raise BenchmarkError(f"milterd {arguments[0]} failed: {result.stderr}")
    return time.monotonic() - start, sum(getrusage(RUSAGE_CHILDREN)[:2]) - cpu


def open_filter(folder: Path) -> Filter:
    return Filter.open(load_config(servers.write_config(folder)))


def new_folder(parent: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=parent))


@dataclass
class Workload:
    """A corpus whose first half is trained on and whose second half is timed."""

    name: str
    corpus: Path
    limit: int
    scratch: Path
    _costs: dict[tuple[str, int, int], Cost] = field(default_factory=dict)

    @cached_property
    def _entries(self) -> list[tuple[bool, Path]]:
        entries = read_index(self.corpus)[: self.limit]
        if len(entries) < 4 * WARM_UP:
            raise BenchmarkError(
                f"{self.corpus}: {len(entries)} messages are too few; {4 * WARM_UP} are needed"
            )
        return entries

    def lessons(self) -> Iterator[tuple[bool, bytes]]:
        return ((is_spam, path.read_bytes()) for is_spam, path in self._entries[: len(self._entries) // 2])

    def unseen(self) -> Iterator[bytes]:
        return (path.read_bytes() for _, path in self._entries[len(self._entries) // 2 :])

    def new_store(self, users: int = 0) -> Path:
        """A trained store, in which `users` mailboxes have models of their own as well."""
        folder = new_folder(self.scratch)
        with open_filter(folder) as filter:
            filter.train((Label(is_spam), raw) for is_spam, raw in self.lessons())
        _teach_users(folder, users)
        return folder

    @cached_property
    def store(self) -> Path:
        return self.new_store()

    def cost(self, door: str, workers: int = 1, senders: int = 1) -> Cost:
        """Measured on a new daemon, so that nothing cached from another pass over this mail helps."""
        if (door, workers, senders) not in self._costs:
            with servers.milterd(self.store, door, workers=workers) as server:
                self._costs[door, workers, senders] = load(
                    server, self.unseen(), sources=clients.strangers(senders)
                )
        return self._costs[door, workers, senders]

    def cpu_ms_behind_postfix(self, door: str) -> float:
        """Postfix, with the manual's lines, cuts the packets, and keeps connections as it sees fit."""
        with servers.milterd(self.store, door) as server:
            listener = listener_for(door, server.next_hop, address=Endpoint("127.0.0.1", server.port))
            settings = ["virtual_transport = discard"] if door == "milter" else []
            with Postfix(listener, main_cf=settings, users=[user(0)]) as postfix:
                queue = clients.deliveries("smtp", postfix.port, ((raw, [user(0)]) for raw in self.unseen()))
                used = []
                for part in (queue[:WARM_UP], queue[WARM_UP:]):
                    clients.send(part, CLIENTS)
                    wait_for(lambda: not postfix.queued(), "delivery", timeout=120)
                    used.append(server.cpu_seconds())
        if (self.store / "milterd.log").read_text().count(" probability=") != len(queue):
            raise BenchmarkError(f"Postfix went round the {door} door")
        return 1000 * (used[1] - used[0]) / (len(queue) - WARM_UP)

    @cached_property
    def rspamd(self) -> Cost | None:
        if not servers.HAS_RSPAMD:
            return None
        with servers.rspamd(new_folder(self.scratch), self.lessons()) as server:
            return load(server, self.unseen())


def _teach_users(folder: Path, users: int) -> None:
    with open_filter(folder) as filter:
        for number in range(users):
            mail = generate("small", LESSONS_PER_USER, seed=1000 + number)
            filter.train(((Label(is_spam), raw) for is_spam, raw in mail), user(number))


@dataclass
class Bench:
    corpora: Sequence[Path]
    messages: int
    scale: int
    scratch: Path

    def generated(self, kind: str, count: int) -> Path:
        return write_corpus(new_folder(self.scratch), generate(kind, count))

    @cached_property
    def workloads(self) -> list[Workload]:
        """The corpora that were given; or else generated mail, small and modern."""
        named = [(corpus.resolve().name, corpus) for corpus in self.corpora]
        named = named or [(kind, self.generated(kind, self.messages)) for kind in ("small", "modern")]
        return [Workload(name, corpus, self.messages, self.scratch) for name, corpus in named]

    @property
    def users(self) -> int:
        return self.scale // LESSONS_PER_USER

    @cached_property
    def large_store(self) -> Path:
        folder = new_folder(self.scratch)
        _teach_users(folder, self.users)
        return folder

    @cached_property
    def small_store(self) -> Path:
        """The large store's kind of mail, from 25 users."""
        folder = new_folder(self.scratch)
        _teach_users(folder, 25)
        return folder
