"""Logins, TLS, and servers that are not like the default Dovecot."""

import dataclasses
import itertools
import logging
import re
import socket
import threading
import time
from contextlib import contextmanager, nullcontext, suppress

import pytest

from milterd.config.imap import Command, ImapSettings
from milterd.junk import changes, connection
from milterd.junk.accounts import Accounts
from milterd.junk.connection import MailboxError
from milterd.junk.diagnostics import SpecialFolders, await_message, check_login
from milterd.junk.imap import ImapSession, open_session
from tests.rigs.dovecot import PASSWORD, Dovecot
from tests.rigs.learning import HAM_CORRECTION, SPAM_CORRECTION
from tests.rigs.ports import wait_for

FOUND = SpecialFolders(["Junk"], ["Trash"])
TOKEN = "a.bearer-token"

VIEWS = """
auth_mechanisms = plain xoauth2
mail_plugins = virtual
protocol lmtp {
  mail_plugins = sieve virtual
}
namespace everything {
  prefix = Views/
  separator = /
  location = virtual:%h/views
  mailbox Everything {
    special_use = \\All
  }
}
namespace public {
  type = public
  prefix = Public/
  separator = /
  location = maildir:%h/public
}
"""


@pytest.fixture(scope="module")
def rich():
    with Dovecot(tls=True, extra=VIEWS) as server:
        yield server


def settings_for(server, tmp_path, user, password=PASSWORD, **overrides):
    (tmp_path / "passwords").write_text(f"{user}:{password}\n")
    settings = ImapSettings(
        port=server.imap_port, security="none", user_passwords_file=tmp_path / "passwords"
    )
    return dataclasses.replace(settings, **overrides)


@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_a_certificate_is_verified(rich, tmp_path, security):
    user = rich.add_user()
    port = rich.imaps_port if security == "tls" else rich.imap_port
    untrusted = settings_for(rich, tmp_path, user, security=security, port=port)
    trusted = dataclasses.replace(untrusted, ca_file=rich.certificate)
    assert check_login(Accounts(trusted), user) == FOUND
    for settings in (untrusted, dataclasses.replace(trusted, host="localhost")):
        with pytest.raises(MailboxError, match="bad certificate"):
            check_login(Accounts(settings), user)


def test_no_password_is_sent_when_starttls_is_not_offered(dovecot, tmp_path):
    user = dovecot.add_user()
    with pytest.raises(MailboxError, match="STARTTLS failed"):
        check_login(Accounts(settings_for(dovecot, tmp_path, user, security="starttls")), user)
    assert user not in dovecot.log()


def test_xoauth2_logs_in_with_the_token_that_a_command_prints(rich, tmp_path):
    user = rich.add_user(password=TOKEN)
    (tmp_path / user).write_text(TOKEN + "\n")
    command = Command.parse("cat {user}", tmp_path)
    settings = settings_for(
        rich, tmp_path, user, user_passwords_file=None, token_command=command, users=(user,)
    )
    assert check_login(Accounts(settings), user) == FOUND
    (tmp_path / user).write_text("expired")
    with pytest.raises(MailboxError, match="login failed"):
        check_login(Accounts(settings), user)


