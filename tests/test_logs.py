import json
import logging
import sys

import pytest
import structlog

from milterd.config.serving import LogSettings
from milterd.logs import configure_logging

HOSTILE = "a\nerror forged=1 \x1b[2J\udcff"


@pytest.fixture(autouse=True)
def _restore_logging(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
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
    assert (theirs["source"], theirs["exception"]) == ("asyncio", "ValueError: why")


def test_a_log_on_a_full_disk_raises_nothing(monkeypatch):
    class Full(list):
        def write(self, line):
            self.append(line)
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(sys, "stderr", full := Full())
    configure_logging(LogSettings())
    structlog.get_logger().info("message")
    assert len(full) == 1
