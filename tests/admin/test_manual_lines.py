"""The manual's commands do to a site just what `init` does, so what is tested of one holds for both."""

import re
import tomllib
from pathlib import Path

import pytest

from milterd.admin import dovecot_snippets as snippets
from milterd.admin.init.plan import DOVECOT_LMTP
from milterd.admin.postfix.connect import header_checks_text, needs_header_checks, with_door
from milterd.admin.postfix.names import HEADER_CHECKS, typed
from milterd.admin.postfix.setup import PostfixSetup, Service, words
from milterd.config import Config
from milterd.config.endpoint import Endpoint
from milterd.config.schema import build
from milterd.config.scoring import BayesSettings
from milterd.errors import ConfigError
from tests.rigs.doors import listener_for
from tests.rigs.host import Host

MANUAL = Path(__file__).parents[2] / "docs" / "deploying.md"
THEIRS = [
    "smtpd_milters = unix:opendkim/sock",
    "non_smtpd_milters = $smtpd_milters",
    "header_checks = regexp:/etc/postfix/attachments",
    "lmtp_header_checks = regexp:/etc/postfix/private",
]


def meaning(setup):
    """Without what differs only in how it is written."""
    services = {
        key: (service.lines()[0], {name: words(value) for name, value in service.options.items()})
        for key, service in setup.services.items()
    }
    return {name: words(setup.value(name)) for name in setup.main}, services


@pytest.mark.parametrize("main_cf", [[], THEIRS], ids=["plain", "customised"])
@pytest.mark.parametrize("heading", ["LMTP", "Milter", "After the queue", "Before the queue", "Front"])
def test_the_manuals_commands_give_what_init_gives(heading, main_cf):
    section = MANUAL.read_text().split(f"\n## {heading}\n")[1]
    toml, commands = (re.search(rf"(?s)```{kind}\n(.*?)```", section)[1] for kind in ("toml", "sh"))
    config = build(Config, tomllib.loads(toml), MANUAL.name, MANUAL.parent)
    with Host(main_cf) as host:
        etc = host.postfix.folder / "etc"
        host.ask("postconf", "-F", "*/inet/service=smtp", "*/*/chroot=y", "*/inet/process_limit=7")
        host.ask("postconf", "-P", "smtp/inet/smtpd_helo_required=yes")
        before = PostfixSetup.read(etc)
        host.ask("sh", "-ec", commands.replace("/etc/postfix", str(etc)))
        assert meaning(PostfixSetup.read(etc)) == meaning(
            with_door(before, config.listen[0], before.port_25())
        )
        if needs_header_checks(config):
            assert (etc / HEADER_CHECKS).read_text() == header_checks_text(config)


@pytest.mark.parametrize("version", [snippets.V2_3, snippets.V2_4])
def test_the_manual_shows_dovecots_lines(version):
    lines = snippets.master_user_settings(version=version) + snippets.sieve_settings(version=version)
    for block in (lines + snippets.lmtp_listener(DOVECOT_LMTP, version), snippets.sieve_rule()):
        assert f"\n{block}```" in MANUAL.read_text()


def test_beside_another_filter_postfix_leaves_that_filters_flag():
    text = header_checks_text(Config(bayes=BayesSettings(flag=False)))
    assert ("x-spam-probability" in text, "x-spam-flag" in text) == (True, False)


def test_a_socket_in_the_queue_directory_is_named_so_that_a_chroot_finds_it():
    assert typed(Endpoint(path=Path("/var/spool/postfix/milterd/socket"))) == "unix:milterd/socket"


def test_a_socket_that_postfix_cannot_use_is_refused():
    listener = listener_for("after-queue", address=Endpoint(path=Path("/run/milterd.sock")))
    with pytest.raises(ConfigError, match="needs host:port"):
        with_door(PostfixSetup(), listener, [Service("smtp", "inet", "smtpd")])
