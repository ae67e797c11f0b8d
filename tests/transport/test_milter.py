import dataclasses
import socket
import subprocess

import pytest

from milterd.config import Config
from milterd.config.endpoint import Endpoint
from milterd.filter import Filter
from tests.rigs.dns import DnsStub, Signer
from tests.rigs.doors import ALICE, BOB, ask_milter, letter, listener_for, milter_packets, packet, serving

MILTERTEST = """
function assert(ok) if not ok then mt.echo(debug.traceback()); os.exit(1) end end
conn = mt.connect(socket)
assert(conn, "no connection")
assert(mt.conninfo(conn, "client.example.net", "192.0.2.1") == nil)
assert(mt.helo(conn, "client.example.net") == nil)
assert(mt.mailfrom(conn, "<abandoned@example.net>") == nil)
assert(mt.abort(conn) == nil)
for n = 1, 2 do
    mt.macro(conn, SMFIC_MAIL, "i", "QUEUE" .. n)
    assert(mt.mailfrom(conn, "<sender@example.net>") == nil)
    assert(mt.rcptto(conn, "<alice@example.org>") == nil)
    assert(mt.header(conn, "Subject", "Lunch") == nil)
    assert(mt.header(conn, "X-Spam-Flag", "YES") == nil)
    assert(mt.eoh(conn) == nil)
    assert(mt.bodystring(conn, "Shall we meet at noon?\\r\\n") == nil)
    assert(mt.eom(conn) == nil)
    assert(mt.getreply(conn) == SMFIR_CONTINUE)
    assert(mt.eom_check(conn, MT_HDRDELETE, "X-Spam-Flag"), "the forgery stays")
    mt.echo("probability" .. mt.getheader(conn, "X-Spam-Probability", 0))
end
mt.disconnect(conn)
"""


@pytest.fixture
def port(trained):
    with serving(listener_for("milter"), trained) as door:
        yield door.listener.address.port


@pytest.fixture
def rejecting_port(trained):
    with serving(listener_for("milter", reject_above=0.9), trained) as door:
        yield door.listener.address.port


@pytest.mark.parametrize("family", ["inet", "unix"])
def test_miltertest_sends_several_messages_and_an_abort(trained, tmp_path, family):
    listener = listener_for("milter")
    place = f"inet:{listener.address.port}@127.0.0.1"
    if family == "unix":
        listener = dataclasses.replace(listener, address=Endpoint(path=tmp_path / "s"))
        place = str(listener.address)
    (tmp_path / "script.lua").write_text(MILTERTEST)
    with serving(listener, trained):
        command = ["miltertest", "-D", f"socket={place}", "-s", tmp_path / "script.lua"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert done.returncode == 0, done.stdout
    assert done.stdout.count("probability 0.") == 2


@pytest.mark.parametrize(
    ("recipients", "user"),
    [([ALICE], ALICE), (["Bob+news@Example.org", BOB], BOB)],
)
def test_one_mailbox_gets_its_own_score(port, trained, disputed, recipients, user):
    added = ask_milter(port, milter_packets(disputed, recipients))
    assert added["X-Spam-Probability"] == f"{trained.score(disputed, user).probability:.4f}"


def test_spam_is_flagged_and_not_rejected_by_default(port, spam):
    assert ask_milter(port, milter_packets(spam))["X-Spam-Flag"] == "YES"


def test_spam_is_rejected_on_request(rejecting_port, spam):
    assert ask_milter(rejecting_port, milter_packets(spam))["reply"].startswith("550 5.7.1")


def test_mail_from_a_user_who_logged_in_is_neither_flagged_nor_rejected(rejecting_port, spam):
    added = ask_milter(rejecting_port, packet(b"D", b"M{auth_authen}\0alice\0") + milter_packets(spam))
    assert float(added["X-Spam-Probability"]) > 0.9
    assert "X-Spam-Flag" not in added


def test_fetched_mail_from_the_sendmail_command_is_flagged_but_not_rejected(rejecting_port, spam):
    spam = b"Received: from pop.example.net [192.0.2.1] by mx with POP3 (fetchmail-6.4.37)\r\n" + spam
    pickup = packet(b"C", b"localhost\x004\0\x00127.0.0.1\0")
    assert ask_milter(rejecting_port, pickup + milter_packets(spam))["X-Spam-Flag"] == "YES"


def test_an_oversized_message_is_scored_on_its_start(trained, spam):
    with serving(listener_for("milter", max_size=len(spam) + 100), trained) as door:
        added = ask_milter(door.listener.address.port, milter_packets(spam + b"\r\n" * 500_000))
    assert added["X-Spam-Flag"] == "YES"


def test_another_protocol_is_hung_up_on_and_the_door_goes_on(port):
    with socket.create_connection(("127.0.0.1", port), timeout=10) as link:
        link.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert link.recv(100) == b""
    assert "X-Spam-Probability" in ask_milter(port, milter_packets(letter()))


def test_a_signature_of_the_strictest_form_verifies():
    with DnsStub() as dns, Filter.scratch(config := Config(dkim=dns.settings())) as filter:
        raw = letter(headers=b"Cc:tight@example.org,\r\n   folded@example.org\r\n")
        raw = dns.publish(Signer("example.net")).sign(raw, "simple/simple")
        with serving(listener_for("milter"), filter, config) as door:
            stamp = ask_milter(door.listener.address.port, milter_packets(raw))["X-Milterd-Stamp"]
        assert filter.read(f"X-Milterd-Stamp: {stamp}\r\n".encode() + raw).results["dkim"].word == "pass"
