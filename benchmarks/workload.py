"""The mail and the stores that the rows share. Each is made once, when a row first asks for it."""

import itertools
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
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
TURN = 200
LESSONS_PER_USER = 40
#: For each: the protocol, and whether every message comes from a new client.
DOORS = {
    "milter": ("milter", False),
    "LMTP": ("lmtp", False),
    "front, one client": ("smtp", False),
    "front, all new": ("smtp", True),
}

Side = tuple[servers.Server, list[clients.Delivery]]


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
) -> Cost:
    """Send each message once, to the next of `recipients`. The first `WARM_UP` are not counted."""
    queue = clients.deliveries(server.door, server.port, zip(mail, itertools.cycle(recipients)))
    return in_turns([(server, queue)], len(queue))[0]


def in_turns(
    sides: Sequence[Side], turn: int = TURN, settle: Callable[[], object] = lambda: None
) -> list[Cost]:
    """Each side gets `turn` messages at a time, so that a machine whose speed drifts slows all alike.

    `settle` waits until all that was sent has been filtered.
    """
    for _, queue in sides:
        clients.send(queue[:WARM_UP], CLIENTS)
    settle()
    before = [server.cpu_seconds() for server, _ in sides]
    turns: list[list[list[clients.Timing]]] = [[] for _ in sides]
    for start in range(WARM_UP, len(sides[0][1]), turn):
        for (_, queue), taken in zip(sides, turns, strict=True):
            taken.append(clients.send(queue[start : start + turn], CLIENTS))
            settle()
    return [_cost(side[0], cpu, taken) for side, cpu, taken in zip(sides, before, turns, strict=True)]


def _cost(server: servers.Server, cpu_before: float, turns: list[list[clients.Timing]]) -> Cost:
    latencies = sorted(timing.end - timing.start for turn in turns for timing in turn)
    cpu, count = server.cpu_seconds() - cpu_before, len(latencies)
    elapsed = sum(turn[-1].end - min(timing.start for timing in turn) for turn in turns)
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

    @cached_property
    def costs(self) -> dict[str, Cost]:
        """Of each of `DOORS`, and of "rspamd" if it is installed."""
        with ExitStack() as stack:
            sides = {
                name: self._side(self._daemon(stack, door), self.limit if all_new else 1)
                for name, (door, all_new) in DOORS.items()
            }
            if servers.HAS_RSPAMD:
                peer = servers.rspamd(new_folder(self.scratch), self.lessons())
                sides["rspamd"] = self._side(stack.enter_context(peer))
            return dict(zip(sides, in_turns(list(sides.values())), strict=True))

    def costs_with_workers(self, *counts: int) -> list[Cost]:
        with ExitStack() as stack:
            return in_turns([self._side(self._daemon(stack, "milter", count)) for count in counts])

    def costs_behind_postfix(self, *doors: str) -> list[Cost]:
        """Postfix, with the manual's lines, cuts the packets, and keeps connections as it sees fit."""
        with ExitStack() as stack:
            sides, postfixes = [], []
            for door in doors:
                server = self._daemon(stack, door)
                listener = listener_for(door, server.next_hop, address=Endpoint("127.0.0.1", server.port))
                settings = ["virtual_transport = discard"] if door == "milter" else []
                postfixes.append(stack.enter_context(Postfix(listener, main_cf=settings, users=[user(0)])))
                sides.append((server, clients.deliveries("smtp", postfixes[-1].port, self._addressed())))
            costs = in_turns(
                sides,
                settle=lambda: wait_for(lambda: not any(p.queued() for p in postfixes), "delivery", 120),
            )
        for server, queue in sides:
            if server.log.read_text().count(" probability=") != len(queue):
                raise BenchmarkError(f"Postfix went round the {server.door} door")
        return costs

    def _daemon(self, stack: ExitStack, door: str, workers: int = 1) -> servers.Server:
        """A new one, so that nothing cached from another pass over this mail helps."""
        folder = new_folder(self.scratch)
        shutil.copy(self.store / "counts.db", folder)
        return stack.enter_context(servers.milterd(folder, door, workers=workers))

    def _side(self, server: servers.Server, senders: int = 1) -> Side:
        sources = clients.strangers(senders)
        return server, clients.deliveries(server.door, server.port, self._addressed(), sources)

    def _addressed(self) -> Iterator[tuple[bytes, list[str]]]:
        return ((raw, [user(0)]) for raw in self.unseen())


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
