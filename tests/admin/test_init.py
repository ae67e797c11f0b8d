"""`init`, its script and `doctor`, on private Postfix and Dovecot instances."""

import json
import os
import pty
import smtplib
import stat
import subprocess
import sys

import pytest

from milterd.addresses import Mailboxes
from milterd.config import load_config
from milterd.junk.accounts import Accounts
from tests.rigs.doors import body_of, letter, values_of
from tests.rigs.host import SERVICE_USER, Host
from tests.rigs.learning import Writer, near_copy
from tests.rigs.ports import wait_for
from tests.rigs.postfix import USERS

ALICE = USERS[0]


def printed(output, title):
    """The lines of one of `init`'s sections."""
    sections = (section.splitlines() for section in output.split("\n\n# "))
    return next((lines[1:] for lines in sections if lines[0].startswith(title)), [])


def train_as_root(host, writer):
    for number, (label, raw) in enumerate(writer.lessons(60)):
        (host.folder / str(label)).mkdir(exist_ok=True)
        (host.folder / str(label) / str(number)).write_bytes(raw)
    host.milterd("train", "--spam", "spam", "--ham", "ham")


def snapshot(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("door", ["milter", "lmtp", "front", "before-queue", "after-queue"])
def test_what_init_prints_passes_doctor_and_delivers_scored_mail(door):
    writer = Writer()
    with Host() as host:
        host.start_dovecot()
        output = host.init(door).stdout
        train_as_root(host, writer)
        host.connect()

        main_cf, master_cf = (printed(output, f"Postfix's {name}") for name in ("main.cf", "master.cf"))
        assert main_cf or master_cf
        assert set(main_cf) <= {line.strip() for line in host.ask("postconf", "-n").splitlines()}
        services = " ".join(line for line in master_cf if not line.startswith("#"))
        assert set(services.split()) <= set(host.ask("postconf", "-M").split())
        assert printed(output, "Dovecot") == (host.folder / "dovecot.conf").read_text().splitlines()
        assert printed(output, "Sieve") == (host.folder / "milterd.sieve").read_text().splitlines()

        daemon = host.start()
        report = host.milterd("doctor", "--json", "--send", ALICE).stdout
        findings = [json.loads(line) for line in report.splitlines()]
        advice = [finding["subject"] for finding in findings if finding["level"] != "ok"]
        assert advice == (["certificate"] if door == "front" else [])
        assert {"store", "listener", "Postfix", "Dovecot", "IMAP"} <= {one["subject"] for one in findings}
        assert findings[-1]["text"] == f"it was flagged, and reached Junk of {ALICE}"

        ham = writer.write("work", "X-Spam-Flag: YES\r\nX-Spam-Probability: 1.0000\r\n")
        folder, copy = host.send(ham, ALICE)
        (probability,) = values_of("X-Spam-Probability", copy)
        assert (folder, float(probability) < 0.5, body_of(copy)) == ("INBOX", True, body_of(ham))
        assert host.send(writer.write("pills"), ALICE)[0] == "Junk"
        with pytest.raises(smtplib.SMTPRecipientsRefused):
            host.send(ham, "someone@elsewhere.example")
        assert daemon.stop() == 0
        assert " error " not in daemon.log()


def test_beside_another_filter_its_flag_stays_and_only_users_moves_teach():
    old_rule = 'require "fileinto"; if header :is "X-Spam-Flag" "YES" { fileinto "Junk"; }'
    writer = Writer()
    with Host(dovecot="protocol lmtp {\n  mail_plugins = sieve\n}") as host:
        host.dovecot.home(ALICE).mkdir()
        (host.dovecot.home(ALICE) / ".dovecot.sieve").write_text(old_rule)
        subprocess.run(["chown", "-R", "nobody", host.dovecot.home(ALICE)], check=True)
        host.start_dovecot()
        assert "sieve" not in host.init("milter", "--beside").stdout
        host.connect()
        host.start()
        train_as_root(host, writer)
        host.milterd("sync")

        def stats():
            return json.loads(host.milterd("stats", "--user", ALICE, "--json").stdout)

        folder, copy = host.send(writer.write("pills"), ALICE)
        assert (folder, values_of("X-Spam-Flag", copy)) == ("INBOX", [])
        assert float(values_of("X-Spam-Probability", copy)[0]) > 0.9
        folder, copy = host.send(writer.write("work", "X-Spam-Flag: YES\r\n"), ALICE)
        assert (folder, values_of("X-Spam-Flag", copy)) == ("Junk", ["YES"])
        host.milterd("sync")
        assert stats()["origins"] == {}
        assert [why.startswith("filed in Junk on") for why in stats()["learner"]["skipped"]] == [True]

        missed = writer.write("work")
        host.send(missed, ALICE)
        host.move(ALICE, "INBOX", "Junk")
        host.milterd("sync")
        assert (stats()["origins"], stats()["total"]["missed"]) == ({"correction": 1}, 1)
        wait_for(lambda: stats()["total"]["flagged"] == 1, "the tally of what would have been flagged")
        folder, copy = host.send(near_copy(missed), ALICE)
        assert (folder, float(values_of("X-Spam-Probability", copy)[0]) > 0.9) == ("INBOX", True)
        assert {path.owner() for path in (host.folder / "state").iterdir()} == {SERVICE_USER}


def test_system_accounts_are_listed_without_services_and_are_one_mailbox_with_their_addresses():
    accounts = "first_valid_uid = 1\nuserdb {\n  driver = passwd\n}"
    with Host(
        ["mydestination = $myhostname, localhost, Example.net, hash:/etc/postfix/more"], accounts
    ) as host:
        host.start_dovecot()
        host.init("milter")
        host.connect()
        wait_for((host.dovecot.folder / "run/milterd-userdb").exists, "Dovecot to reload")
        config = load_config(host.folder / "milterd.toml")
        logins, mailbox = set(Accounts(config.imap).logins), Mailboxes(config.addresses).mailbox
        assert "nobody" in host.ask("doveadm", "user", "*").split()
    assert (logins >= set(USERS), logins & {"nobody", SERVICE_USER}) == (True, set())
    assert {mailbox(name) for name in ("dave", "dave@example.net", "Dave+x@mx.example.org")} == {
        "dave@example.net"
    }
    assert mailbox(ALICE) == ALICE


def test_init_edits_no_other_programs_file_and_keeps_secrets_private():
    with Host() as host:
        before = snapshot(host.postfix.folder, host.dovecot.folder)
        output = host.init("lmtp").stdout
        assert snapshot(host.postfix.folder, host.dovecot.folder) == before
        password = (host.folder / "imap.secret").read_text().strip()
        holders = [
            path.name for path, content in snapshot(host.folder).items() if password.encode() in content
        ]
        assert (holders, password in output) == (["imap.secret"], False)
        for name in ("imap.secret", "dovecot-master"):
            assert stat.S_IMODE((host.folder / name).stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["milterd.toml", "imap.secret", "connect.sh"])
def test_init_overwrites_nothing(name):
    with Host() as host:
        (host.folder / name).write_text("mine")
        assert f"{name}: it exists" in host.init("milter", status=1).stderr
        assert snapshot(host.folder) == {host.folder / name: b"mine"}


def test_other_milters_header_checks_and_sieve_scripts_stay():
    theirs = ["smtpd_milters = unix:opendkim/sock", "header_checks = pcre:/etc/postfix/checks"]
    with Host(theirs, "plugin {\n  sieve_before = /etc/dovecot/theirs.sieve\n}") as host:
        output = host.init("milter").stdout
        address = load_config(host.folder / "milterd.toml").listen[0].address
    checks, _, mime, nested, _, milters = sorted(printed(output, "Postfix's main.cf"))
    assert milters == f"smtpd_milters = unix:opendkim/sock, {{ inet:{address}, default_action=accept }}"
    assert checks == "header_checks = $milterd_header_checks, pcre:/etc/postfix/checks"
    assert [mime, nested] == [
        f"{kind}_header_checks = pcre:/etc/postfix/checks" for kind in ("mime", "nested")
    ]
    assert "sieve_before2 = " in output


def test_the_script_keeps_the_smtp_services_columns_and_options_and_can_run_again():
    with Host() as host:
        option = f"127.0.0.1:{host.port}/inet/smtpd_helo_required"
        host.ask("postconf", "-P", f"{option}=yes")
        host.ask("postconf", "-F", "*/inet/chroot=y", "*/inet/process_limit=7")
        original = (host.postfix.folder / "etc/master.cf").read_text()
        host.start_dovecot()
        host.init("after-queue")
        host.connect()
        once = snapshot(host.postfix.folder / "etc"), host.dovecot.configuration.read_text()
        host.connect()
        assert (snapshot(host.postfix.folder / "etc"), host.dovecot.configuration.read_text()) == once
        assert host.ask("postconf", "-Ph", option) == "yes\n"
        assert (host.folder / "before/master.cf").read_text() == original
        assert host.ask("postconf", "-M", f"127.0.0.1:{host.port}/inet").split()[4:7] == ["y", "-", "7"]
        calls = [call for call in host.calls.read_text().splitlines() if " re" in call]
        assert calls == ["systemctl restart milterd", "postfix reload"] * 2


@pytest.mark.parametrize(
    ("door", "failing"),
    [("lmtp", "Dovecot"), ("milter", "postfix check"), ("front", "systemctl restart milterd")],
)
def test_a_script_that_fails_leaves_the_site_as_it_was(door, failing):
    with Host() as host:
        host.start_dovecot()
        host.init(door)
        host.environment["FAILING"] = failing
        if failing == "Dovecot":
            (host.folder / "dovecot.conf").write_text("no_such_setting = 1\n")
        before = snapshot(host.postfix.folder / "etc"), host.dovecot.configuration.read_text()
        with pytest.raises(subprocess.CalledProcessError):
            host.connect()
        assert (snapshot(host.postfix.folder / "etc"), host.dovecot.configuration.read_text()) == before
        assert "systemctl disable milterd" in host.calls.read_text()


def test_the_script_does_not_undo_an_edit_that_was_made_after_init():
    with Host() as host:
        host.start_dovecot()
        host.init("milter")
        host.ask("postconf", "-e", "smtpd_milters = unix:opendkim/sock")
        with pytest.raises(subprocess.CalledProcessError):
            host.connect()
        kept = {name: (host.folder / name).read_text() for name in ("milterd.toml", "imap.secret")}
        host.milterd("init", "--update")
        host.connect()
        assert host.ask("postconf", "-h", "smtpd_milters").startswith("unix:opendkim/sock, { inet:")
        assert kept == {name: (host.folder / name).read_text() for name in kept}
        assert f"User={SERVICE_USER}\n" in (host.folder / "milterd.service").read_text()
        assert "make your change there" in host.milterd("init", "--update", "--beside", status=2).stderr


@pytest.mark.parametrize(
    ("main_cf", "door"),
    [
        ([], "lmtp"),
        (["virtual_transport = virtual"], "milter"),
        (["mailbox_transport = lmtp:inet:127.0.0.1:8024"], "milter"),
        (["virtual_transport = lmtp:192.0.2.1", "lmtp_tls_security_level = encrypt"], "milter"),
        (["transport_maps = inline:{example.org=$virtual_transport}"], "milter"),
    ],
)
def test_the_default_door_is_lmtp_wherever_it_can_take_the_servers_place(main_cf, door):
    with Host(main_cf) as host:
        host.init(None)
        assert load_config(host.folder / "milterd.toml").listen[0].door == door


def test_domains_networks_and_aliases_are_taken_from_postfix():
    with Host() as host:
        etc = host.postfix.folder / "etc"
        (etc / "virtual").write_text("old.example x\nsales@old.example alice\n")
        (etc / "aliases").write_text("root: bob\n")
        (etc / "mailname").write_text("example.org\n")
        host.ask(
            *("postconf", "-e", f"virtual_alias_maps = hash:{etc}/virtual, mysql:{etc}/forwards.cf"),
            *(f"alias_maps = lmdb:{etc}/aliases", f"myorigin = {etc}/mailname"),
            "mydestination = $myhostname, localhost.$mydomain, localhost",
            "mynetworks = 127.0.0.0/8 [::1]/128 !10.0.0.1 10.0.0.0/8 cidr:/etc/more",
        )
        assert f"cannot read the aliases in mysql:{etc}/forwards.cf" in host.init("milter").stderr
        config = load_config(host.folder / "milterd.toml")
        mailbox = Mailboxes(config.addresses).mailbox
    assert config.site.domains == ("example.org", "old.example", "mx.example.org")
    assert [str(network.addresses) for network in config.site.networks] == ["127.0.0.0/8", "::1/128"]
    assert [mailbox("sales@old.example"), mailbox("root@localhost")] == list(USERS[:2])
    assert mailbox("root@example.org") == "root@example.org"


def test_the_front_door_listens_only_where_postfix_did():
    with Host(["inet_interfaces = 127.0.0.5", "inet_protocols = ipv4"]) as host:
        host.ask("postconf", "-F", "*/inet/service=smtp")
        host.milterd("init", "--door", "front")
        assert [str(door.address) for door in load_config(host.folder / "milterd.toml").listen] == [
            "127.0.0.5:25"
        ]


MARKED = "  mailbox Unwanted {\n    special_use = \\Junk\n    auto = %s\n  }\n"


@pytest.mark.parametrize(
    ("folders", "own", "junk"),
    [
        (MARKED % "create", None, "Unwanted"),
        (MARKED % "no", None, "Unwanted"),
        (MARKED % "no", "Spam", "Spam"),
        ("  prefix = INBOX/\n" + MARKED % "no", None, "INBOX/Unwanted"),
        ("  prefix = INBOX/\n", None, "INBOX/Junk"),
    ],
    ids=["automatic", "marked", "the user's own", "marked under a prefix", "under a prefix"],
)
def test_spam_lands_in_the_users_real_junk_folder_which_is_subscribed(folders, own, junk):
    with Host(special_folders=folders) as host:
        host.start_dovecot()
        host.init("lmtp")
        host.connect()
        wait_for((host.dovecot.folder / "run/milterd-userdb").exists, "Dovecot to reload")
        with host.dovecot.client(ALICE) as client:
            if own:
                client.create_folder(own)
                client.subscribe_folder(own)
            host.dovecot.deliver(ALICE, letter(headers=b"X-Spam-Flag: YES\r\n"))
            assert {name for _, _, name in client.list_folders()} == {"INBOX", junk}
            assert junk in {name for _, _, name in client.list_sub_folders()}
        assert len(host.dovecot.messages(ALICE, junk)) == 1


def test_the_master_user_logs_in_under_a_default_realm_and_the_sites_plugins_stay():
    theirs = "auth_default_realm = example.org\nprotocol lmtp {\n  mail_plugins = quota\n}"
    with Host(dovecot=theirs) as host:
        host.start_dovecot()
        host.init("lmtp")
        host.connect()
        host.start()
        assert f"ok IMAP: {ALICE}: Junk is Junk; Trash is Trash" in host.findings()
        assert host.ask("doveconf", "-f", "protocol=lmtp", "-h", "mail_plugins").split() == ["quota", "sieve"]


@pytest.mark.parametrize("transport", ["virtual", "lmtp:unix:private/dovecot"])
def test_init_says_so_if_delivery_may_not_run_the_sieve_rule(transport):
    with Host([f"virtual_transport = {transport}"]) as host:
        assert ("does not deliver by LMTP" in host.init("milter").stderr) == (transport == "virtual")


def test_where_postfix_delivers_by_its_private_socket_dovecot_is_given_a_port():
    with Host(dovecot="service lmtp {\n  inet_listener lmtp {\n    port = 0\n  }\n}") as host:
        host.ask(
            "postconf", "-e", "virtual_transport = virtual", "mailbox_transport = lmtp:unix:private/dovecot"
        )
        output = host.init(None).stdout
    assert printed(output, "Postfix's main.cf")[0].startswith(
        "mailbox_transport = milterd-lmtp:inet:127.0.0.1:"
    )
    assert "virtual_transport" not in output
    assert ("lmtp_fallback_relay=127.0.0.1:24\n" in output, "port = 24\n" in output) == (True, True)


@pytest.mark.parametrize(
    ("postconf", "arguments", "cause"),
    [
        ("-e content_filter=spamassassin", ["milter"], "choose --door lmtp"),
        ("-e content_filter=amavis:[127.0.0.1]:10024", ["after-queue"], "has a content_filter already"),
        ("-e smtpd_proxy_filter=127.0.0.1:10024", ["before-queue"], "has a smtpd_proxy_filter already"),
        ("-F */inet/command=postscreen", ["front"], "runs postscreen"),
        (
            "-e smtpd_milters=inet:localhost:8891",
            ["lmtp", "--address", "127.0.0.1:8891"],
            "uses 127.0.0.1:8891",
        ),
        ("-n", ["before-queue", "--forward", "192.0.2.1:10031"], "must be on loopback"),
        ("-e smtpd_tls_cert_file=/etc/ssl/mx.pem", ["front"], "--certificate"),
        ("-e virtual_transport=virtual", ["lmtp"], "would change where mail goes"),
        ("-n", ["front", "--smtp-service", "other"], 'no "other inet" service'),
        ("-n", ["milter", "--forward", "127.0.0.1:1"], "a milter has no next hop"),
        ("-n", ["milter", "--address", "nowhere"], "neither host:port"),
        ("-n", ["milter", "--imap", "mail.example.org"], "--imap"),
    ],
)
def test_init_refuses_what_would_break_the_host_and_writes_nothing(postconf, arguments, cause):
    with Host() as host:
        host.ask("postconf", *postconf.split())
        (line,) = host.init(*arguments, status=1).stderr.splitlines()
        assert cause in line
        assert not list(host.folder.iterdir())


def test_on_a_terminal_init_asks_for_the_door_even_with_no_postfix_or_dovecot(tmp_path):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"LMTP\n")
    command = [
        sys.executable,
        "-m",
        "milterd",
        "--config",
        tmp_path / "new/milterd.toml",
        "init",
        "--no-imap",
    ]
    nowhere = {"MAIL_CONFIG": str(tmp_path), "CONFIG_FILE": str(tmp_path / "none")}
    output = subprocess.check_output(command, stdin=terminal, env=os.environ | nowhere, text=True)
    os.close(keyboard)
    os.close(terminal)
    config = load_config(tmp_path / "new/milterd.toml")
    assert "Which door?" in output
    assert (config.listen[0].door, config.imap) == ("lmtp", None)
    assert "found no Postfix here" in (tmp_path / "new/connect.sh").read_text()


@pytest.mark.parametrize(("dovecot", "mailbox"), [("", "ann-marie"), ("recipient_delimiter = -+", "ann")])
def test_a_tag_starts_only_where_it_does_for_dovecot_too(dovecot, mailbox):
    with Host(["recipient_delimiter = +-"], dovecot) as host:
        host.init("lmtp")
        mailboxes = Mailboxes(load_config(host.folder / "milterd.toml").addresses)
    assert mailboxes.mailbox("ann-marie+shop@example.org") == f"{mailbox}@example.org"
