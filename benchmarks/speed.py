"""Time milterd through every door, with rspamd beside it when rspamd and Redis are installed.

Settings, rules and logging are the defaults, except that the DNS checks are off: `benchmarks.checks` times
those. No timed message was trained on, and no daemon is timed on a message twice. CPU time is that of all a
filter's processes, and not of the load clients or the next hop. Name ROWS to run only those. Linux only.
"""

import itertools
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from benchmarks import clients, servers
from benchmarks.awkward import CASES
from benchmarks.clients import BenchmarkError
from benchmarks.generate import generate, huge_message
from benchmarks.servers import MB
from benchmarks.workload import CLIENTS, DOORS, WARM_UP, Bench, command, load, new_folder, open_filter, user
from milterd.classifier import Label
from milterd.errors import MilterdError
from milterd.filter import Origin
from milterd.message.sources import read_index


def milter(bench: Bench) -> Iterator[str]:
    """CPU a message. Target: a quarter of rspamd's, and a third on very small mail; goal: a fifth."""
    for mail in bench.workloads:
        ours, peer = mail.costs["milter"].cpu_ms, mail.costs.get("rspamd")
        yield f"{mail.name}: {ours:.3f} ms{_beside(ours, peer and peer.cpu_ms)}"


def latency(bench: Bench) -> Iterator[str]:
    """The milter's 99th percentile, with 4 clients and one worker. Target: half of rspamd's."""
    for mail in bench.workloads:
        ours, peer = mail.costs["milter"].p99_ms, mail.costs.get("rspamd")
        yield f"{mail.name}: {ours:.2f} ms{_beside(ours, peer and peer.p99_ms)}"


def proxies(bench: Bench) -> Iterator[str]:
    """CPU a message, one recipient. Target: LMTP at most 1.2 times the milter's, and `front` 1.5 times."""
    for mail, name in itertools.product(bench.workloads, list(DOORS)[1:]):
        ours, base, peer = mail.costs[name].cpu_ms, mail.costs["milter"].cpu_ms, mail.costs.get("rspamd")
        times = f"{ours / base:.2f} times the milter's"
        yield f"{mail.name}, {name}: {ours:.3f} ms, {times}{_beside(ours, peer and peer.cpu_ms)}"


def postfix(bench: Bench) -> Iterator[str]:
    """CPU a message behind a real Postfix, which needs root. Target: LMTP at most 1.2 times the milter's."""
    for mail in bench.workloads:
        base, ours = (cost.cpu_ms for cost in mail.costs_behind_postfix("milter", "lmtp"))
        yield f"{mail.name}: milter {base:.3f} ms, LMTP {ours:.3f} ms: {ours / base:.2f} times"


def flood(bench: Bench) -> Iterator[str]:
    """One client sends fifty awkward 250 KB messages at once. Target: no other message waits 1 s."""
    awkward = [
        f"From: sender@example.net\n{make(count // 10)}".encode()[:250_000] for make, count in CASES.values()
    ]
    with open_filter(bench.workloads[0].store) as filter:
        worst = max(
            awkward,
            key=lambda raw: timeit.timeit(lambda: filter.score(raw), timer=time.process_time, number=1),
        )
    for door in ("milter", "smtp", "lmtp"):
        with servers.milterd(bench.workloads[0].store, door) as server, ThreadPoolExecutor(1) as thread:
            load(server, _fresh(2 * WARM_UP))
            others = itertools.cycle(_prepared(server, (raw for _, raw in generate("modern", 100))))
            fifty = clients.deliveries(door, server.port, [(worst, [user(0)])] * 50, clients.strangers(1))
            passing = thread.submit(clients.send, fifty, 50)
            waited = _slowest(clients.send(itertools.takewhile(lambda _, p=passing: not p.done(), others), 1))
        yield f"{door}: they took {_slowest(passing.result()):.0f} ms; the slowest other took {waited:.0f} ms"


def recipients(bench: Bench) -> Iterator[str]:
    """LMTP to 50 mailboxes, each with a personal model. Target: under 0.5 ms of CPU for each further one."""
    for mail in bench.workloads:
        store, cpu_ms = mail.new_store(users=50), []
        for count in (1, 50):
            with servers.milterd(store, "lmtp") as server:
                sample = itertools.islice(mail.unseen(), WARM_UP + 300)
                cpu_ms.append(load(server, sample, [[user(n) for n in range(count)]]).cpu_ms)
        one, fifty = cpu_ms
        yield f"{mail.name}: {one:.2f} ms for one, {fifty:.2f} ms for 50: {(fifty - one) / 49:.3f} ms each"


