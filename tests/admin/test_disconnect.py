"""`disconnect` takes out what `connect.sh` put in, today's or the first release's, and nothing else."""

import pytest

from milterd.config import load_config
from tests.rigs.host import Host
from tests.rigs.old_lines import apply_old_lines

DOORS = ["milter", "lmtp", "front", "before-queue", "after-queue"]
THEIRS = [
    "smtpd_milters = unix:opendkim/sock",
    "non_smtpd_milters = $smtpd_milters",
    "header_checks = regexp:/dev/null",
    "lmtp_destination_recipient_limit = 1",
]


def edit(host):
    host.ask("postconf", "-e", "message_size_limit = 123456")
    host.ask("postconf", "-P", "*/inet/smtpd_helo_required=yes")


@pytest.mark.parametrize("main_cf", [[], THEIRS], ids=["plain", "customised"])
@pytest.mark.parametrize("door", DOORS)
def test_the_site_is_as_before_with_its_later_edits(door, main_cf):
    with Host(main_cf) as host:
        host.ask("postconf", "-F", "*/inet/chroot=y", "*/inet/process_limit=7")
        saved = {file: file.read_bytes() for file in (host.postfix.folder / "etc").iterdir()}
        edit(host)
        expected = host.settings()
        for file, content in saved.items():
            file.write_bytes(content)
        host.postfix.settle()
        host.start_dovecot()
        host.init(door)
        host.connect()
        edit(host)
        connected = host.settings()
        assert "postconf" in host.milterd("disconnect", "--dry-run").stdout
        assert host.settings() == connected != expected
        host.milterd("disconnect")
        assert host.settings() == expected
        assert "systemctl stop milterd.service" in host.calls.read_text()


def test_a_milter_or_a_table_that_was_added_later_stays():
    with Host() as host:
        host.start_dovecot()
        host.init("milter")
        host.connect()
        added = {"smtpd_milters": "inet:127.0.0.1:8891", "header_checks": "regexp:/dev/null"}
        for name, value in added.items():
            host.ask("postconf", "-e", f"{name} = {host.ask('postconf', '-h', name).strip()}, {value}")
        host.milterd("disconnect")
        assert host.ask("postconf", "-xh", *added, "mime_header_checks").split() == [
            *added.values(),
            "regexp:/dev/null",
        ]


@pytest.mark.parametrize("door", DOORS)
def test_the_first_releases_lines_are_taken_out_or_brought_up_to_date(door):
    with Host() as host:
        host.ask("postconf", "-F", "*/inet/chroot=y", "*/inet/process_limit=7")
        host.start_dovecot()
        host.init(door)
        plain = host.settings()
        host.connect()
        today = host.settings()
        listener = load_config(host.folder / "milterd.toml").listen[0]

        host.milterd("disconnect")
        apply_old_lines(host, listener)
        host.milterd("disconnect")
        assert host.settings() == plain

        apply_old_lines(host, listener)
        host.milterd("init", "--update")
        host.connect()
        assert host.settings() == today


def test_a_disconnect_that_fails_leaves_the_site_connected():
    with Host() as host:
        host.start_dovecot()
        host.init("lmtp")
        host.connect()
        connected = host.settings()
        host.environment["FAILING"] = "postfix reload"
        assert "could not disconnect" in host.milterd("disconnect", status=1).stderr
        assert host.settings() == connected
