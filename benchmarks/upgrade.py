"""How long the upgrade of a store takes, and what happens to mail meanwhile.

python -m benchmarks.upgrade OLDER_STORE

The file is copied first.
"""

import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

from tests.rigs.daemon import Daemon, door_toml
from tests.rigs.doors import ask_milter, letter, milter_packets
from tests.rigs.ports import free_port, is_listening, wait_for


def main(store: Path, folder: Path) -> None:
    shutil.copy(store, folder / "counts.db")
    port = free_port()
    daemon = Daemon(folder, door_toml("milter", port))
    starting = threading.Thread(target=daemon.start)
    starting.start()
    try:
        wait_for(lambda: is_listening(port))
        began, unscored, slowest = time.monotonic(), 0, 0.0
        while True:
            sent = time.monotonic()
            headers = ask_milter(port, milter_packets(letter()))
            slowest = max(slowest, time.monotonic() - sent)
            if "X-Spam-Probability" in headers:
                break
            assert time.monotonic() - began < 300, daemon.log()[-2000:]
            unscored += 1
            time.sleep(0.2)
        cpu = sum(sum(child.cpu_times()[:2]) for child in daemon.children())
        print(f"{store.stat().st_size / 1e6:,.0f} MB: scoring after {time.monotonic() - began:.1f} s")
        print(f"{cpu:.1f} s of CPU; {unscored} messages passed unscored; the slowest took {slowest:.1f} s")
    finally:
        starting.join()
        daemon.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
