"""Free ports on loopback, and waiting for things to happen."""

import itertools
import os
import socket
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Below the ports that the kernel gives to outgoing connections, and apart for each process, so that
# nothing takes a port between its choice and its use.
_candidates = (10_240 + n % 22_000 for n in itertools.count(os.getpid() * 977))


def free_port() -> int:
    while True:
        port = next(_candidates)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def is_listening(port: int, host: str = "127.0.0.1") -> bool:
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True


def wait_for(condition: Callable[[], T], what: str = "the condition", timeout: float = 30) -> T:
    """Return the first true value of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value
