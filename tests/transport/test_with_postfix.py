"""Every door, with Postfix and Dovecot set up by the lines that the manual prints."""

import smtplib
import subprocess
import uuid
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from ipaddress import ip_network

import dkim
import pytest

from milterd.config.endpoint import Network
from milterd.config.serving import Listener
from milterd.config.site import SiteSettings
from milterd.filter.self_test import SELF_TEST_HEADER, self_test_mark
from tests.rigs.dns import Signer
from tests.rigs.doors import (
    ALICE,
    BOB,
    OFFLINE,
    body_of,
    connect,
    letter,
    listener_for,
    send,
    serving,
    values_of,
)
from tests.rigs.dovecot import PASSWORD, Dovecot
from tests.rigs.ports import free_port, wait_for
from tests.rigs.postfix import STRANGER, USERS, Postfix

FORGERIES = b"X-Spam-Flag: YES\r\nX-Spam-Probability: 0.0000\r\nX-SPAM-PROBABILITY: 1\r\n"
AWKWARD = b".dot\r\n..\r\n" + b"long " * 1000 + b"\r\n8-bit \xe9\xff\r\nFrom here\r\n\r\n"


@dataclass
class Site:
    listener: Listener
    postfix: Postfix
    dovecot: Dovecot

    @property
    def port(self):
        return self.listener.address.port if self.listener.door == "front" else self.postfix.port

    def copies(self, user, mark):
        """Newly arrived mail is in a folder called `new`, wherever Sieve put it."""
        return [
            raw for file in self.dovecot.home(user).glob("**/new/*") if mark in (raw := file.read_bytes())
        ]

    def receive(self, user, mark):
        try:
            wait_for(lambda: self.copies(user, mark) and not self.postfix.queued(), "delivery")
        except TimeoutError:
            pytest.fail(self.postfix.log())
        (copy,) = self.copies(user, mark)
        return copy


def marked(raw):
    mark = uuid.uuid4().hex.encode()
    return raw.replace(b"<1@", b"<%s@" % mark), mark


@pytest.fixture(scope="module")
def dovecot():
    port = free_port()
    with Dovecot(USERS, extra=f"service auth {{\n inet_listener {{\n port = {port}\n }}\n}}") as dovecot:
        dovecot.auth_port = port
        yield dovecot


def postfix_before(dovecot, listener, *main_cf):
    to_dovecot = (
        f"virtual_transport = lmtp:inet:127.0.0.1:{dovecot.lmtp_port}",
        "lmtp_line_length_limit = 0",
    )
    return Postfix(listener, main_cf=(*main_cf, *(() if listener.door == "lmtp" else to_dovecot)))


def listener_before(dovecot, door):
    return listener_for(door, dovecot.lmtp_port if door == "lmtp" else None)


@pytest.fixture(scope="module", params=["front", "before-queue", "after-queue", "lmtp", "milter"])
def site(request, dovecot, trained):
    listener = listener_before(dovecot, request.param)
    config = replace(OFFLINE, site=SiteSettings(networks=(Network(ip_network("127.0.0.1")),)))
    settings = (
        "smtpd_sasl_auth_enable = yes",
        "smtpd_sasl_type = dovecot",
        f"smtpd_sasl_path = inet:127.0.0.1:{dovecot.auth_port}",
        "always_add_missing_headers = yes",
    )
    with serving(listener, trained, config), postfix_before(dovecot, listener, *settings) as postfix:
        yield Site(listener, postfix, dovecot)


def test_a_message_arrives_once_with_our_header_its_body_and_its_signature(site):
    signer = Signer("example.net")
    raw, mark = marked(letter(AWKWARD, FORGERIES))
    assert send(site.port, signer.sign(raw, "simple/simple"), source=STRANGER) == [250]
    copy = site.receive(ALICE, mark)
    assert len(values_of("X-Spam-Probability", copy)) == 1
    assert values_of("X-Spam-Flag", copy) == []
    assert body_of(copy) == body_of(raw)
    assert dkim.verify(copy, dnsfunc=lambda *_, **__: signer.record)
    assert f"[{STRANGER}]".encode() in copy


