import json
import logging
import os
import subprocess
import sys
import threading

import pytest
import structlog

from milterd.config.serving import LogSettings
from milterd.logs import configure_logging

HOSTILE = "a\nerror forged=1 \x1b[2J\udcff"


@pytest.fixture(autouse=True)
def _restore_logging(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    for module, hook in ((sys, "excepthook"), (sys, "unraisablehook"), (threading, "excepthook")):
        monkeypatch.setattr(module, hook, getattr(module, hook))
    level = logging.root.level
    yield
    logging.root.setLevel(level)
    structlog.reset_defaults()


def test_text_from_mail_stays_one_quoted_value(capsys):
    configure_logging(LogSettings())
    structlog.get_logger().info("message", size=3, sender=HOSTILE)
    assert capsys.readouterr().err.endswith(f"Z info message size=3 sender={HOSTILE!r}\n")


def test_json_lines_keep_any_text_and_take_in_the_libraries_errors(capsys):
    configure_logging(LogSettings(format="json", level="warning"))
    structlog.get_logger().info("left out")
    structlog.get_logger().warning("message", sender=HOSTILE)
    logging.getLogger("asyncio").error("broke", exc_info=ValueError("why"))
    ours, theirs = map(json.loads, capsys.readouterr().err.splitlines())
    assert (ours["level"], ours["sender"]) == ("warning", HOSTILE)
    assert (theirs["source"], theirs["exception"]) == ("asyncio", "ValueError")


def test_a_log_on_a_full_disk_raises_nothing(monkeypatch):
    class Full(list):
        def write(self, line):
            self.append(line)
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(sys, "stderr", full := Full())
    configure_logging(LogSettings())
    structlog.get_logger().info("message")
    assert len(full) == 1


@pytest.mark.parametrize(
    "failure",
    [
        "log.error('failed', cause=ValueError(secret))",
        "log.error('failed', exc_info=OSError(5, secret, secret))",
        "try: int(secret)\nexcept ValueError: log.exception('failed')",
        "try: int(secret)\nexcept ValueError as error: raise MilterdError('ours') from error",
        "raise ExceptionGroup(secret, [KeyError(secret)])",
        "threading.Thread(target=int, args=[secret]).start()",
        "type('Doomed', (), {'__del__': lambda _: int(secret)})()",
        "logging.getLogger('library').error(secret + '%s', secret)",
        "async def main(): asyncio.get_running_loop().call_soon(int, secret)\nasyncio.run(main())",
    ],
)
def test_no_error_from_elsewhere_brings_its_text_into_the_log(failure):
    program = f"""
import asyncio, logging, threading, structlog
from milterd.errors import MilterdError
from milterd.logs import LogSettings, configure_logging
configure_logging(LogSettings())
log, secret = structlog.get_logger(), "hunter2"
{failure}
"""
    logged = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert (logged.count("Z error "), logged.count("\n")) == (1, 1)
    assert "hunter2" not in logged


def test_only_the_journal_gets_priorities(capsys, monkeypatch):
    stream = os.fstat(2)
    for journal, start in ((f"{stream.st_dev}:{stream.st_ino}", "<4>2"), ("1:1", "2")):
        monkeypatch.setenv("JOURNAL_STREAM", journal)
        configure_logging(LogSettings(), for_good=False)
        structlog.get_logger().warning("careful")
        assert capsys.readouterr().err.startswith(start)
