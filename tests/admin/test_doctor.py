"""Each fault that `doctor` knows is caused here, and must be named with a way to mend it."""

import datetime
import os
import pwd
import shutil
import socket
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from milterd.admin.doctor import doors, examine
from milterd.config import load_config
from milterd.filter import Filter
from tests.rigs.command import milterd
from tests.rigs.daemon import Daemon, door_toml
from tests.rigs.dns import DnsStub
from tests.rigs.dovecot import Dovecot
from tests.rigs.learning import Writer
from tests.rigs.ports import free_port
from tests.rigs.postfix import Postfix


@pytest.fixture
def folder(monkeypatch):
    """Not pytest's own, which other users cannot enter. No server is found, unless a test names its own."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        monkeypatch.setenv("MAIL_CONFIG", name)
        monkeypatch.setenv("CONFIG_FILE", f"{name}/dovecot.conf")
        yield Path(name)


@pytest.fixture
def doctor(folder):
    """Returns all but the good news, as "level subject: text. fix"."""

    def run(toml=""):
        (folder / "milterd.toml").write_text(
            toml if "[dkim]" in toml else f"{toml}\n[dkim]\nverify = false\n"
        )
        findings = [finding for finding in examine(folder / "milterd.toml") if finding.level != "ok"]
        assert all(finding.fix for finding in findings)
        return "\n".join("{} {}: {}. {}".format(*finding) for finding in findings)

    return run


@pytest.fixture
def trained(folder):
    (folder / "milterd.toml").touch()
    with Filter.open(load_config(folder / "milterd.toml")) as spam_filter:
        spam_filter.train(Writer().lessons(160))
    return folder / "counts.db"


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot(special_folders="", tls=True) as server:
        yield server


@pytest.fixture(scope="module")
def plain_postfix():
    with Postfix() as server:
        yield server


def front(folder, starts=-1, ends=90, forward=None, use=ExtendedKeyUsageOID.SERVER_AUTH):
    """A front door whose certificate, from a private authority, is valid between those days from now."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    issuer, subject = (
        x509.Name.from_rfc4514_string(f"CN={name}") for name in ("authority", "mx.example.org")
    )
    dates = (now + datetime.timedelta(days) for days in (starts, ends))
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, *dates)
    builder = builder.add_extension(x509.ExtendedKeyUsage([use]), critical=False)
    certificate = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    pem = serialization.Encoding.PEM
    (folder / "chain.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").touch(0o600)
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return door_toml(
        "front", free_port(), forward or free_port(), 'certificate = "chain.pem"\nkey = "key.pem"'
    )


def test_an_untrained_store_is_advice_and_nothing_is_created(folder):
    (folder / "milterd.toml").touch()
    assert "fix: run: milterd train" in milterd(folder, "doctor").stdout
    assert [path.name for path in folder.iterdir()] == ["milterd.toml"]


def test_a_sound_store_with_nothing_else_configured_needs_no_word(doctor, trained):
    assert doctor() == ""


def test_a_fault_ends_the_command_with_status_1(folder):
    (folder / "milterd.toml").write_text("wokers = 2")
    done = milterd(folder, "doctor", status=1)
    assert 'fault   configuration: milterd.toml: unknown key "wokers"; did you mean "workers"?' in done.stdout
    assert done.stderr == "milterd: 1 fault found\n"


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ('phrase = ["a"]', 'unknown key "phrase"'),
        ('phrases = ["toll"]\nfires_on = ["road"]', "does not fire"),
    ],
)
def test_a_wrong_rule_is_named(doctor, trained, folder, rule, cause):
    (folder / "rules").mkdir()
    (folder / "rules/site.toml").write_text(f'[[rule]]\nname = "mine"\n{rule}')
    found = doctor('[rules]\ndirectory = "rules"')
    assert found.startswith(f"fault rules: {folder}/rules/site.toml")
    assert cause in found


