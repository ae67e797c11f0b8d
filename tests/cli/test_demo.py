import os
import re
import subprocess
import sys

# Stops the demo if it opens the configuration or a store's file, or reaches beyond TCP on loopback.
WATCHED = """
import os, socket, sys
from milterd.cli import main

def watch(event, arguments):
    if (
        event == "open" and str(arguments[0]).endswith(("milterd.toml", "resolv.conf"))
        or event == "sqlite3.connect" and arguments[0] != ":memory:"
        or event == "socket.__new__" and arguments[2] == socket.SOCK_DGRAM
        or event in ("socket.bind", "socket.connect") and arguments[1][0] != "127.0.0.1"
        or event in ("socket.getaddrinfo", "socket.gethostbyaddr") and arguments[0] != "127.0.0.1"
    ):
        print(event, arguments, file=sys.stderr)
        os._exit(9)

sys.addaudithook(watch)
main()
"""


def test_the_demo_filters_learns_a_correction_and_touches_nothing(tmp_path):
    (tmp_path / "milterd.toml").write_text("not even TOML")
    command = [sys.executable, "-c", WATCHED, "demo"]
    environment = os.environ | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr, os.listdir(tmp_path)) == (0, "", ["milterd.toml"])
    headers = re.findall(
        r"to (\w+)@.*\n +X-Spam-Probability: (\d\.\d{4})\n( +X-Spam-Flag: YES)?", done.stdout
    )
    verdicts = [(user, round(float(probability)), bool(flag)) for user, probability, flag in headers]
    spam, ham = ("alice", 1, True), ("alice", 0, False)
    assert verdicts == [spam, ham, ham, spam, ("bob", 0, False)]
    assert "from this user's correction" in done.stdout