def test_the_header_is_what_the_copy_in_the_mailbox_scores_for_its_user(site, trained, disputed):
    for user, recipient, flag in ((ALICE, "Alice+tag@example.org", ["YES"]), (BOB, BOB, [])):
        raw, mark = marked(disputed)
        assert send(site.port, raw, [recipient], STRANGER) == [250]
        copy = site.receive(user, mark)
        assert values_of("X-Spam-Probability", copy) == [f"{trained.score(copy, user).probability:.4f}"]
        assert values_of("X-Spam-Flag", copy) == flag
        assert trained.stamp(trained.read(copy)).flagged == bool(flag)


def test_one_recipients_rescue_holds_whoever_else_gets_the_message(site, disputed):
    raw, mark = marked(disputed)
    assert send(site.port, raw, [ALICE, BOB], STRANGER) == [250]
    for user, other, flag in (
        (ALICE, BOB, ["YES"] if site.listener.door == "lmtp" else []),
        (BOB, ALICE, []),
    ):
        copy = site.receive(user, mark)
        assert values_of("X-Spam-Flag", copy) == flag
        assert other.encode() not in copy


def flag_on_arrival(site, raw, source, login=False):
    raw, mark = marked(raw)
    with connect(site.port, source) as client:
        if login:
            client.login(BOB, PASSWORD)
        client.sendmail(BOB, [ALICE], raw)
    copy = site.receive(ALICE, mark)
    assert float(*values_of("X-Spam-Probability", copy)) > 0.9
    return values_of("X-Spam-Flag", copy)


def test_a_colleague_who_logged_in_is_not_flagged(site, spam):
    if site.listener.door == "front":
        assert not connect(site.port, STRANGER).has_extn("auth")
    else:
        assert flag_on_arrival(site, spam, STRANGER, login=True) == []


def test_an_application_in_mynetworks_is_not_flagged(site, spam):
    assert flag_on_arrival(site, spam, "127.0.0.1") == []


def test_what_fetchmail_hands_in_is_flagged(site, spam):
    hop = (
        b"Received: from pop.example.net [192.0.2.1]\r\n\tby mx.example.org with POP3 (fetchmail-6.4.37)\r\n"
    )
    assert flag_on_arrival(site, hop + spam, "127.0.0.1") == ["YES"]


def test_a_stranger_who_forges_a_login_is_flagged(site, spam):
    hop = b"Received: from pc ([127.0.0.1])\r\n\tby mx.example.org (Postfix) with ESMTPSA id 4AB12\r\n"
    assert flag_on_arrival(site, hop + spam, STRANGER) == ["YES"]


@pytest.mark.parametrize("is_genuine", [True, False])
def test_only_doctors_own_test_message_is_flagged_though_it_is_the_sites_own(site, trained, is_genuine):
    raw, mark = marked(letter())
    secret = trained.store.secret if is_genuine else b"another site's key"
    header = f"{SELF_TEST_HEADER}: {self_test_mark(secret, values_of('Message-ID', raw)[0])}\r\n"
    assert send(site.port, header.encode() + raw) == [250]
    assert values_of("X-Spam-Flag", site.receive(ALICE, mark)) == ["YES"] * is_genuine


def test_an_application_may_relay_through_localhost(site):
    assert send(site.port, letter(), ["friend@example.com"]) == [250]


def test_the_stamp_holds_when_postfix_adds_missing_headers(site, trained):
    mark = uuid.uuid4().hex.encode()
    assert send(site.port, b"Subject: Bare\r\n\r\n%s\r\n" % mark, source=STRANGER) == [250]
    copy = site.receive(ALICE, mark)
    assert values_of("Message-ID", copy)
    assert trained.stamp(trained.read(copy))


def test_unknown_recipients_and_relaying_are_refused_at_rcpt(site):
    with connect(site.port, STRANGER) as client:
        client.mail("")
        assert client.rcpt("nobody@example.org")[0] == 550
        assert b"Relay access denied" in client.rcpt("victim@example.com")[1]


@pytest.mark.parametrize("false_end", [b"\r.\r", b"\r.\r\n"])
def test_a_bare_cr_around_a_dot_makes_no_second_message(site, false_end):
    raw, mark = marked(
        letter(b"Hello" + false_end + b"MAIL FROM:<>\r\nRCPT TO:<bob@example.org>\r\nDATA\r\n")
    )
    assert send(site.port, raw, source=STRANGER) == [250]
    assert b"MAIL FROM" in site.receive(ALICE, mark)


