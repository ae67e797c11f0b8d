"""The real `milterd serve`, in a folder of its own."""

import os
import signal
import subprocess
import sys
import urllib.request
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.rigs.ports import wait_for


def door_toml(door: str, port: int, forward: int | None = None, extra: str = "") -> str:
    """A `[[listen]]` table on loopback. `door` is a placement, "lmtp" or "milter"."""
    kind = f'"{door}"' if door in ("lmtp", "milter") else f'"smtp"\nplacement = "{door}"'
    next_hop = f'forward = "127.0.0.1:{forward}"\n' if forward else ""
    return f'[[listen]]\nprotocol = {kind}\naddress = "127.0.0.1:{port}"\n{next_hop}{extra}\n'


def hurried(constant: str, value: float) -> list[str]:
    """A wrapper that runs the daemon with a constant changed, such as `supervisor.HUNG_SECONDS`."""
    modules = "from milterd import logs; from milterd.daemon import background, supervisor"
    program = f"{modules}; {constant} = {value}; from milterd.cli import main; main()"
    return ["sh", "-c", f'shift 3; exec "{sys.executable}" -c "{program}" "$@"', "sh"]


def scrape(port: int) -> dict[tuple[str, ...], float]:
    """Each sample, by its name and its sorted labels."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


class Daemon:
    """`with Daemon(folder, toml) as daemon:` writes `folder/milterd.toml` and serves it.

    Unless `toml` has a `[dkim]` table, verification is off, so that no test asks a real DNS server.
    """

    def __init__(self, folder: Path, toml: str) -> None:
        self.folder = folder
        self.config = folder / "milterd.toml"
        self._log = folder / "milterd.log"
        self._command = [sys.executable, "-m", "milterd", "--config", str(self.config)]
        self._log.touch()
        self.configure(toml)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def configure(self, toml: str) -> None:
        self.config.write_text(toml if "[dkim]" in toml else toml + "\n[dkim]\nverify = false\n")

    def start(self, wrapper: Sequence[str] = (), **options: Any) -> None:
        """Return once it is serving. `wrapper` goes before the command, and `options` to Popen."""
        starts = self._starts()
        with self._log.open("ab") as log:
            command = [*wrapper, *self._command, "serve"]
            self.process = subprocess.Popen(command, stderr=log, start_new_session=True, **options)
        wait_for(lambda: self._starts() > starts or self.process.poll() is not None, "milterd to start", 60)
        assert self.process.poll() is None, f"milterd did not start:\n{self.log()}"

    def stop(self) -> int:
        """Stop it with SIGTERM, and return its exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self) -> None:
        """SIGKILL for it and all its children."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def reload(self) -> bool:
        """Send SIGHUP, and return whether the new configuration was taken."""
        reloads, refusals = self.log().count("reloaded"), self.log().count("not reloaded")
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.log().count("reloaded") > reloads, "the reload")
        return self.log().count("not reloaded") == refusals

    def run(self, *arguments: object, stdin: bytes = b"") -> str:
        """Run another milterd command on the same configuration, and return what it prints."""
        done = subprocess.run([*self._command, *map(str, arguments)], input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def children(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children()

    def log(self) -> str:
        return self._log.read_text()

    def wait_for_log(self, text: str) -> None:
        try:
            wait_for(lambda: text in self.log(), f'"{text}" in the log')
        except TimeoutError as error:
            error.add_note(self.log())
            raise

    def _starts(self) -> int:
        log = self.log()
        return log.count(" info ready ") + log.count('"event": "ready"')
