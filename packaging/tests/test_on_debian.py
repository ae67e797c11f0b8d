"""A server's whole life with the package, as the manual tells it, under a live systemd."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.rigs.debian import Debian
from tests.rigs.learning import Writer, near_copy
from tests.rigs.ports import wait_for
from tests.rigs.postfix import USERS

ALICE, BOB, _ = USERS
SETTINGS = "postconf -n; postconf -M | sort; doveconf -n | grep -v '^#'; ls /etc/postfix"
TOML = "/etc/milterd/milterd.toml"
REALM_AND_LAST_LOGIN = {
    "bookworm": b"""
auth_default_realm = example.org
protocol imap {
  mail_plugins = last_login
}
plugin {
  last_login_dict = file:%h/last-login
}
""",
    "trixie": b"""
auth_default_domain = example.org
protocol imap {
  mail_plugins = last_login
}
last_login {
  dict file {
    path = %{home}/last-login
  }
}
""",
}


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """The one that was built, and the same as a later release."""
    folder = tmp_path_factory.mktemp("packages")
    (built,) = (Path(__file__).parents[2] / "dist").glob("milterd_*.deb")
    shutil.copy(built, folder / "milterd.deb")
    repack = (
        "dpkg-deb -R milterd.deb tree; sed -i 's/^Version: .*/&.1/' tree/DEBIAN/control; "
        "dpkg-deb -Znone -b tree later.deb; rm -r tree"
    )
    subprocess.run(["sh", "-ec", repack], cwd=folder, check=True)
    return folder


@pytest.fixture(params=["bookworm", "trixie"])
def server(request, packages):
    with Debian(request.param) as booted:
        shutil.copytree(packages, booted.root / "srv/packages")
        booted.run("dpkg -i /srv/packages/milterd.deb")
        yield booted


def test_it_installs_filters_learns_upgrades_and_purges(server):
    writer, before = Writer(), server.run(SETTINGS)
    server.run("milterd init; sh /etc/milterd/connect.sh; milterd doctor")
    assert f"it was flagged, and reached Junk of {ALICE}" in server.run(f"milterd doctor --send {ALICE}")
    assert "milterd-lmtp:" in server.run("postconf virtual_transport")

    server.run(f"cp {TOML} /root/sound; sed -i 's/^workers/wokers/' {TOML}")
    server.run("systemctl reload milterd", status=1)
    wait_for(lambda: "wokers" in server.run("journalctl -p warning -t milterd"), "the cause in the journal")
    server.run(f"sed 's/^master_user/interval = 1\\n&/' /root/sound >{TOML}; systemctl reload milterd")

    for label, raw in writer.lessons(60):
        server.run(f"mkdir -p /root/{label}; cat >$(mktemp -p /root/{label})", stdin=raw)
    server.run("milterd train --spam /root/spam --ham /root/ham; milterd sync; systemctl restart milterd")
    server.send(spam := writer.write("pills"), ALICE)
    server.send(missed := writer.write("work"), ALICE)
    assert [server.filed(ALICE, raw)["mailbox"] for raw in (spam, missed)] == ["Junk", "INBOX"]

    server.run(f"doveadm move -u {ALICE} Junk mailbox INBOX all")

    def is_learned():
        return json.loads(server.run(f"milterd stats --user {ALICE} --json"))["total"]["missed"]

    wait_for(is_learned, "the learner", 90)
    started = server.run("systemctl show -p MainPID milterd")
    server.run(
        "dpkg -i /srv/packages/later.deb; milterd init --update; sh /etc/milterd/connect.sh; milterd doctor"
    )
    assert server.run("systemctl show -p MainPID milterd") != started
    server.send(again := near_copy(missed), ALICE, BOB)
    assert [server.filed(user, again)["mailbox"] for user in (ALICE, BOB)] == ["Junk", "INBOX"]

    server.run("dpkg --purge milterd")
    assert server.run(SETTINGS) == before
    assert (
        server.run("find /etc /usr /var/lib -name 'milterd*'; systemctl is-active milterd || true")
        == "inactive\n"
    )
    server.send(plain := writer.write("pills"), BOB)
    assert server.filed(BOB, plain) == {"mailbox": "INBOX", "hdr.x-spam-probability": ""}


def test_every_door_works_on_a_server_with_one_address_a_default_realm_and_last_login(server):
    """Postfix then connects from that address, unless it is told not to. It exists only in this container."""
    server.run("cat >>/etc/dovecot/local.conf", stdin=REALM_AND_LAST_LOGIN[server.release])
    server.run("ip address add 192.0.2.25/32 dev lo")
    server.run(
        "postconf -e inet_interfaces=192.0.2.25 smtpd_tls_cert_file=; systemctl restart postfix dovecot"
    )
    before = server.run(SETTINGS)
    for door in ("lmtp", "milter", "after-queue", "before-queue", "front"):
        server.run(f"milterd init --door {door}; sh /etc/milterd/connect.sh")
        assert "it was flagged" in server.run(f"milterd doctor --send {BOB}")
        server.run("milterd disconnect; rm -r /etc/milterd; systemctl reset-failed")
        assert server.run(SETTINGS) == before
    assert server.run("find /srv/mail -name last-login") == ""
    server.run(f"""python3 -c 'import imaplib; imaplib.IMAP4("127.0.0.1").login("{BOB}", "secret")'""")
    wait_for(lambda: server.run("find /srv/mail -name last-login"), "the user's own login to be noted")
