import dataclasses
import smtplib
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing

import pytest
from structlog.testing import capture_logs

from milterd.config.endpoint import Endpoint, Network
from milterd.errors import ConfigError
from milterd.transport.core import door as door_module
from milterd.transport.smtp.certificate import Certificate
from tests.rigs.doors import ALICE, connect, letter, listener_for, send, serving
from tests.rigs.ports import free_port, wait_for
from tests.rigs.postfix import STRANGER


@pytest.fixture
def front(trained, sink):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            serving(listener_for("front", sink.port, **settings), trained)
        )


def issue_certificate(path):
    request = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=mx"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names, "-keyout", path, "-out", path], check=True, capture_output=True)
    return ssl.create_default_context(cafile=path)


def xclients(sink):
    return [command.decode() for command in sink.commands if command.startswith(b"XCLIENT")]


def test_the_next_hop_is_told_the_real_client_and_no_name_of_ours(front, sink):
    assert send(front().listener, letter(), source=STRANGER) == [250]
    assert xclients(sink) == [
        "XCLIENT HELO=client.example.net PROTO=ESMTP PORT=[UNAVAILABLE] "
        "REVERSE_NAME=[UNAVAILABLE] NAME=[UNAVAILABLE] ADDR=127.0.0.9"
    ]
    assert (
        b"Received: from client.example.net ([127.0.0.9])\r\n\tby sink.example.org"
        in sink.deliveries[0].content
    )


def test_a_connection_never_speaks_for_another_client(front, sink):
    listener = front().listener
    for source in ("127.0.0.1", STRANGER):
        assert send(listener, letter(), source=source) == [250]
    assert [command.split("=")[-1] for command in xclients(sink)] == ["127.0.0.1", STRANGER]


def test_a_greeting_cannot_add_attributes_or_headers(front, sink):
    with connect(front().listener, STRANGER) as client:
        assert client.ehlo("x ADDR=127.0.0.1 LOGIN=alice (" + "=" * 150)[0] == 250
        client.sendmail("", [ALICE], letter())
    assert "HELO=x+20ADDR+3D127.0.0.1+20LOGIN+3Dalice" in xclients(sink)[0]
    assert xclients(sink)[-1].endswith(" NAME=[UNAVAILABLE] ADDR=127.0.0.9")
    assert b"Received: from x?ADDR?127.0.0.1?LOGIN?alice??" in sink.deliveries[0].content


@pytest.mark.parametrize("fault", ["not offered", "no ADDR", "refused"])
def test_without_xclient_no_mail_passes_and_the_log_has_the_missing_line(front, sink, fault):
    sink.extensions = {"not offered": [], "no ADDR": ["XCLIENT NAME"], "refused": ["XCLIENT ADDR"]}[fault]
    sink.answer = lambda command: b"550 No" if command.startswith(b"XCLIENT") else None
    with capture_logs() as lines:
        assert send(front().listener, letter()) == [451]
    assert "-o smtpd_authorized_xclient_hosts=" in lines[0]["cause"]
    assert not any(command.startswith(b"MAIL") for command in sink.commands)


def test_no_client_may_pose_as_another_or_log_in(front, sink):
    with connect(front().listener) as client:
        assert not {"xclient", "xforward", "auth"} & client.esmtp_features.keys()
        for command in ("XCLIENT LOGIN=alice", "XFORWARD ADDR=192.0.2.1", "AUTH PLAIN AGEAYg=="):
            assert client.docmd(command)[0] >= 500
        client.sendmail("", [ALICE], letter())
    assert not any(word in b" ".join(sink.commands) for word in (b"LOGIN", b"XFORWARD", b"AUTH"))


def test_ipv6_and_helo_work(front, sink):
    port = front(address=Endpoint("::1", free_port())).listener.address.port
    with smtplib.SMTP("::1", port, "old.example.net") as client:
        client.helo()
        client.sendmail("", [ALICE], letter())
    assert "PROTO=SMTP" in xclients(sink)[0]
    assert xclients(sink)[0].endswith("ADDR=IPV6:::1")
    assert b"([IPv6:::1])" in sink.deliveries[0].content


