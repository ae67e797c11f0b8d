"""The daemon's first process. It serves no mail and opens no store, so little can bring it down.

It replaces a child that dies or hangs. On SIGHUP it starts children on the new configuration, and lets the
old ones go only when those are ready; if anything is wrong, they stay. SIGTERM and SIGINT stop it gently.
"""

import gc
import itertools
import os
import resource
import select
import signal
import socket
import time
from contextlib import suppress

import structlog

from milterd.config import Config, load_config
from milterd.daemon.background import EXPIRY_SECONDS, FIRST_EXPIRY_SECONDS, is_resident, run_background
from milterd.daemon.child import CLEAN_EXIT, SUPERVISOR_SIGNALS, Child, Role, fork
from milterd.daemon.listening import Listening
from milterd.daemon.preflight import Checked, check_servable
from milterd.daemon.systemd import Notifier, passed_sockets
from milterd.daemon.worker import RETIRE, SCORING, run_worker
from milterd.errors import MilterdError
from milterd.logs import configure_logging
from milterd.metrics import Metrics
from milterd.transport import FINISH_SECONDS

log = structlog.get_logger()

HUNG_SECONDS = 60

_ROWS = 1024
_RESTART_SECONDS = 1  # between starts of a child that dies at once


def serve(config: Config) -> None:
    """Run until told to stop. Raises MilterdError if it cannot start."""
    configure_logging(config.log, for_good=False)
    _, open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # the usual 1,024 is fewer than one door's connections
        resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    _Supervisor(check_servable(config)).run()


class _Supervisor:
    def __init__(self, checked: Checked) -> None:
        self._checked = checked
        self._notifier = Notifier()
        self._listening = Listening(passed_sockets())
        self._metrics = Metrics(_ROWS)
        self._children: list[Child] = []
        self._signals, self._signal_sender = socket.socketpair()
        self._must_stop = self._must_reload = False
        self._restart_at = 0.0
        self._expire_at = time.monotonic() + FIRST_EXPIRY_SECONDS

    def run(self) -> None:
        self._signal_sender.setblocking(False)
        signal.set_wakeup_fd(self._signal_sender.fileno())
        for number in SUPERVISOR_SIGNALS:
            signal.signal(number, lambda *_: None)  # `_watch` reads its number from the socket
        try:
            self._adopt(self._checked)
            config = self._checked.config
            doors = " ".join(f"{listener.door}={listener.address}" for listener in config.listen)
            self._start_the_missing()
            self._notifier.ready()
            log.info("ready", doors=doors, workers=config.workers, pid=os.getpid())
            while not self._must_stop:
                if self._must_reload:
                    self._reload()
                self._start_the_missing()
                self._watch()
        finally:
            self._stop()

    def _reload(self) -> None:
        self._must_reload = False
        self._notifier.reloading()
        try:
            self._adopt(check_servable(load_config(self._checked.config.file)))
            log.info("reloaded", workers=self._checked.config.workers)
        except (MilterdError, OSError) as error:
            log.error("not reloaded; the old configuration stays", cause=str(error))
        self._notifier.ready()

    def _adopt(self, checked: Checked) -> None:
        """Serve a configuration, or raise and go on as before."""
        self._listening.open(checked.endpoints)
        old, new = [child for child in self._children if not child.is_leaving], list[Child]()
        going = new
        try:
            for _ in range(checked.config.workers):
                new.append(self._start("worker", checked))
            while not all(child.state for child in new):
                self._watch()
                if self._must_stop:
                    return
                if any(child not in self._children for child in new):
                    raise MilterdError("a worker could not start; the log says why")
            if any(child.state == SCORING for child in old) and any(child.state != SCORING for child in new):
                raise MilterdError("the new workers cannot open the store, and the old ones are scoring")
            self._checked, going = checked, old
        finally:
            for child in self._children:
                if child in going:
                    child.dismiss(RETIRE if child.role == "worker" else signal.SIGTERM)
            self._listening.keep_only(self._checked.endpoints)
        configure_logging(checked.config.log, for_good=False)

    def _start(self, role: Role, checked: Checked) -> Child:
        config = checked.config
        taken = {child.row for child in self._children}
        row = next(row for row in itertools.count(1) if row not in taken) % _ROWS

        def work(supervisor: socket.socket) -> None:
            configure_logging(config.log)
            if role == "worker":
                sockets = self._listening.hand_over([listener.address for listener in config.listen])
                run_worker(checked, sockets, self._metrics.meter(row), supervisor)
            else:
                scraped = self._listening.hand_over(
                    [config.metrics.address] if config.metrics.address else []
                )
                run_background(config, next(iter(scraped.values()), []), self._metrics, supervisor)

        gc.freeze()  # or each child's first collection would copy every page that it shares with us
        private = [self._signals, self._signal_sender, *(child.channel for child in self._children)]
        self._children.append(child := fork(role, row, work, private))
        return child

    def _start_the_missing(self) -> None:
        if time.monotonic() < self._restart_at:
            return
        workers = sum(child.role == "worker" and not child.is_leaving for child in self._children)
        missing: list[Role] = ["worker"] * (self._checked.config.workers - workers)
        is_due = is_resident(self._checked.config) or time.monotonic() > self._expire_at
        if is_due and not any(child.role == "background" for child in self._children):  # never two learners
            missing.append("background")
            self._expire_at = time.monotonic() + EXPIRY_SECONDS
        try:
            for role in missing:
                self._start(role, self._checked)
        except OSError as error:
            log.error("cannot start a process", cause=str(error))
            self._restart_at = time.monotonic() + _RESTART_SECONDS

    def _watch(self) -> None:
        """Wait a moment for a signal or a heartbeat, and take note of children that have ended or hung."""
        channels = [child.channel for child in self._children if child.channel.fileno() >= 0]
        readable, _, _ = select.select([self._signals, *channels], [], [], self._notifier.interval)
        if self._signals in readable:
            received = self._signals.recv(4096)
            self._must_stop |= signal.SIGTERM in received or signal.SIGINT in received
            self._must_reload |= signal.SIGHUP in received
        now = time.monotonic()
        for child in list(self._children):
            if child.channel in readable:
                child.hear()
            if ending := child.ending():
                self._children.remove(child)
                has_finished = child.role == "background" and ending == CLEAN_EXIT
                if not (has_finished or child.is_leaving or self._must_stop):
                    log.error("a process died", role=child.role, pid=child.pid, cause=ending)
                    self._metrics.meter().fault("process_died")
                    self._restart_at = child.started + _RESTART_SECONDS
            elif child.role == "worker" and now - child.heard > HUNG_SECONDS:
                log.error("killing a worker that hangs", pid=child.pid)
                os.kill(child.pid, signal.SIGKILL)
        self._notifier.alive()

    def _stop(self) -> None:
        self._must_stop = True
        self._notifier.stopping()
        self._listening.keep_only(())
        had_children = bool(self._children)
        for how, seconds in ((signal.SIGTERM, FINISH_SECONDS + 15), (signal.SIGKILL, 5)):
            for child in self._children:
                child.dismiss(how)
            deadline = time.monotonic() + seconds
            while self._children and time.monotonic() < deadline:
                self._watch()
        if had_children:
            log.info("stopped")
