"""Logs: one line an event on standard error, readable or JSON.

Text from mail cannot start a line or steer a terminal, and a log that cannot be written holds up nothing.
"""

import json
import logging
import sys
import time
from functools import lru_cache

import structlog
from structlog.typing import EventDict, WrappedLogger

from milterd.config.serving import LogSettings


class _StandardError:
    def write(self, line: str) -> None:
        try:
            sys.stderr.write(line + "\n")  # one write, so that workers' lines do not interleave
        except OSError:  # a full disk or a closed pipe
            return

    debug = info = warning = error = critical = write


class _LibraryRecords(logging.Handler):
    """Gives what libraries log the same form as our own lines."""

    def emit(self, record: logging.LogRecord) -> None:
        details = {"exc_info": record.exc_info} if record.exc_info else {}
        structlog.get_logger().error(record.getMessage(), source=record.name, **details)


def configure_logging(settings: LogSettings, *, for_good: bool = True) -> None:
    """Unless `for_good` is false, each logger keeps the form that it is first used with, which is faster."""
    structlog.configure(
        processors=[
            structlog.processors.format_exc_info,
            _as_json if settings.format == "json" else _as_text,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(settings.level),
        logger_factory=lambda *_: _StandardError(),
        cache_logger_on_first_use=for_good,
    )
    logging.basicConfig(handlers=[_LibraryRecords()], level=logging.ERROR, force=True)


@lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


def _as_json(_: WrappedLogger, level: str, event: EventDict) -> str:
    return _to_json({"time": _timestamp(int(time.time())), "level": level, **event})


_to_json = json.JSONEncoder(default=str).encode


def _as_text(_: WrappedLogger, level: str, event: EventDict) -> str:
    what = str(event.pop("event"))
    words = [_timestamp(int(time.time())), level, what if what.isprintable() else repr(what)]
    for key, value in event.items():
        text = str(value)
        is_plain = text.isprintable() and " " not in text and "'" not in text and '"' not in text
        words.append(f"{key}={text}" if is_plain else f"{key}={text!r}")
    return " ".join(words)