def huge(bench: Bench) -> Iterator[str]:
    """A 25 MB message. Target: under 150 ms and 3 times its size in memory, with no other mail held up."""
    messages = [huge_message(25 * MB, seed) for seed in range(3)]
    for door in ("milter", "smtp", "lmtp"):
        with servers.milterd(bench.workloads[0].store, door) as server, ThreadPoolExecutor(1) as thread:
            load(server, _fresh(2 * WARM_UP))
            *alone, crowded = _prepared(server, messages)
            others = _prepared(server, _fresh(3000, seed=2))
            server.reset_peak_memory()
            memory, cpu = server.peak_memory(), server.cpu_seconds()
            elapsed = _slowest(clients.send(alone, 1))
            cpu, growth = (server.cpu_seconds() - cpu) / len(alone), server.peak_memory() - memory
            passing = thread.submit(clients.send, [crowded], 1)
            waited = _slowest(clients.send(itertools.takewhile(lambda _, p=passing: not p.done(), others), 1))
            passing.result()
        yield (
            f"{door}: {1000 * cpu:.0f} ms of CPU, {elapsed:.0f} ms elapsed, {growth / len(messages[0]):.1f} "
            f"times its size; the slowest other took {waited:.0f} ms"
        )


def bulk(bench: Bench) -> Iterator[str]:
    """Messages a second. Target: 1,000 on HTML mail of 50 KB; the same on 10 times more mail."""
    corpora = [(mail.name, mail.corpus) for mail in bench.workloads]
    corpora += [("small", bench.generated("small", bench.messages))] if bench.corpora else []
    corpora += [("small", bench.generated("small", 10 * bench.messages))]
    for words, (name, corpus) in itertools.product((("train", "--corpus"), ("evaluate",)), corpora):
        count = len(read_index(corpus))
        elapsed, cpu = command(new_folder(bench.scratch), *words, corpus)
        yield f"{words[0]}, {count:,} {name}: {count / elapsed:,.0f} ({count / cpu:,.0f} a CPU second)"


def cold_start(bench: Bench) -> Iterator[str]:
    """`score --user` of one file, median of 7. Target: under 0.4 s, however large the store."""
    message = new_folder(bench.scratch) / "message"
    message.write_bytes(next(_fresh(1)))
    for name, store in (("small", bench.small_store), (f"{bench.scale:,}-lesson", bench.large_store)):
        runs = [command(store, "score", "--user", user(0), message) for _ in range(7)]
        elapsed, cpu = map(statistics.median, zip(*runs, strict=True))
        yield f"{name} store: {elapsed:.3f} s ({cpu:.3f} s of CPU)"


def large_store(bench: Bench) -> Iterator[str]:
    """Target: within 20% of a small store's CPU; ready in 3 s; a lesson in every worker in 1 s, no pause."""
    with servers.milterd(bench.small_store) as server:
        base = load(server, _fresh(bench.messages), [[user(n)] for n in range(25)]).cpu_ms
    yield f"small store, 25 users in turn: {base:.3f} ms"
    with servers.milterd(bench.large_store) as server:
        ready = clients.send(_prepared(server, _fresh(1, seed=4)), 1)[0].end - server.started
        yield f"{bench.scale:,} lessons, {bench.users:,} users: first score {ready:.2f} s after start"
        for name, seed in (("each user's first mail", 2), ("their next mail", 3)):
            cost = load(server, _fresh(WARM_UP + bench.users, seed), _everyone(bench)).cpu_ms
            yield f"{name}: {cost:.3f} ms, {cost / base:.2f} times the small store's"
    yield _lesson_spread(bench.large_store)