def test_the_library_traces_no_command(dovecot, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    user = dovecot.add_user()
    assert check_login(Accounts(settings_for(dovecot, tmp_path, user)), user) == FOUND
    assert [record for record in caplog.records if record.name == "imapclient.imaplib"] == []


def test_shared_and_virtual_folders_make_no_lessons(rich, make_site):
    site = make_site(rich)
    view = rich.home(site.user) / "views" / "Everything"
    site.create("Public/Reported", "Public/Junk")
    view.mkdir(parents=True, exist_ok=True)
    for folder in (view, view.parent):
        folder.chmod(0o777)
    (view / "dovecot-virtual").write_text("Junk\nTrash\nINBOX\n  all\n")
    site.sync()
    for target in ("Trash", "Public/Reported"):
        site.deliver(flagged=True)
        site.sync()
        site.move("Junk", target)
    site.append("Public/Junk", site.writer.write())
    assert len(rich.messages(site.user, "Views/Everything")) == 1
    assert site.sync() == 0


def test_a_server_with_no_extensions_and_no_junk_folder_yet(make_site):
    with Dovecot(special_folders="", extra="imap_capability = IMAP4rev1 MOVE") as plain:
        site = make_site(plain)
        site.sync()
        site.create("Courrier indésirable")
        missed = site.deliver()
        site.move("INBOX", "Courrier indésirable")
        wanted = site.deliver(flagged=True)  # Sieve creates Junk
        site.move("Junk", "INBOX")
        site.sync()
        assert (site.lesson(missed), site.lesson(wanted)) == (SPAM_CORRECTION, HAM_CORRECTION)


def test_the_master_user_works_with_a_default_realm_and_stays_out_of_last_login(make_site):
    extra = "auth_default_realm = example.org\nprotocol imap {\n  mail_plugins = last_login\n}\n"
    with Dovecot(extra=extra + "plugin {\n  last_login_dict = file:%h/last-login\n}") as server:
        site = make_site(server)
        site.sync()
        assert not (server.home(site.user) / "last-login").exists()
        with site.client():
            wait_for((server.home(site.user) / "last-login").exists)


def test_a_rescue_into_an_unreadable_folder_waits_and_holds_up_nothing(site):
    site.create("Archive")
    wanted = site.deliver(flagged=True)
    site.sync()
    site.move("Junk", "Archive")
    archive = site.dovecot.home(site.user) / "Maildir" / ".Archive"
    archive.chmod(0)
    site.append("Junk", site.writer.write())
    assert site.sync() == 1
    archive.chmod(0o700)
    assert site.sync() == 1
    assert site.lesson(wanted) == HAM_CORRECTION


def test_an_unreadable_junk_folder_is_a_named_fault(site):
    (site.dovecot.home(site.user) / "Maildir" / ".Junk").chmod(0)
    assert '"Junk" cannot be read' in site.reports()[0].error


def test_past_the_limit_the_newest_arrivals_are_read_and_the_rest_are_counted(site, monkeypatch):
    monkeypatch.setattr(changes, "ARRIVALS_READ", 3)
    site.append("Junk", *(mail := [site.scored(flagged=True) for _ in range(5)]))
    site.sync()
    site.move("Junk", "INBOX")
    site.sync()
    assert [site.lesson(raw) for raw in mail] == [None] * 2 + [HAM_CORRECTION] * 3
    assert site.status().skipped["more than 3 messages entered one folder at once"].count == 2


@contextmanager
def scripted_server(tmp_path, answer, greeting=b"* OK ready\r\n", **settings):
    """`answer(tag, command)` gives a reply in pieces, or None for a plain OK. Yields the Accounts."""

    def serve():
        with suppress(OSError), listener.accept()[0] as client, client.makefile("rwb", 0) as stream:
            stream.write(greeting)
            for line in stream:
                tag, command = line.split()[:2]
                if command == b"AUTHENTICATE":
                    stream.write(b"+ \r\n")
                    stream.readline()
                if command == b"CAPABILITY":
                    stream.write(b"* CAPABILITY IMAP4rev1 LIST-STATUS\r\n")
                for piece in answer(tag, command) or [tag + b" OK done\r\n"]:
                    client.sendall(piece)

    (tmp_path / "passwords").write_text("a:b")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        port, passwords = listener.getsockname()[1], tmp_path / "passwords"
        yield Accounts(ImapSettings(port=port, security="none", user_passwords_file=passwords, **settings))


def scripted_listing(tmp_path, replies):
    """The listing from a server that answers LIST with `replies`, and the commands that it got."""
    commands = []

    def answer(tag, command):
        commands.append(command)
        return [replies, tag + b" OK done\r\n"] if command == b"LIST" else None

    with scripted_server(tmp_path, answer) as accounts, open_session(accounts, "a") as session:
        return session.listing(), commands


def for_ever(piece):
    while True:
        time.sleep(0.01)
        yield piece


@pytest.mark.parametrize("piece", [b"* OK still here\r\n", b"x"])
@pytest.mark.parametrize("during", [b"CAPABILITY", b"AUTHENTICATE", b"LIST"])
def test_a_server_that_keeps_talking_times_out(tmp_path, during, piece):
    def answer(tag, command):
        return for_ever(piece) if command == during else None

    with (
        scripted_server(tmp_path, answer, timeout=0.2) as accounts,
        pytest.raises(MailboxError, match="timed out"),
    ):
        check_login(accounts, "a")


def test_a_reply_is_bounded_in_size(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_REPLY_BYTES", 100_000)
    with pytest.raises(MailboxError, match="does not end"):
        scripted_listing(tmp_path, b"* LIST () NIL {99999999999}\r\n" + b"x" * 300_000)


@pytest.mark.parametrize(
    "reply", [b"%b NO [NOPERM] private", b"%b BAD private", b"* BYE private %b", b"private %b"]
)
@pytest.mark.parametrize("during", [b"CAPABILITY", b"AUTHENTICATE", b"LIST"])
def test_no_error_repeats_what_the_server_said(tmp_path, during, reply):
    def answer(tag, command):
        return [reply % tag + b"\r\n", tag + b" NO private\r\n"] if command == during else None

    with scripted_server(tmp_path, answer) as accounts, pytest.raises(MailboxError) as raised:
        check_login(accounts, "a")
    assert "private" not in str(raised.value)


def test_a_message_is_found_by_its_id(site):
    site.deliver(flagged=True)
    raw = site.deliver(flagged=True)
    message_id = re.search("Message-ID: (.*)\r", raw.decode())[1]
    [found] = await_message(Accounts(site.config.imap), site.user, message_id, 0)
    assert (found.folder, found.is_junk, found.is_subscribed) == ("Junk", True, False)
    assert message_id.encode() in found.headers


@pytest.mark.parametrize("lasts", [False, True])
def test_a_folder_that_is_made_anew_while_a_message_is_awaited_is_an_error_only_if_that_lasts(
    site, monkeypatch, lasts
):
    """As when the first spam creates Junk: a look in that instant gets a UIDVALIDITY that then changes."""
    raw, listing, looks = site.deliver(flagged=True), ImapSession.listing, itertools.count()
    message_id = re.search("Message-ID: (.*)\r", raw.decode())[1]

    def listing_then_renewal(session):
        folders, look = listing(session), next(looks)
        if lasts or look == 0:
            validity = str(2_000_000_000 + look)
            site.dovecot.doveadm("mailbox", "update", "-u", site.user, "--uid-validity", validity, "Junk")
        return folders

    monkeypatch.setattr(ImapSession, "listing", listing_then_renewal)
    with pytest.raises(MailboxError, match="was replaced") if lasts else nullcontext():
        [found] = await_message(Accounts(site.config.imap), site.user, message_id, 0.1)
        assert found.is_junk


def test_literal_names_are_read_and_a_line_end_in_one_is_never_sent_back(tmp_path):
    listing, commands = scripted_listing(
        tmp_path,
        b"* LIST () NIL inbox\r\n* STATUS inbox (messages 3 UIDNEXT 4 UIDVALIDITY 5)\r\n"
        b'* LIST (\\Junk) "\\\\" {5}\r\na "b) ("OLDNAME" ("c"))\r\n'
        b'* STATUS {5}\r\na "b) (UIDVALIDITY 1 UIDNEXT 2 MESSAGES 0)\r\n'
        b'* LIST (\\Noselect) "/" parent\r\n* LIST () "/" {12}\r\nx\r\nz DELETE y\r\n',
    )
    assert [(folder.name, folder.delimiter, folder.counters) for folder in listing] == [
        ("inbox", "", (5, 4, 3, 0)),
        ('a "b)', "\\", (1, 2, 0, 0)),
    ]
    assert set(commands) == {b"CAPABILITY", b"AUTHENTICATE", b"LIST", b"LOGOUT"}


def test_an_empty_listing_is_a_fault_and_not_a_mailbox_without_folders(tmp_path):
    with pytest.raises(MailboxError, match="INBOX cannot be read"):
        scripted_listing(tmp_path, b"")
