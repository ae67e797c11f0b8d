"""The daemon's first process. It serves no mail and opens no store, so little can bring it down.

It replaces a child that dies or hangs. To reload, it starts children on the new configuration, and lets the
old ones go only when those are ready; if anything is wrong, they stay. SIGTERM and SIGINT stop it gently.
"""

import dataclasses
import itertools
import os
import resource
import select
import signal
import socket
import time
from contextlib import suppress
from functools import partial

import structlog

from milterd.admin import control
from milterd.config import Config, load_config
from milterd.config.scoring import StoreSettings
from milterd.config.web import WebSettings
from milterd.daemon.background import EXPIRY_SECONDS, FIRST_EXPIRY_SECONDS, is_resident, run_background
from milterd.daemon.child import CLEAN_EXIT, SUPERVISOR_SIGNALS, Child, Role, fork
from milterd.daemon.footprint import share_with_children, tune_allocator
from milterd.daemon.listening import Listening
from milterd.daemon.preflight import CheckedConfig, check_servable
from milterd.daemon.systemd import Notifier, passed_sockets
from milterd.daemon.web_process import run_pages
from milterd.daemon.worker import RETIRE, SCORING, run_worker
from milterd.errors import MilterdError, cause_of
from milterd.logs import configure_logging, flush_log, log_in_batches
from milterd.metrics import Meter, Metrics
from milterd.transport import FINISH_SECONDS

log = structlog.get_logger()

HUNG_SECONDS = 60

_ROWS = 1024
# Between starts of a child that dies at once.
_RESTART_SECONDS: dict[Role, float] = {"worker": 1, "background": 1, "web": 5}
# Each reload leaves workers that wait for idle sessions to end. Only so many sets of them may wait.
_RETIRING_SETS = 2


def serve(config: Config) -> None:
    """Run until told to stop. Raises MilterdError if it cannot start."""
    tune_allocator()
    metrics = Metrics(_ROWS)
    _start_logging(config, metrics.meter(), for_good=False)
    _, open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # the usual 1,024 is fewer than one door's connections
        resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    try:
        _Supervisor(metrics).run(config)
    finally:
        flush_log()


def _start_logging(config: Config, meter: Meter, *, for_good: bool = True) -> None:
    log_in_batches(partial(meter.fault, "log_dropped"))
    configure_logging(config.log, for_good=for_good)