def test_starttls_carries_large_mail_and_follows_a_renewed_certificate(front, sink, tmp_path):
    pem, raw = tmp_path / "mx.pem", letter(b"filler\r\n" * 200_000)
    trusting = issue_certificate(pem)
    listener = front(certificate=pem).listener
    for step in ("first", "half written", "renewed"):
        if step == "half written":
            pem.write_text("-----BEGIN")
        elif step == "renewed":
            trusting = issue_certificate(pem)
        with connect(listener) as client:
            client.starttls(context=trusting)
            client.sendmail("", [ALICE], raw)
            assert not client.has_extn("starttls")
        assert b"with ESMTPS" in sink.deliveries[-1].content
        assert sink.deliveries[-1].content.endswith(raw)


def test_nothing_said_in_the_clear_counts_after_starttls(front, tmp_path):
    trusting = issue_certificate(tmp_path / "mx.pem")
    with connect(front(certificate=tmp_path / "mx.pem").listener) as client:
        client.send(b"MAIL FROM:<>\r\nSTARTTLS\r\nEHLO injected\r\n")
        assert [client.getreply()[0], client.getreply()[0]] == [250, 220]
        client.sock, client.file = trusting.wrap_socket(client.sock, server_hostname="127.0.0.1"), None
        assert [client.rcpt(ALICE)[0], client.mail("")[0], client.docmd("STARTTLS")[0]] == [503] * 3


@pytest.mark.parametrize("handshake", [b"not a handshake\r\n", b""], ids=["wrong", "silent"])
def test_a_failed_handshake_frees_the_connection(front, tmp_path, handshake):
    issue_certificate(tmp_path / "mx.pem")
    door = front(certificate=tmp_path / "mx.pem", timeout=0.3)
    with capture_logs() as lines, closing(connect(door.listener)) as client:
        assert client.docmd("STARTTLS")[0] == 220
        client.send(handshake)
        wait_for(lambda: door.is_empty, timeout=10)
    assert [line for line in lines if line["log_level"] == "error"] == []


def test_a_file_that_is_no_certificate_is_named(tmp_path):
    (tmp_path / "mx.pem").write_text("hello")
    with pytest.raises(ConfigError, match=r"mx\.pem: cannot be used"):
        Certificate(tmp_path / "mx.pem", None)


def test_a_client_that_trickles_runs_out_of_time(front):
    with closing(connect(front(timeout=0.5).listener)) as client:
        assert [client.mail("")[0], client.rcpt(ALICE)[0], client.docmd("DATA")[0]] == [250, 250, 354]
        client.sock.settimeout(0.05)

        def trickle():
            try:
                return client.sock.recv(100)
            except TimeoutError:
                client.sock.send(b"x")

        assert wait_for(trickle).startswith(b"421 4.4.2")


def test_a_client_that_only_makes_errors_is_sent_away(front):
    with closing(connect(front().listener)) as client:
        assert [client.docmd("DATA")[0] for _ in range(21)] == [503] * 20 + [421]


def test_one_client_cannot_take_every_connection(front):
    door = front(max_connections_per_client=2)
    with connect(door.listener, STRANGER), connect(door.listener, STRANGER):
        with pytest.raises(smtplib.SMTPConnectError, match="421"):
            connect(door.listener, STRANGER)
        assert send(door.listener, letter(), source="127.0.0.10") == [250]
    wait_for(lambda: door.is_empty)
    assert send(door.listener, letter(), source=STRANGER) == [250]


def test_a_full_door_defers_newcomers_until_an_idler_is_old_enough_to_go(front, monkeypatch):
    listener = front(max_connections=1).listener
    with closing(connect(listener, STRANGER)) as idler:
        with pytest.raises(smtplib.SMTPConnectError, match="421"):
            connect(listener)
        monkeypatch.setattr(door_module, "_SECONDS_BEFORE_EVICTION", 0)
        assert send(listener, letter()) == [250]
        assert idler.getreply()[0] == 421


@pytest.mark.parametrize("kind", ["before-queue", "after-queue", "lmtp", "milter"])
def test_the_other_doors_admit_only_loopback_and_listed_networks(kind, tmp_path):
    listener = dataclasses.replace(
        listener_for(kind), trusted_networks=(Network.parse("10.1.0.0/16", tmp_path),)
    )
    with serving(listener, None) as door:
        for address, is_admitted in {
            "": 1,
            STRANGER: 1,
            "10.1.2.3": 1,
            "10.2.0.1": 0,
            "2001:db8::1": 0,
        }.items():
            with socket.socket() as connection:
                refusal = door.admit(connection, address)
                door.release(connection)
            assert (refusal is None) == is_admitted