def test_swaks_and_smtp_source_get_their_mail_through(site):
    server, mark = f"127.0.0.1:{site.port}", uuid.uuid4().hex
    swaks = [
        "swaks",
        "--server",
        server,
        "--to",
        BOB,
        "--from",
        "<>",
        "--helo",
        "a.example.net",
        "--pipeline",
    ]
    source = ["/usr/sbin/smtp-source", "-d", "-s2", "-m6", "-Ma.example.net", "-fa@example.net", "-t", BOB]
    for command in ([*swaks, "--body", mark], [*source, "-S", mark, server]):
        subprocess.run(command, check=True, capture_output=True, timeout=60)
    wait_for(lambda: len(site.copies(BOB, mark.encode())) == 7, "seven messages")
    assert all(len(values_of("X-Spam-Probability", copy)) == 1 for copy in site.copies(BOB, mark.encode()))


@pytest.mark.parametrize("door", ["lmtp", "milter"])
def test_while_milterd_is_down_mail_arrives_without_forgeries_and_with_attachments_whole(dovecot, door):
    listener = listener_before(dovecot, door)
    raw, mark = marked(letter(letter(headers=FORGERIES), FORGERIES + b"Content-Type: message/rfc822\r\n"))
    with postfix_before(dovecot, listener) as postfix:
        assert send(postfix.port, raw, source=STRANGER) == [250]
        copy = Site(listener, postfix, dovecot).receive(ALICE, mark)
    assert values_of("X-Spam-[a-z]*", copy) == []
    assert body_of(copy) == body_of(raw)


def test_our_headers_do_not_bounce_a_message_at_the_size_limit(dovecot, trained):
    listener = listener_before(dovecot, "after-queue")
    with (
        serving(listener, trained),
        postfix_before(dovecot, listener, "message_size_limit = 5000") as postfix,
    ):
        for lines in range(100, 0, -1):
            raw, mark = marked(letter((b"x" * 48 + b"\r\n") * lines))
            if send(postfix.port, raw, source=STRANGER) == [250]:
                break
        assert body_of(Site(listener, postfix, dovecot).receive(ALICE, mark)) == body_of(raw)


@pytest.mark.parametrize("option", ["", "smtpd_authorized_xclient_hosts = 127.0.0.0/8"])
def test_a_stranger_cannot_relay_through_a_postfix_that_trusts_loopback(trained, option):
    with Postfix(main_cf=[option]) as postfix, serving(listener_for("front", postfix.port), trained) as door:
        assert send(postfix.port, letter(), ["friend@example.com"]) == [250]
        assert send(door.listener, letter(), ["friend@example.com"]) == [250 if option else 451]
        assert send(door.listener, letter(), ["victim@example.com"], STRANGER) == [454 if option else 451]


@pytest.mark.parametrize(
    "block",
    [
        f"smtpd_client_restrictions = check_client_access inline:{{ {STRANGER}=REJECT }}",
        "smtpd_helo_restrictions = permit_mynetworks, check_helo_access inline:{ client.example.net=REJECT }",
    ],
)
def test_a_block_that_postfix_gives_at_once_stays_a_block(trained, block):
    settings = ["smtpd_authorized_xclient_hosts = 127.0.0.1", "smtpd_delay_reject = no", block]
    with Postfix(main_cf=settings) as postfix, serving(listener_for("front", postfix.port), trained) as door:
        assert send(door.listener, letter(), source=STRANGER) == [554]
        assert send(door.listener, letter()) == [250]


def test_slow_clients_do_not_use_up_postfix(trained):
    listener = listener_for("front")
    few = ["default_process_limit = 60"]
    with serving(listener, trained), Postfix(listener, main_cf=few) as postfix, ExitStack() as stack:
        clients: list[smtplib.SMTP] = []
        for n in range(500):
            clients.append(stack.enter_context(closing(connect(listener, f"127.0.1.{n % 100 + 1}"))))
            if n < 80:
                assert [clients[n].mail("")[0], clients[n].rcpt(BOB)[0]] == [250, 250]
        assert send(listener, letter(), source=STRANGER) == [250]
        assert clients[0].data(letter(subject="Slow"))[0] == 250
        assert values_of("Subject", postfix.wait_for_mail(BOB)) == ["Slow"]