class _Supervisor:
    _checked: CheckedConfig

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._notifier = Notifier()
        self._listening = Listening(passed_sockets())
        self._children: list[Child] = []
        self._signals, self._signal_sender = socket.socketpair()
        self._control: list[socket.socket] = []
        #: The commands that wait to hear how their reload went.
        self._asking: list[socket.socket] = []
        #: A store that has worked is never made anew, because that would hide its loss.
        self._stores_used: set[StoreSettings] = set()
        self._must_stop = self._must_reload = False
        self._restart_at = dict.fromkeys(_RESTART_SECONDS, 0.0)
        self._expire_at = time.monotonic() + FIRST_EXPIRY_SECONDS

    def run(self, config: Config) -> None:
        self._signal_sender.setblocking(False)
        signal.set_wakeup_fd(self._signal_sender.fileno())
        for number in SUPERVISOR_SIGNALS:
            signal.signal(number, lambda *_: None)  # `_watch` reads its number from the socket
        try:
            self._begin(config)
            if self._must_stop:
                return
            self._listen_for_commands(config)
            self._start_the_missing()
            self._notifier.ready()
            doors = " ".join(f"{listener.door}={listener.address}" for listener in config.listen)
            log.info("ready", doors=doors, workers=config.workers, pid=os.getpid())
            while not self._must_stop:
                if self._must_reload:
                    self._reload()
                self._checked.rules.refresh()
                self._start_the_missing()
                self._watch()
        finally:
            self._stop()

    def _begin(self, config: Config) -> None:
        try:
            self._adopt(check_servable(config))
        except MilterdError as error:
            if not config.web.address:
                raise
            self._adopt(check_servable(dataclasses.replace(config, web=WebSettings())))
            log.error("cannot serve the web pages; mail is served without them", cause=error)

    def _listen_for_commands(self, config: Config) -> None:
        try:
            self._control = [control.listen_for_commands(config.file)] if config.file else []
        except OSError as error:
            log.warning("`serve --reload` will not work; SIGHUP does", cause=error)

    def _reload(self) -> None:
        self._must_reload, asking, refusal = False, len(self._asking), None
        self._notifier.reloading()
        try:
            self._adopt(check_servable(load_config(self._checked.config.file)))
            log.info("reloaded", workers=self._checked.config.workers)
        except Exception as error:  # whatever it is, the old workers can go on
            refusal = cause_of(error)
            is_bug = not isinstance(error, MilterdError)
            log.error("not reloaded; the old configuration stays", cause=refusal, exc_info=is_bug)
        self._notifier.ready()
        for _ in range(asking):  # those that asked since then get a reload of their own
            control.answer_reload(self._asking.pop(0), refusal)

    def _adopt(self, checked: CheckedConfig) -> None:
        """Serve a configuration, or raise and go on as before."""
        old, new = [child for child in self._children if not child.is_leaving], list[Child]()
        going, kept = new, self._listening.endpoints
        self._listening.open(checked.endpoints)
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
            self._checked, going, kept = checked, old, checked.endpoints
        finally:
            for child in self._children:
                if child in going:
                    child.dismiss(RETIRE if child.role == "worker" else signal.SIGTERM)
            self._listening.keep_only(kept)
            retiring = [child for child in self._children if child.role == "worker" and child.is_leaving]
            for child in retiring[: -_RETIRING_SETS * max(len(old), len(new), 1)]:
                child.dismiss(signal.SIGTERM)
        configure_logging(checked.config.log, for_good=False)

    def _start(self, role: Role, checked: CheckedConfig) -> Child:
        config = checked.config
        taken = {child.row for child in self._children}
        row = next(row for row in itertools.count(1) if row not in taken) % _ROWS

        def work(supervisor: socket.socket) -> None:
            meter = self._metrics.meter(row)
            _start_logging(config, meter)
            if role == "worker":
                doors = self._listening.hand_over([listener.address for listener in config.listen])
                may_create = config.store not in self._stores_used
                run_worker(checked, doors, meter, supervisor, may_create=may_create)
                return
            address = config.web.address if role == "web" else config.metrics.address
            sockets = next(iter(self._listening.hand_over([address] if address else []).values()), [])
            if role == "web":
                run_pages(checked, sockets, meter, supervisor)
            else:
                run_background(checked, sockets, self._metrics, meter, supervisor)

        share_with_children(config)
        private = [self._signals, self._signal_sender, *self._control, *self._asking]
        private += [child.channel for child in self._children]
        self._children.append(child := fork(role, row, config, work, private))
        return child

    def _start_the_missing(self) -> None:
        config, now = self._checked.config, time.monotonic()
        wanted: dict[Role, int] = {
            "worker": config.workers,
            "background": is_resident(config) or now > self._expire_at,
            "web": bool(config.web.address),
        }
        # Only workers overlap with those that are leaving: there are never two learners.
        present = [child.role for child in self._children if child.role != "worker" or not child.is_leaving]
        for role, number in wanted.items():
            for _ in range(number - present.count(role) if now >= self._restart_at[role] else 0):
                try:
                    self._start(role, self._checked)
                except OSError as error:
                    log.error("cannot start a process", role=role, cause=error)
                    self._restart_at[role] = now + _RESTART_SECONDS[role]
        if wanted["background"]:
            self._expire_at = now + EXPIRY_SECONDS

    def _watch(self) -> None:
        """Wait a moment for a signal or a heartbeat, and take note of children that have ended or hung."""
        channels = [child.channel for child in self._children if child.channel.fileno() >= 0]
        readable, _, _ = select.select(
            [self._signals, *self._control, *channels], [], [], self._notifier.interval
        )
        if self._signals in readable:
            received = self._signals.recv(4096)
            self._must_stop |= signal.SIGTERM in received or signal.SIGINT in received
            self._must_reload |= signal.SIGHUP in received
        for listening in self._control:
            if listening in readable and (command := control.accept_reload(listening)):
                self._asking.append(command)
                self._must_reload = True
        now = time.monotonic()
        for child in list(self._children):
            if child.channel in readable:
                child.hear()
            if child.state == SCORING:
                self._stores_used.add(child.config.store)
            if ending := child.ending():
                self._children.remove(child)
                has_finished = child.role == "background" and ending == CLEAN_EXIT
                if not (has_finished or child.is_leaving or self._must_stop):
                    log.error("a process died", role=child.role, pid=child.pid, cause=ending)
                    self._metrics.meter().fault("process_died")
                    self._restart_at[child.role] = child.started + _RESTART_SECONDS[child.role]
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
