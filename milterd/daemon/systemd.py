"""systemd's two protocols: notifications, sd_notify(3), and socket activation, sd_listen_fds(3)."""

import os
import socket
import time
from contextlib import suppress

_FIRST_PASSED = 3


class Notifier:
    """Does nothing outside systemd."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")  # so that no child's command can speak for us
        self._address = "\0" + address[1:] if address.startswith("@") else address
        is_for_us = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        microseconds = int(os.environ.pop("WATCHDOG_USEC", 0)) if is_for_us else 0
        #: How often to call `alive`, in seconds.
        self.interval = min(microseconds / 3e6, 1.0) or 1.0
        self._is_watched = bool(microseconds)

    def ready(self) -> None:
        self._send("READY=1")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def alive(self) -> None:
        if self._is_watched:
            self._send("WATCHDOG=1")

    def _send(self, state: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
                channel.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)


def passed_sockets() -> list[socket.socket]:
    is_for_us = os.environ.pop("LISTEN_PID", "") == str(os.getpid())
    count = int(os.environ.pop("LISTEN_FDS", 0)) if is_for_us else 0
    sockets = [socket.socket(fileno=_FIRST_PASSED + n) for n in range(count)]
    for passed in sockets:
        passed.set_inheritable(False)
    return sockets