def _lesson_spread(store: Path) -> str:
    """Ask two workers for one message's score, over and over, and correct it meanwhile."""
    with (
        servers.milterd(store, workers=2) as server,
        open_filter(store) as filter,
        ThreadPoolExecutor(1) as thread,
    ):
        raw = next(_fresh(1, seed=5))
        [probe] = _prepared(server, [raw])
        filter.load(user(0))
        opposite = Label(filter.score(raw, user(0)).probability < 0.5)
        load(server, _fresh(4 * WARM_UP))
        end = time.monotonic() + 4
        probes = itertools.takewhile(lambda _: time.monotonic() < end, itertools.repeat(probe))
        asking = thread.submit(clients.send, probes, CLIENTS)
        time.sleep(1)
        filter.learn(raw, opposite, user(0), Origin.CORRECTION)
        learned, timings = time.monotonic(), asking.result()
        filter.forget(raw, user(0))
    if timings[0].score == timings[-1].score:
        raise BenchmarkError("a lesson did not reach the workers")
    lag = max(timing.end for timing in timings if timing.score != timings[-1].score) - learned
    return f"a lesson reached both workers in {lag:.2f} s; the slowest reply took {_slowest(timings):.0f} ms"


def memory(bench: Bench) -> Iterator[str]:
    """One worker. Target: under 150 MB; bounded by a setting; flat over 200,000 messages."""
    for mail in bench.workloads:
        with servers.milterd(mail.store) as server:  # alone, or other daemons would share its pages
            used = load(server, mail.unseen()).memory
        yield f"{mail.name}: {used}"
    for limit in (4, 64):
        with servers.milterd(bench.large_store, store=f"personal_memory_mb = {limit}") as server:
            used = load(server, _fresh(WARM_UP + bench.users), _everyone(bench)).memory
        yield f"{bench.users:,} users, personal_memory_mb = {limit}: {used}"
    with servers.milterd(bench.workloads[0].store) as server:
        tenths = [load(server, _fresh(bench.scale // 10, seed)).memory.total for seed in range(1, 11)]
    yield f"after each tenth of {bench.scale:,} messages: {[round(used / MB) for used in tenths]} MB"


def workers(bench: Bench) -> Iterator[str]:
    """Messages a second. Target: two workers do 1.7 times what one does, if the clients have a third core."""
    for mail in bench.workloads:
        one, two = (cost.per_second for cost in mail.costs_with_workers(1, 2))
        yield f"{mail.name}: {one:,.0f} with one, {two:,.0f} with two: {two / one:.2f} times"


def _beside(ours: float, peer: float | None) -> str:
    return f"; rspamd {peer:.2f} ms, {peer / ours:.1f} times ours" if peer else ""


def _fresh(count: int, seed: int = 1) -> Iterator[bytes]:
    """Small mail that no store has learned."""
    return (raw for _, raw in generate("small", count, seed))


def _prepared(server: servers.Server, mail: Iterable[bytes]) -> list[clients.Delivery]:
    return clients.deliveries(server.door, server.port, ((raw, [user(0)]) for raw in mail))


def _everyone(bench: Bench) -> list[list[str]]:
    return [[user(number)] for number in range(bench.users)]


def _slowest(timings: list[clients.Timing]) -> float:
    return 1000 * max(timing.end - timing.start for timing in timings)


ROWS: dict[str, Callable[[Bench], Iterator[str]]] = {
    row.__name__.replace("_", "-"): row
    for row in (
        milter,
        latency,
        proxies,
        postfix,
        recipients,
        flood,
        huge,
        bulk,
        cold_start,
        large_store,
        memory,
        workers,
    )
}


@click.command(help=__doc__, epilog=f"Rows: {', '.join(ROWS)}.")
@click.argument("rows", nargs=-1, type=click.Choice(ROWS), metavar="[ROWS]...")
@click.option(
    "--corpus",
    "corpora",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Real mail in TREC layout, in place of generated mail. May be repeated.",
)
@click.option(
    "--messages",
    type=click.IntRange(4 * WARM_UP),
    default=4000,
    show_default=True,
    help="Of each kind: half are trained on, half are timed.",
)
@click.option(
    "--scale",
    type=click.IntRange(2000),
    default=200_000,
    show_default=True,
    help="Lessons in the large store, and messages in the memory run.",
)
def main(rows: tuple[str, ...], corpora: tuple[Path, ...], messages: int, scale: int) -> None:
    if not servers.HAS_RSPAMD:
        print("rspamd or redis-server is not installed: timing milterd alone.")
    with tempfile.TemporaryDirectory(prefix="milterd-speed-") as scratch:
        bench = Bench(corpora, messages, scale, Path(scratch))
        for name in rows or ROWS:
            print(f"{name}: {ROWS[name].__doc__}", flush=True)
            try:
                for line in ROWS[name](bench):
                    print(f"    {line}", flush=True)
            except (BenchmarkError, MilterdError) as error:
                raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