@pytest.mark.parametrize(
    ("toml", "start"),
    [
        ('[addresses]\naliases = "gone"', "fault aliases: "),
        ('[rules]\ndirectory = "gone"', "fault rules: "),
        ('[features]\nsources = ["embeddings"]\nembedding_folder = "gone"', "fault embeddings: "),
        ('[imap]\nmaster_user = "m"\npassword_file = "gone"\nusers = ["a"]', "fault IMAP: "),
    ],
)
def test_a_missing_file_is_named(doctor, trained, folder, toml, start):
    assert doctor(toml).startswith(f"{start}{folder}/gone")


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("UPDATE meta SET value = '99' WHERE name = 'format'", "a newer milterd wrote"),
        ("DELETE FROM features WHERE id = 7", "1 rows of the ledger are damaged"),
        ("DELETE FROM ledger WHERE seq = 7", "milterd store replay"),
        ("UPDATE counts SET checksum = 1", "milterd store replay"),
        ("DROP TABLE meta", "belongs to another program"),
    ],
)
def test_a_store_whose_rows_are_wrong_is_named(doctor, trained, folder, sql, words):
    with closing(sqlite3.connect(trained, isolation_level=None)) as database:
        database.execute(sql)
    found = doctor()
    assert found.startswith(f"fault store: {trained}: ")
    assert words in found
    if "replay" in words:
        milterd(folder, "store", "replay")
        assert doctor() == ""


@pytest.mark.parametrize("at", [0, 16384 * 12])
def test_a_store_whose_pages_are_damaged_is_named(doctor, trained, at):
    with trained.open("r+b") as file:
        file.seek(at)
        file.write(b"\xff" * 16384)
    found = doctor()
    assert found.startswith(f"fault store: {trained}: ")
    assert found.endswith("milterd store restore BACKUP")


def test_a_database_that_is_down_and_its_password_in_an_open_file_are_named(doctor, folder):
    found = doctor(f'[store]\nurl = "postgresql://milterd:hunter2@127.0.0.1:{free_port()}/milterd"')
    assert found.startswith("fault store: postgresql://127.0.0.1")
    assert f"fault permissions: {folder}/milterd.toml is open to every user" in found
    assert "hunter2" not in found


@pytest.mark.parametrize("name", ["counts.db", "key.pem", "imap.secret"])
def test_a_store_or_secret_that_all_can_read_is_named(doctor, trained, folder, dovecot, name):
    toml = front(folder) + dovecot.imap_settings(folder, [dovecot.add_user()])
    assert "permissions" not in doctor(toml)
    (folder / name).chmod(0o644)
    assert f"fault permissions: {folder / name} is open to every user. chmod o= {folder / name}" in doctor(
        toml
    )


def test_files_that_the_services_user_cannot_use_are_named(doctor, trained, folder):
    shutil.chown(folder, "nobody")
    found = doctor(front(folder))
    assert f"fault permissions: the service's user nobody cannot write to {trained}. chown nobody:" in found
    assert f"fault permissions: the service's user nobody cannot read {folder}/key.pem" in found
    assert "chain.pem" not in found


def test_a_user_who_cannot_reach_the_store_is_told_so(doctor, trained, folder):
    assert doctor() == ""
    (folder / "closed").mkdir(0o700)
    (folder / "closed.toml").write_text('[store]\npath = "closed/counts.db"')
    os.seteuid(pwd.getpwnam("nobody").pw_uid)
    try:
        faults = {one.subject: one.text for one in examine(folder / "closed.toml") if one.level == "fault"}
    finally:
        os.seteuid(0)
    assert "Permission denied" in faults["store"]
    assert faults["permissions"] == f"this user cannot write in {folder}/closed"


def test_a_door_that_is_not_running_is_a_fault_once_postfix_relies_on_it(doctor, trained, folder):
    port = free_port()
    assert doctor(door_toml("milter", port)).startswith("advice listener: nothing listens yet at the milter")
    (folder / "main.cf").write_text("myhostname = mx.example.org\n")
    (folder / "master.cf").touch()
    assert "advice Postfix: this host's Postfix is not set up for" in doctor(door_toml("milter", port))
    (folder / "main.cf").write_text(f"myhostname = mx.example.org\nsmtpd_milters = inet:127.0.0.1:{port}\n")
    assert "fault listener: Postfix relies on the milter door" in doctor(door_toml("milter", port))


