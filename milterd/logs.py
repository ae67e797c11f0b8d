"""Logs: one line an event on standard error, readable or JSON.

Text from mail cannot start a line or steer a terminal. An error from a library appears without its text,
which could quote mail or a password. A log that cannot be written holds up nothing.
"""

import json
import logging
import os
import select
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from queue import SimpleQueue

import structlog
from structlog.typing import EventDict, WrappedLogger

from milterd.config.serving import LogSettings
from milterd.errors import cause_of

_STANDARD_ERROR = 2
_MOST_WAITING = 5_000
_BATCH_SECONDS = 0.1
_FLUSH_SECONDS = 2
# sd-daemon(3): the journal takes a line's priority from its start.
_PRIORITIES = {"debug": "<7>", "info": "<6>", "warning": "<4>", "error": "<3>", "critical": "<2>"}

_SCALARS = frozenset((str, int, float, bool))
_Renderer = Callable[[WrappedLogger, str, EventDict], str]


class _Direct:
    """For a command: each line is written at once."""

    def write(self, line: str) -> None:
        with suppress(OSError):  # a full disk or a closed pipe
            sys.stderr.write(line + "\n")

    debug = info = warning = error = critical = write

    def flush(self) -> None:
        """Nothing waits."""


class _Batched:
    """For the daemon: a thread writes, so that nothing else waits. What it cannot write is dropped."""

    def __init__(self, on_dropped: Callable[[int], None]) -> None:
        self._waiting = SimpleQueue[str | threading.Event]()
        self._on_dropped = on_dropped
        self._dropped = 0
        threading.Thread(target=self._keep_writing, name="log", daemon=True).start()

    def write(self, line: str) -> None:
        if self._waiting.qsize() < _MOST_WAITING:
            self._waiting.put(line)
        else:
            self._drop(1)

    debug = info = warning = error = critical = write

    def flush(self) -> None:
        self._waiting.put(written := threading.Event())
        written.wait(_FLUSH_SECONDS)

    def _drop(self, lines: int) -> None:
        self._dropped += lines
        self._on_dropped(lines)

    def _keep_writing(self) -> None:
        while True:
            batch = [self._waiting.get()]
            batch += [self._waiting.get() for _ in range(self._waiting.qsize())]
            text = "".join([f"{line}\n" for line in batch if isinstance(line, str)])
            if self._write_out(text.encode(errors="backslashreplace")) and self._dropped:
                dropped, self._dropped = self._dropped, 0
                structlog.get_logger().error("log lines were dropped", lines=dropped)
            for flushed in batch:
                if isinstance(flushed, threading.Event):
                    flushed.set()
            time.sleep(_BATCH_SECONDS)

    def _write_out(self, data: bytes) -> bool:
        at = 0
        try:
            while at < len(data):
                # Whole lines, in pieces so small that a pipe never mixes them with another process's.
                end = data.rfind(b"\n", at, at + select.PIPE_BUF) + 1 or data.index(b"\n", at) + 1
                at += os.write(_STANDARD_ERROR, data[at:end])
        except OSError:
            self._drop(data.count(b"\n", at))
        return at == len(data)


_output: _Direct | _Batched = _Direct()


def log_in_batches(on_dropped: Callable[[int], None]) -> None:
    """Call it in each process, before `configure_logging`; and `flush_log` before the process ends."""
    global _output
    _output = _Batched(on_dropped)


def flush_log() -> None:
    _output.flush()


def configure_logging(settings: LogSettings, *, for_good: bool = True) -> None:
    """Unless `for_good` is false, each logger keeps the form that it is first used with, which is faster."""
    render: _Renderer = _as_json if settings.format == "json" else _as_text
    structlog.configure(
        processors=[_describe_exception, partial(_with_priority, render) if is_journal() else render],
        wrapper_class=structlog.make_filtering_bound_logger(settings.level),
        logger_factory=lambda *_: _output,
        cache_logger_on_first_use=for_good,
    )
    logging.basicConfig(handlers=[_LibraryRecords()], level=logging.ERROR, force=True)
    # Python itself would print these with their text.
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: _log_uncaught(error)
    threading.excepthook = lambda uncaught: _log_uncaught(uncaught.exc_value)
    sys.unraisablehook = lambda uncaught: _log_uncaught(uncaught.exc_value)


def is_journal() -> bool:
    """Whether standard error goes to systemd's journal; see systemd.exec(5)."""
    with suppress(OSError):
        stream = os.fstat(_STANDARD_ERROR)
        return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    return False


class _LibraryRecords(logging.Handler):
    """Says where a library logged an error, but not its words."""

    def emit(self, record: logging.LogRecord) -> None:
        where = f"{record.filename}:{record.lineno}"
        structlog.get_logger().error(
            "a library reported an error", source=record.name, at=where, exc_info=record.exc_info
        )


def _log_uncaught(error: BaseException | None) -> None:
    structlog.get_logger().error("an unexpected error", exc_info=error)


def _describe_exception(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    if given := event.pop("exc_info", None):
        error = given[1] if isinstance(given, tuple) else sys.exception() if given is True else given
        if error is not None:
            event["exception"] = "; after ".join(map(_kind_and_frames, _chain(error)))
    return event


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _kind_and_frames(error: BaseException) -> str:
    kind, cause = type(error).__name__, cause_of(error)
    frames = [
        f"{'/'.join(frame.f_code.co_filename.split('/')[-2:])}:{line} {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return " < ".join([kind if cause == kind else f"{kind}: {cause}", *reversed(frames[-20:])])


def _plain(value: object) -> str:
    return cause_of(value) if isinstance(value, BaseException) else str(value)


def _with_priority(render: _Renderer, logger: WrappedLogger, level: str, event: EventDict) -> str:
    return _PRIORITIES[level] + render(logger, level, event)


@lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


def _as_json(_: WrappedLogger, level: str, event: EventDict) -> str:
    return _to_json({"time": _timestamp(int(time.time())), "level": level, **event})


_to_json = json.JSONEncoder(default=_plain).encode


def _as_text(_: WrappedLogger, level: str, event: EventDict) -> str:
    what = str(event.pop("event"))
    start = f"{_timestamp(int(time.time()))} {level} {what if what.isprintable() else repr(what)}"
    if _SCALARS.issuperset(map(type, event.values())):  # as on a message's line, where one check serves all
        pairs = "".join([f" {key}={value}" for key, value in event.items()])
        if _needs_no_quotes(pairs, spaces=len(event)):
            return start + pairs
    texts = {key: _plain(value) for key, value in event.items()}
    return start + "".join(
        f" {key}={text if _needs_no_quotes(text) else repr(text)}" for key, text in texts.items()
    )


def _needs_no_quotes(text: str, spaces: int = 0) -> bool:
    return text.isprintable() and text.count(" ") == spaces and "'" not in text and '"' not in text
