"""Fixtures that several packages share, and the rule that no test is skipped."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from milterd.config import Config
from milterd.config.dkim import DkimSettings
from milterd.config.scoring import StoreSettings
from tests.rigs.dovecot import Dovecot
from tests.rigs.postgres import Postgres


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _never_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _never_skipped((yield))


def _never_skipped(report):
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"a skipped test fails the run: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def dovecot():
    with Dovecot() as server:
        yield server


@pytest.fixture
def sqlite_config(tmp_path):
    return Config(store=StoreSettings(path=tmp_path / "counts.db"), dkim=DkimSettings(verify=False))


@pytest.fixture(params=["sqlite", "postgres"])
def either_config(request, sqlite_config):
    """A configuration with an empty store, in each database in turn."""
    if request.param == "sqlite":
        return sqlite_config
    url = request.getfixturevalue("postgres_server").new_database()
    return replace(sqlite_config, store=StoreSettings(url=url))


@pytest.fixture
def command(tmp_path):
    """Run the real `milterd` in `tmp_path`, on the `milterd.toml` there."""
    (tmp_path / "milterd.toml").write_text("[dkim]\nverify = false\n")

    def run(*arguments, stdin="", status=0):
        environment = os.environ | {"MILTERD_CONFIG": "milterd.toml"}
        line = [sys.executable, "-m", "milterd", *map(str, arguments)]
        done = subprocess.run(
            line, cwd=tmp_path, env=environment, input=stdin, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
