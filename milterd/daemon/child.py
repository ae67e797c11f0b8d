"""A forked process, and the channel by which it and the supervisor each see that the other lives."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NoReturn

import structlog

from milterd.config import Config
from milterd.errors import MilterdError
from milterd.logs import flush_log

log = structlog.get_logger()

Role = Literal["worker", "background", "web"]

SUPERVISOR_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD)
CLEAN_EXIT = "exit status 0"


@dataclass(eq=False)
class Child:
    role: Role
    pid: int
    channel: socket.socket
    #: Its row of the metrics.
    row: int
    config: Config
    #: The last byte that it sent. Empty until it is serving.
    state: bytes = b""
    #: It was told to go, so it is not replaced.
    is_leaving: bool = False
    started: float = field(default_factory=time.monotonic)
    heard: float = field(default_factory=time.monotonic)

    def hear(self) -> None:
        """Call when the channel is readable."""
        with suppress(OSError):
            if said := self.channel.recv(4096):
                self.state, self.heard = said[-1:], time.monotonic()
                return
        self.channel.close()

    def dismiss(self, how: signal.Signals) -> None:
        self.is_leaving = True
        os.kill(self.pid, how)

    def ending(self) -> str | None:
        """How it ended, once it has."""
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if not pid:
            return None
        self.channel.close()
        code = os.waitstatus_to_exitcode(status)
        return f"signal {-code}" if code < 0 else f"exit status {code}"


def fork(
    role: Role,
    row: int,
    config: Config,
    work: Callable[[socket.socket], None],
    private: Iterable[socket.socket],
) -> Child:
    """Run `work` in a new process, which gets no copy of the `private` sockets."""
    ours, theirs = socket.socketpair()
    signal.pthread_sigmask(signal.SIG_BLOCK, SUPERVISOR_SIGNALS)  # until the child has dropped our handlers
    try:
        if pid := os.fork():
            return Child(role, pid, ours, row, config)
        _become_child(work, theirs, [ours, *private])
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SUPERVISOR_SIGNALS)
        theirs.close()


def when_dismissed(supervisor: socket.socket) -> threading.Event:
    """In a child: an event that is set on SIGTERM, or when the supervisor has died."""
    dismissed = threading.Event()

    def watch() -> None:
        with suppress(OSError):
            supervisor.recv(1)
        dismissed.set()

    signal.signal(signal.SIGTERM, lambda *_: supervisor.shutdown(socket.SHUT_RD))
    threading.Thread(target=watch, daemon=True).start()
    return dismissed


def _become_child(
    work: Callable[[socket.socket], None], channel: socket.socket, private: Iterable[socket.socket]
) -> NoReturn:
    status = 1
    try:
        signal.set_wakeup_fd(-1)
        for number in SUPERVISOR_SIGNALS:
            # A terminal sends these two to every process, but they are the supervisor's to act on.
            signal.signal(
                number, signal.SIG_IGN if number in (signal.SIGINT, signal.SIGHUP) else signal.SIG_DFL
            )
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SUPERVISOR_SIGNALS)
        for each in private:
            each.close()
        work(channel)
        status = 0
    except MilterdError as error:
        log.error("a process cannot go on", cause=str(error))
    except BaseException:
        log.exception("a process cannot go on")
    finally:
        flush_log()
        os._exit(status)  # never back into the supervisor's code, and with no wait for a hung thread
