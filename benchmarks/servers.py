"""Start milterd or rspamd on loopback, and read what all of a filter's processes have used."""

import http.client
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import Template

import psutil
from publicsuffixlist import PSLFILE

from benchmarks.clients import BenchmarkError
from tests.rigs.ports import free_port, is_listening, wait_for

MB = 1_000_000
MILTERD = (sys.executable, "-m", "milterd")
HAS_RSPAMD = bool(shutil.which("rspamd") and shutil.which("redis-server"))


@dataclass(frozen=True)
class Memory:
    total: int  # of all processes, each shared page divided among those that map it
    largest: int  # resident in one process

    def __str__(self) -> str:
        return f"{self.total / MB:.0f} MB in all, {self.largest / MB:.0f} MB resident in the largest process"


@dataclass(frozen=True)
class Server:
    door: str
    port: int
    started: float
    roots: list[psutil.Process]
    log: Path
    next_hop: int = 0

    def processes(self) -> list[psutil.Process]:
        return [process for root in self.roots for process in (root, *root.children(recursive=True))]

    def cpu_seconds(self) -> float:
        """User and system time, with that of children that have ended."""
        return sum(sum(process.cpu_times()[:4]) for process in self.processes())

    def memory(self) -> Memory:
        sizes = [process.memory_full_info() for process in self.processes()]
        return Memory(sum(size.pss for size in sizes), max(size.rss for size in sizes))

    def reset_peak_memory(self) -> None:
        for process in self.processes():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # proc_pid_clear_refs(5)

    def peak_memory(self) -> int:
        reports = (Path(f"/proc/{process.pid}/status").read_text() for process in self.processes())
        return sum(1024 * int(report.partition("VmHWM:")[2].split()[0]) for report in reports)


@contextmanager
def _listening(command: Iterable[object], port: int, log: Path) -> Iterator[psutil.Process]:
    with (
        log.open("w") as output,
        subprocess.Popen([str(word) for word in command], stdout=output, stderr=output) as process,
    ):
        try:
            wait_for(lambda: process.poll() is not None or is_listening(port), log.stem, timeout=120)
            if process.poll() is not None:
                raise BenchmarkError(f"{log.stem} did not start: {log.read_text()[-2000:]}")
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def write_config(folder: Path, *, workers: int = 1, store: str = "", listen: str = "") -> Path:
    """The defaults, but for DKIM. The store is `counts.db` in `folder`."""
    path = folder / "milterd.toml"
    path.write_text(f"workers = {workers}\n[dkim]\nverify = false\n[store]\n{store}\n{listen}")
    return path


@contextmanager
def milterd(folder: Path, door: str = "milter", *, workers: int = 1, store: str = "") -> Iterator[Server]:
    with ExitStack() as stack:
        port, hop, forward = free_port(), 0, ""
        if door != "milter":
            hop = free_port()
            stack.enter_context(
                _listening([sys.executable, "-m", "benchmarks.sink", hop], hop, folder / "sink.log")
            )
            forward = f'forward = "127.0.0.1:{hop}"'
        listen = f'[[listen]]\nprotocol = "{door}"\naddress = "127.0.0.1:{port}"\n{forward}\n'
        command = [
            *MILTERD,
            "--config",
            write_config(folder, workers=workers, store=store, listen=listen),
            "serve",
        ]
        started, log = time.monotonic(), folder / "milterd.log"
        yield Server(door, port, started, [stack.enter_context(_listening(command, port, log))], log, hop)


@contextmanager
def rspamd(folder: Path, lessons: Iterable[tuple[bool, bytes]]) -> Iterator[Server]:
    """rspamd and its Redis, trained on (is spam, message) pairs."""
    ports = {name: free_port() for name in ("milter", "controller", "redis")}
    # rspamd insists on a resolver. It gets one that is ours and stays silent.
    with socket.socket(type=socket.SOCK_DGRAM) as resolver, ExitStack() as stack:
        resolver.bind(("127.0.0.1", 0))
        template = Template(Path(__file__).with_name("rspamd.conf").read_text())
        config = folder / "rspamd.conf"
        # Our own Public Suffix List, since each release of Debian keeps rspamd's in another place.
        places = {"folder": folder, "suffixes": PSLFILE, "dns": resolver.getsockname()[1]}
        config.write_text(template.substitute(ports | places))
        redis = [
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            ports["redis"],
            "--dir",
            folder,
            "--save",
            "",
        ]
        daemon = ["rspamd", "--no-fork", "--insecure", "--config", config, f"--var=DBDIR={folder}"]
        started = time.monotonic()
        roots = [
            stack.enter_context(_listening(redis, ports["redis"], folder / "redis.log")),
            stack.enter_context(_listening(daemon, ports["controller"], folder / "rspamd.log")),
        ]
        learned = [_teach_rspamd(ports["controller"], is_spam, raw) for is_spam, raw in lessons]
        if sum(learned) < 0.9 * len(learned):  # it declines duplicates and mail with no words
            raise BenchmarkError(f"rspamd learned only {sum(learned)} of {len(learned)} messages")
        yield Server("milter", ports["milter"], started, roots, folder / "rspamd.log")


def _teach_rspamd(port: int, is_spam: bool, raw: bytes) -> bool:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as controller:
        controller.request("POST", "/learnspam" if is_spam else "/learnham", raw)
        return controller.getresponse().status == 200
