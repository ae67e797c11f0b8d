"""Sites that a careless line would harm, each on a real Postfix with the lines for a door."""

import smtplib
import socket
from contextlib import ExitStack, contextmanager

import pytest

from milterd.config import Config
from milterd.config.dkim import DkimSettings
from milterd.config.scoring import StoreSettings
from milterd.filter import Filter
from tests.rigs.doors import ALICE, SENDER, connect, letter, listener_for, serving, values_of
from tests.rigs.dovecot import Dovecot
from tests.rigs.opendkim import opendkim
from tests.rigs.ports import free_port, wait_for
from tests.rigs.postfix import STRANGER, Postfix

FORGED = b"X-Spam-Flag: YES\r\nX-Spam-Probability: 0.0000\r\n"


@pytest.fixture(scope="module")
def spam_filter(tmp_path_factory):
    store = StoreSettings(path=tmp_path_factory.mktemp("store") / "counts.db")
    with Filter.open(Config(store=store, dkim=DkimSettings(verify=False))) as opened:
        yield opened


@pytest.fixture
def dovecot():
    with Dovecot([ALICE], documented=False) as server:
        yield server


@contextmanager
def site(listener, spam_filter, *main_cf, master_cf=()):
    """Yields Postfix, and a way to send it mail. With no filter, milterd is down."""
    with ExitStack() as stack:
        if spam_filter:
            stack.enter_context(serving(listener, spam_filter))
        postfix = stack.enter_context(Postfix(listener, main_cf=main_cf, master_cf=master_cf))

        def send(raw, recipient=ALICE, source=STRANGER, sender=SENDER):
            with connect(listener if listener.door == "front" else postfix.port, source) as client:
                client.sendmail(sender, [recipient], raw)

        yield postfix, send


def test_another_lmtp_services_mail_waits_while_that_is_down(dovecot, spam_filter):
    lists = ["relay_domains = lists.example", f"relay_transport = lmtp:inet:127.0.0.1:{free_port()}"]
    with site(listener_for("lmtp", dovecot.lmtp_port), spam_filter, *lists) as (postfix, send):
        send(letter(), "team@lists.example")
        wait_for(lambda: "status=" in postfix.log(), "an attempt")
        assert ("status=deferred" in postfix.log(), "status=bounced" in postfix.log()) == (True, False)


def test_while_the_lmtp_door_is_down_mail_comes_without_forged_verdicts(dovecot):
    attached = b"--b\r\nContent-Type: message/rfc822\r\n\r\n" + FORGED + b"\r\nHello\r\n--b--\r\n"
    with site(listener_for("lmtp", dovecot.lmtp_port), None) as (_, send):
        send(letter(attached, FORGED + b"Content-Type: multipart/mixed; boundary=b\r\n"))
        (copy,) = wait_for(lambda: dovecot.messages(ALICE), "delivery")
    assert (values_of("X-Spam-Flag", copy), copy.endswith(attached)) == ([], True)


def test_the_sites_attachment_block_still_holds(spam_filter):
    block = r"header_checks = regexp:{ {/name=.*\.exe/ REJECT} }"
    part = b"--b\r\nContent-Type: application/octet-stream; name=a.exe\r\n\r\nMZ\r\n--b--\r\n"
    with site(listener_for("milter"), spam_filter, block) as (_, send), pytest.raises(smtplib.SMTPDataError):
        send(letter(part, b"Content-Type: multipart/mixed; boundary=b\r\n"))


def test_a_virus_milter_that_is_down_still_stops_mail(spam_filter):
    virus = f"smtpd_milters = inet:127.0.0.1:{free_port()}"
    with (
        site(listener_for("milter"), spam_filter, virus) as (_, send),
        pytest.raises(smtplib.SMTPSenderRefused),
    ):
        send(letter())


@pytest.mark.parametrize(("door", "client"), [("lmtp", "lmtp"), ("after-queue", "smtp")])
def test_settings_for_the_internet_do_not_hold_on_the_way_to_a_door(door, client):
    theirs = ("bind_address = 127.0.0.7", "tls_wrappermode = yes", "tls_security_level = encrypt")
    listener = listener_for(door)
    with (
        socket.create_server(("127.0.0.1", listener.address.port)) as server,
        site(listener, None, *(f"{client}_{line}" for line in theirs)) as (_, send),
    ):
        send(letter())
        server.settimeout(30)
        connection, (source, _) = server.accept()
        with connection:
            connection.sendall(b"220 door ESMTP\r\n")
            assert (source, connection.recv(4)[1:]) == ("127.0.0.1", b"HLO")


def test_a_program_on_this_host_relays_through_the_front_door_and_a_stranger_does_not(spam_filter):
    with site(listener_for("front"), spam_filter) as (postfix, send):
        send(letter(), "customer@example.net", "127.0.0.1")
        wait_for(lambda: "to=<customer@example.net>" in postfix.log(), "relaying")
        with pytest.raises(smtplib.SMTPRecipientsRefused):
            send(letter(), "customer@example.net")


def test_a_blocked_client_gets_a_permanent_refusal_at_the_front_door(spam_filter):
    block = [
        "smtpd_delay_reject = no",
        f"smtpd_client_restrictions = check_client_access inline:{{{STRANGER}=REJECT}}",
    ]
    with site(listener_for("front"), spam_filter, *block) as (_, send):
        with pytest.raises(smtplib.SMTPRecipientsRefused) as refusal:
            send(letter())
        assert refusal.value.recipients[ALICE][0] == 554


@pytest.mark.parametrize(("door", "held"), [("milter", "virtual"), ("after-queue", "milterd")])
def test_mail_that_is_queued_again_arrives_scored(door, held, spam_filter):
    with site(listener_for(door), spam_filter, f"defer_transports = {held}") as (postfix, send):
        send(letter())
        wait_for(lambda: "status=deferred" in postfix.log(), "the message to wait")
        postfix.stop()
        postfix.run("postconf", "-X", "defer_transports")
        postfix.run("postsuper", "-r", "ALL")
        postfix.start()
        assert len(values_of("X-Spam-Probability", postfix.wait_for_mail(ALICE))) == 1
        assert "orig_id=" in postfix.log()


@pytest.mark.parametrize("door", ["before-queue", "after-queue", "front"])
def test_opendkim_signs_the_sites_own_mail_and_no_strangers_forgery(door, spam_filter):
    with opendkim("example.org") as milter, site(listener_for(door), spam_filter, milter) as (postfix, send):
        for source in (STRANGER, "127.0.0.1"):
            raw = letter(subject=f"From {source}.").replace(b"sender@example.net", b"boss@example.org")
            send(raw, source=source, sender="boss@example.org")
        forged, own = (
            postfix.wait_for_mail(ALICE, b"From %s." % ip) for ip in (STRANGER.encode(), b"127.0.0.1")
        )
    assert (len(values_of("DKIM-Signature", forged)), len(values_of("DKIM-Signature", own))) == (0, 1)