@pytest.mark.parametrize("door", ["milter", "lmtp"])
def test_another_program_on_a_doors_address_is_named(doctor, trained, plain_postfix, dovecot, door):
    found = doctor(door_toml(door, plain_postfix.port, dovecot.lmtp_port if door == "lmtp" else None))
    assert found.startswith(
        f"fault listener: what listens at the {door} door at 127.0.0.1:{plain_postfix.port}"
    )


def test_a_door_that_hangs_is_named(doctor, trained, monkeypatch):
    monkeypatch.setattr(doors, "_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert "does not answer as milterd does" in doctor(door_toml("milter", mute.getsockname()[1]))


def test_an_address_that_cannot_be_served_is_named(doctor, trained, folder):
    assert "is the address of two listeners" in doctor(door_toml("milter", free_port()) * 2)
    milter = '[[listen]]\nprotocol = "milter"\naddress = "{}"'
    assert doctor(milter.format("gone/milter.sock")).startswith(
        "fault listener: the folder of the milter door"
    )
    assert doctor(milter.format("milterd.toml/milter.sock")).startswith("fault listener: cannot reach")


def test_a_running_door_on_a_unix_socket_is_found(doctor, trained, folder):
    toml = '[[listen]]\nprotocol = "milter"\naddress = "milter.sock"'
    with Daemon(folder, toml):
        assert doctor(toml) == ""


def test_a_next_hop_that_is_down_is_named(doctor):
    port = free_port()
    assert f"fault next hop: 127.0.0.1:{port}: cannot connect" in doctor(door_toml("lmtp", free_port(), port))


def test_a_next_hop_without_xclient_is_a_fault_and_without_xforward_advice(doctor, folder, plain_postfix):
    found = doctor(front(folder, forward=plain_postfix.port))
    assert f"fault next hop: 127.0.0.1:{plain_postfix.port}: it does not offer XCLIENT" in found
    assert "smtpd_authorized_xclient_hosts" in found
    found = doctor(door_toml("after-queue", free_port(), plain_postfix.port))
    assert f"advice next hop: 127.0.0.1:{plain_postfix.port} offers no XFORWARD" in found


@pytest.mark.parametrize(
    ("starts", "ends", "level", "words"),
    [
        (-9, -1, "fault", "expired on"),
        (1, 90, "fault", "is not valid yet"),
        (-1, 5, "advice", "expires soon"),
    ],
)
def test_a_certificate_out_of_its_time_is_named(doctor, folder, starts, ends, level, words):
    assert "certificate" not in doctor(front(folder))
    assert f"{level} certificate: {folder}/chain.pem {words}" in doctor(front(folder, starts, ends))


def test_a_certificate_that_is_not_for_a_server_is_named(doctor, folder):
    found = doctor(front(folder, use=ExtendedKeyUsageOID.CLIENT_AUTH))
    assert f"fault certificate: {folder}/chain.pem: a client would refuse it" in found


def test_a_certificate_with_another_key_is_named(doctor, folder):
    toml = front(folder)
    chain = (folder / "chain.pem").read_bytes()
    front(folder)
    (folder / "chain.pem").write_bytes(chain)
    assert f"fault certificate: {folder}/chain.pem: cannot be used with the key" in doctor(toml)


@pytest.mark.parametrize(("trouble", "words"), [("silent", "gave no answer"), ("failing", "failed")])
def test_a_resolver_that_does_not_answer_is_named(doctor, trouble, words):
    with DnsStub() as dns:
        toml = door_toml("milter", free_port()) + f'[dkim]\nresolver = "{dns.address}"\n'
        assert "DNS" not in doctor(toml)
        getattr(dns, trouble).add(".")
        assert f"fault DNS: the resolver at {dns.address} {words}" in doctor(toml + "timeout = 0.5")


def test_an_imap_login_that_fails_is_named_without_its_password(doctor, trained, folder, dovecot):
    toml = dovecot.imap_settings(folder, [user := dovecot.add_user()])
    (folder / "imap.secret").write_text("hunter2")
    found = doctor(toml)
    assert found.startswith(f"fault IMAP: {user}: login failed")
    assert ("master passdb" in found, "hunter2" in found) == (True, False)


def test_an_imap_server_that_is_down_or_not_trusted_is_named(doctor, trained, folder, dovecot):
    toml = dovecot.imap_settings(folder, [user := dovecot.add_user()])
    down = toml.replace(str(dovecot.imap_port), str(free_port()))
    assert doctor(down).startswith(f"fault IMAP: {user}: cannot connect")
    assert doctor(toml.replace('"none"', '"starttls"')).startswith(f"fault IMAP: {user}: STARTTLS failed")


def test_a_mailbox_that_the_server_cannot_open_is_named(doctor, trained, folder, dovecot):
    toml = dovecot.imap_settings(folder, [user := dovecot.add_user()])
    dovecot.home(user).mkdir(0o755)  # root's
    assert doctor(toml).startswith(f"fault IMAP: {user}: INBOX cannot be read")


def test_a_login_that_holds_a_delimiter_is_named(doctor, trained, folder, dovecot):
    toml = dovecot.imap_settings(folder, [*(dovecot.add_user() for _ in range(3)), "ann-marie@example.org"])
    assert "ann-marie" not in doctor(toml)
    assert "ann-marie@example.org is taken for ann@example.org" in doctor(
        toml + '[addresses]\ndelimiters = "+-"'
    )


def test_a_missing_junk_folder_is_named(doctor, trained, folder, dovecot):
    toml = dovecot.imap_settings(folder, [user := dovecot.add_user()])
    assert doctor(toml).startswith(f"advice IMAP: {user} has no Junk folder")
    with dovecot.client(user) as client:
        client.create_folder("Spam")
    assert doctor(toml) == ""
    assert doctor(toml + 'junk_folders = ["Sapm"]').startswith(f"fault IMAP: {user} has no Junk folder")


@pytest.mark.parametrize(("command", "words"), [("false", "exited with status 1"), ("true", "names no user")])
def test_a_list_of_users_that_fails_is_named(doctor, trained, folder, dovecot, command, words):
    found = doctor(dovecot.imap_settings(folder, []) + f'users_command = "{command}"')
    assert found.startswith("fault IMAP: ")
    assert words in found


def test_a_listed_account_with_no_mailbox_is_only_advice(doctor, trained, folder, dovecot):
    with dovecot.client(user := dovecot.add_user()) as client:
        client.create_folder("Junk")
    first, second = doctor(dovecot.imap_settings(folder, [user]) + 'users_command = "echo nobody"').split(
        "\n"
    )
    assert first.startswith("advice IMAP: nobody: login failed")
    assert second.startswith("advice IMAP: the login nobody is no address")


def test_lists_under_a_name_that_is_no_mailbox_are_a_fault(doctor, folder, trained):
    (folder / "aliases").write_text("sales@example.org bob@example.org\n")
    toml = 'addresses.aliases = "aliases"\nlists.users."{}".deny = ["a.example"]'
    assert doctor(toml.format("Bob@example.org")) == ""
    assert "fault lists: those of sales@example.org never apply" in doctor(toml.format("sales@example.org"))


def test_a_store_below_a_file_is_a_fault(doctor):
    assert "milterd.toml is no folder" in doctor('store.path = "milterd.toml/counts.db"')


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (
            "user = mail\npassword = hunter2\nquery = SELECT goto FROM alias\n",
            "fault aliases: {} is a table of SQL",
        ),
        ("/^sales@/ bob@example.org\n", "fault aliases: {} is a table of SQL, LDAP or patterns"),
        ("a@example.org b@example.org\nhunter2\n", "advice aliases: {}:2: expected an address"),
    ],
)
def test_an_alias_file_that_is_not_one_is_named_and_not_quoted(doctor, trained, folder, text, start):
    (folder / "virtual").write_text(text)
    found = doctor('addresses.aliases = "virtual"')
    assert (found.startswith(start.format(folder / "virtual")), "hunter2" in found) == (True, False)


def test_a_mailbox_whose_last_reading_failed_is_named_until_one_succeeds(doctor, trained, folder, dovecot):
    with dovecot.client(user := dovecot.add_user()) as client:
        client.create_folder("Junk")
    toml = dovecot.imap_settings(folder, [user])
    doctor(toml.replace(str(dovecot.imap_port), str(free_port())))
    milterd(folder, "sync", status=1)
    assert doctor(toml).startswith(f"fault IMAP: {user}: nothing is being learned: cannot connect")
    milterd(folder, "sync")
    assert doctor(toml) == ""
