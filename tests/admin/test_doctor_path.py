"""`doctor` on a whole site, where the path from port 25 to Junk is broken in one place."""

from dataclasses import replace

import pytest

from milterd.admin.doctor.postfix import check_postfix
from milterd.admin.postfix.setup import PostfixSetup
from milterd.config import load_config
from tests.rigs.host import Host
from tests.rigs.old_lines import apply_old_lines
from tests.rigs.postfix import USERS

ALICE = USERS[0]


def connected(host, door):
    host.start_dovecot()
    host.init(door)
    host.connect()


def faults(host, *arguments):
    return [finding for finding in host.findings(*arguments, status=1) if finding.startswith("fault")]


@pytest.fixture
def about_postfix(monkeypatch):
    """Only that check, which needs nothing to run."""

    def check(host):
        monkeypatch.setenv("MAIL_CONFIG", host.environment["MAIL_CONFIG"])
        findings = check_postfix(load_config(host.folder / "milterd.toml"))
        return "\n".join(f"{one.level}: {one.text}" for one in findings if one.level != "ok")

    return check


def test_a_sieve_rule_that_is_gone_is_named_and_the_test_message_shows_it():
    with Host() as host:
        connected(host, "lmtp")
        (host.folder / "milterd.sieve").write_text('# if header "X-Spam-Flag" "YES" { fileinto "Junk"; }\n')
        (host.folder / "milterd.svbin").unlink()
        host.start()
        assert faults(host, "--send", ALICE) == [
            "fault Dovecot: flagged mail stays in the inbox: no Sieve rule for all users files it",
            f"fault test message: it was scored, but reached INBOX of {ALICE} and not Junk",
        ]


def test_a_service_that_goes_round_the_milter_is_named_and_the_test_message_shows_it():
    with Host() as host:
        connected(host, "milter")
        host.ask("postconf", "-P", "*/inet/smtpd_milters=")
        host.start()
        assert faults(host, "--send", ALICE) == [
            f'fault Postfix: mail to master.cf\'s service "127.0.0.1:{host.port}" goes round the milter door',
            f"fault test message: it reached INBOX of {ALICE} unscored",
        ]


def test_the_test_message_teaches_nothing_and_goes_to_no_stranger():
    with Host() as host:
        connected(host, "lmtp")
        host.start()
        host.milterd("sync")
        host.findings("--send", ALICE)
        host.milterd("sync")
        host.move(ALICE, "Junk", "INBOX")
        host.milterd("sync")
        assert any(": 0 spam and 0 ham" in finding for finding in host.findings())
        (fault,) = faults(host, "--send", "someone@elsewhere.example")
        assert fault.startswith("fault test message: the mailbox of someone@elsewhere.example cannot be read")
        assert "elsewhere" not in host.postfix.log()
        assert "is not an address" in host.milterd("doctor", "--send", "alice", status=1).stderr


@pytest.mark.parametrize(
    ("door", "postconf", "words"),
    [
        ("lmtp", "-P milterd-lmtp/unix/lmtp_bind_address=192.0.2.1", "fault: it connects from 192.0.2.1"),
        ("lmtp", "-e transport_maps=inline:{example.org=lmtp:unix:private/dovecot}", "round the lmtp door"),
        ("lmtp", "-PX milterd-lmtp/unix/lmtp_send_xforward_command", "is not told who sent each message"),
        ("lmtp", "-e mynetworks=10.0.0.0/8", "advice: mail that is written on a host in mynetworks"),
        ("milter", "-P */inet/receive_override_options=no_milters", "goes round the milter door"),
        (
            "after-queue",
            "-M 127.0.0.2:25/inet=127.0.0.2:25_inet_n_-_n_-_-_smtpd",
            "round the after-queue door",
        ),
    ],
)
def test_an_edit_that_breaks_the_path_is_named(about_postfix, door, postconf, words):
    flag, argument = postconf.split()
    with Host() as host:
        connected(host, door)
        assert about_postfix(host) == ""
        host.ask("postconf", flag, argument.replace("_", " ") if flag == "-M" else argument)
        assert words in about_postfix(host)


@pytest.mark.parametrize(
    ("door", "setting", "words"),
    [
        ("before-queue", "smtpd_milters = inet:127.0.0.1:8891", "fault: milters at 127.0.0.1"),
        ("after-queue", "inet_interfaces = 192.0.2.1", "fault: it connects from 192.0.2.1"),
        ("after-queue", "smtp_tls_wrappermode = yes", "fault: smtp_tls_wrappermode"),
        ("lmtp", "lmtp_bind_address = 192.0.2.1", "fault: it connects from 192.0.2.1"),
        ("lmtp", "biff = no", "advice: with lmtp_fallback_relay in main.cf"),
        ("front", "biff = no", "advice: programs on this host cannot relay"),
        (
            "milter",
            "header_checks = pcre:/checks regexp:{{/x-milterd-stamp/}}",
            "fault: mime_header_checks is",
        ),
        ("milter", "biff = no", "advice: `postsuper -r`"),
    ],
)
def test_a_harmful_line_of_the_first_release_is_named(about_postfix, door, setting, words):
    with Host() as host:
        host.init(door)
        apply_old_lines(host, load_config(host.folder / "milterd.toml").listen[0])
        host.ask("postconf", "-e", setting)
        assert words in about_postfix(host)


def test_an_inline_header_check_on_an_old_postfix_is_a_fault(about_postfix, monkeypatch):
    with Host() as host:
        host.init("milter")
        apply_old_lines(host, load_config(host.folder / "milterd.toml").listen[0])
        setup = PostfixSetup.read(host.postfix.folder / "etc")
        older = replace(setup, defaults={**setup.defaults, "mail_version": "3.5.25"})
        monkeypatch.setattr(PostfixSetup, "read", lambda: older)
        assert "fault: this version cannot read milterd's inline header check" in about_postfix(host)


def test_delivery_by_dovecot_lda_reaches_junk_and_delivery_without_dovecot_is_named():
    with Host(["virtual_transport = dovecot"]) as host:
        lda = f"/usr/lib/dovecot/dovecot-lda -c {host.dovecot.configuration} -d ${{recipient}}"
        host.ask("postconf", "-M", f"dovecot/unix=dovecot unix - n n - - pipe user=nobody argv={lda}")
        connected(host, None)
        (host.dovecot.folder / "log").chmod(0o666)  # dovecot-lda writes there itself
        host.start()
        assert (
            host.findings("--send", ALICE)[-1]
            == f"ok test message: it was flagged, and reached Junk of {ALICE}"
        )
        host.ask("postconf", "-MX", "dovecot/unix")
        assert any(one.startswith("advice Dovecot: Postfix does not deliver by") for one in host.findings())
