import re
import tomllib
from pathlib import Path

import pytest

from milterd.admin.snippets import postfix_lines
from milterd.config import Config
from milterd.config.endpoint import Endpoint
from milterd.config.schema import build
from milterd.config.scoring import BayesSettings
from milterd.errors import ConfigError
from tests.rigs.doors import listener_for

MANUAL = Path(__file__).parents[2] / "docs" / "deploying.md"


def test_the_manual_has_the_very_lines_for_every_door():
    doors = set()
    for toml, where, printed in re.findall(
        r"```toml\n([^`]*)```\n\n(In .*)\n\n```\n([^`]*)```", MANUAL.read_text()
    ):
        (listener,) = build(Config, tomllib.loads(toml), MANUAL.name, MANUAL.parent).listen
        lines = postfix_lines(listener)
        assert tuple(printed.splitlines()) == (lines.main_cf if "main.cf" in where else lines.master_cf)
        assert not (lines.main_cf and lines.master_cf)
        assert ("comment out" in where) == lines.replaces_smtp_service
        doors.add(listener.door)
    assert doors == {"front", "before-queue", "after-queue", "lmtp", "milter"}


def test_beside_another_filter_postfix_leaves_that_filters_flag():
    lines = postfix_lines(listener_for("milter"), Config(bayes=BayesSettings(flag=False)))
    assert "x-spam-probability" in str(lines.main_cf)
    assert "x-spam-flag" not in str(lines.main_cf)


def test_a_socket_in_the_queue_directory_is_named_so_that_a_chroot_finds_it():
    listener = listener_for("milter", address=Endpoint(path=Path("/var/spool/postfix/milterd/socket")))
    assert "smtpd_milters = unix:milterd/socket" in postfix_lines(listener).main_cf


def test_a_socket_that_postfix_cannot_use_is_refused():
    with pytest.raises(ConfigError, match="needs host:port"):
        postfix_lines(listener_for("after-queue", address=Endpoint(path=Path("/run/milterd.sock"))))
