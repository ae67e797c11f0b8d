"""What the SMTP and LMTP doors have in common, against a next hop that misbehaves."""

import random
import re
import socket
import tempfile
from contextlib import closing, contextmanager, suppress

import pytest
from structlog.testing import capture_logs

from milterd.transport.smtp import next_hop
from tests.rigs.doors import ALICE, BOB, body_of, connect, letter, listener_for, send, serving, values_of
from tests.rigs.ports import wait_for
from tests.rigs.sink import EXTENSIONS, HANG_UP, SILENCE

DOORS = ("front", "before-queue", "after-queue", "lmtp")
FORGED = letter(
    headers=b"X-Spam-Flag: YES\r\nx-spam-probability : 0.0000\r\n\tfolded\r\nX-Milterd-Stamp: x\r\n"
)


@pytest.fixture
def opened(trained, sink):
    @contextmanager
    def opened(door, filter=trained, **settings):
        with serving(listener_for(door, sink.port, **settings), filter) as served:
            yield served.listener

    return opened


def codes(client, count):
    return [client.getreply()[0] for _ in range(count)]


@pytest.mark.parametrize("door", DOORS)
def test_every_byte_of_envelope_and_message_is_kept(opened, sink, door):
    raw = letter(b"." + b"long" * 5000 + b"\r\n..\r\n\xff\0\xe9 bare\rCR bare\nLF\r\n.\r\n\r\n")
    envelope = [
        b'MAIL FROM:<"a..b> c"@example.net> BODY=8BITMIME SMTPUTF8 RET=HDRS ENVID=Ab+2B',
        'RCPT TO:<"zoë(c)"@example.org> NOTIFY=NEVER ORCPT=rfc822;Zoe@example.org'.encode(),
    ]
    with opened(door) as listener, connect(listener) as client:
        for command in envelope:
            client.send(command + b"\r\n")
            assert client.getreply()[0] == 250
        assert client.data(raw) == (250, b"2.0.0 Ok: queued as Q1")
    (delivery,) = sink.deliveries
    assert delivery.envelope == envelope
    assert delivery.content.endswith(b"\r\n" + raw)


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("false_end", [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r.\r\n", b"\r\n.\r"])
def test_a_second_message_cannot_be_smuggled(opened, sink, door, false_end):
    second = b"MAIL FROM:<boss@example.org>\r\nRCPT TO:<bob@example.org>\r\nDATA\r\n\r\nPay up\r\n"
    with opened(door) as listener, connect(listener) as client:
        client.send(b"MAIL FROM:<>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\n")
        assert codes(client, 3) == [250, 250, 354]
        client.send(letter(b"Hello" + false_end + second) + b".\r\n")
        assert codes(client, 1) == [250]
    (delivery,) = sink.deliveries
    assert delivery.content.endswith(second)


@pytest.mark.parametrize("state", ["no store", "scoring raises"])
def test_mail_goes_unscored_and_without_forgeries_when_scoring_fails(
    opened, sink, trained, monkeypatch, state
):
    monkeypatch.setattr(type(trained), "score", lambda *_: 1 / 0)
    with opened("after-queue", None if state == "no store" else trained) as listener:
        assert send(listener, FORGED) == [250]
    assert sink.deliveries[0].content == letter()


@pytest.mark.parametrize("step", [b"MAIL", b"RCPT", b"DATA", b"."])
@pytest.mark.parametrize(
    ("misbehaviour", "code"),
    [
        (HANG_UP, 451),
        (b"nonsense", 451),
        (b"421 Bye", 421),
        (b"452 Full", 452),
        (b"550-No\r\n550 never", 550),
    ],
)
def test_the_next_hops_refusal_is_passed_on_and_its_failure_is_temporary(
    opened, sink, step, misbehaviour, code
):
    sink.answer = lambda command: misbehaviour if command.startswith(step) else None
    with opened("front") as listener:
        assert send(listener, letter()) == [code]


@pytest.mark.parametrize("step", [b"LHLO", b"RCPT", b"."])
def test_a_next_hop_that_hangs_is_given_up_on(opened, sink, step):
    sink.answer = lambda command: SILENCE if command.startswith(step) else None
    with opened("lmtp", forward_timeout=0.2) as listener:
        assert send(listener, letter()) == [451]


def test_a_next_hop_that_hangs_does_not_hold_up_our_greeting(opened, sink, monkeypatch):
    monkeypatch.setattr(next_hop, "_EXTENSIONS_WAIT_SECONDS", 0.01)
    sink.answer = lambda command: SILENCE
    with opened("front") as listener, connect(listener) as client:
        assert client.has_extn("8bitmime")
        assert wait_for(lambda: sink.commands)
        assert sink.open_connections


def test_a_250_in_place_of_354_is_not_taken_for_delivery(opened, sink):
    sink.answer = lambda command: b"250 Ok" if command == b"DATA" else None
    with opened("front") as listener:
        assert send(listener, letter()) == [451]


def test_a_250_that_comes_before_the_message_is_not_taken_for_delivery(opened, sink):
    sink.answer = {b"DATA": b"354 Go on\r\n250 Ok", b".": b"550 No"}.get
    with opened("front") as listener:
        assert send(listener, letter()) == [451]


def test_a_kept_connection_that_the_next_hop_has_tired_of_is_replaced(opened, sink):
    with opened("after-queue") as listener, connect(listener) as client:
        client.sendmail("", [ALICE], letter())
        goodbyes = iter([b"421 Too many messages"])
        sink.answer = lambda command: next(goodbyes, None) if sink.connections == 1 else None
        client.sendmail("", [ALICE], letter())
    assert len(sink.deliveries) == 2


def test_a_new_greeting_forgets_the_recipients_so_far(opened, sink):
    with opened("front") as listener, connect(listener) as client:
        assert [client.mail("")[0], client.rcpt(BOB)[0], client.ehlo()[0]] == [250] * 3
        client.sendmail("", [ALICE], letter())
    assert [len(delivery.envelope) for delivery in sink.deliveries] == [2]


def test_with_the_next_hop_down_pipelined_commands_all_fail_temporarily(trained):
    with serving(listener_for("front"), trained) as door, connect(door.listener) as client:
        assert client.has_extn("smtputf8")
        client.send(b"MAIL FROM:<>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\n")
        assert codes(client, 3) == [451, 451, 451]


@pytest.mark.parametrize("extensions", [EXTENSIONS, EXTENSIONS[1:]], ids=["pipelining", "none"])
def test_pipelined_recipients_each_get_their_own_reply(opened, sink, extensions):
    sink.extensions = extensions
    sink.answer = lambda command: b"550 Unknown" if b"nobody" in command else None
    with opened("front") as listener, connect(listener) as client:
        recipients = (b"<nobody@example.org>", b"<alice@example.org>", b'<"bad>', b"<bob@example.org>")
        client.send(b"MAIL FROM:<>\r\n" + b"".join(b"RCPT TO:%s\r\n" % r for r in recipients) + b"DATA\r\n")
        assert codes(client, 6) == [250, 550, 250, 501, 250, 354]
        client.send(letter() + b".\r\nRSET\r\n")
        assert codes(client, 2) == [250, 250]
    assert sink.deliveries[0].envelope[1:] == [b"RCPT TO:<alice@example.org>", b"RCPT TO:<bob@example.org>"]


def test_only_what_the_next_hop_allows_is_offered(opened, sink):
    sink.extensions = ["8BITMIME", "SIZE 5000", "AUTH PLAIN", "CHUNKING", "XCLIENT ADDR"]
    with opened("front") as listener, connect(listener) as client:
        assert client.esmtp_features == {
            "pipelining": "",
            "size": "5000",
            "8bitmime": "",
            "enhancedstatuscodes": "",
        }


def test_an_extension_that_the_next_hop_has_withdrawn_defers_the_mail(opened, sink):
    with opened("after-queue") as listener, connect(listener) as client:
        sink.extensions = []
        sink.answer = lambda command: b"555 Unsupported" if b"SMTPUTF8" in command else None
        sink.hang_up()
        assert client.docmd("MAIL FROM:<> SMTPUTF8")[0] == 451


@pytest.mark.parametrize(("second_answer", "code"), [(None, 250), (b"550 No longer", 451)])
def test_a_transaction_is_opened_again_when_the_next_hop_has_hung_up(opened, sink, second_answer, code):
    with opened("front") as listener, connect(listener) as client:
        assert [client.mail("")[0], client.rcpt(ALICE)[0], client.rcpt(BOB)[0]] == [250] * 3
        sink.answer = lambda command: second_answer if b"bob" in command else None
        sink.hang_up()
        assert client.data(letter())[0] == code
    assert [len(delivery.envelope) for delivery in sink.deliveries] == ([3] if code == 250 else [])


def test_a_message_that_its_client_abandons_is_not_delivered(opened, sink):
    with opened("front") as listener, closing(connect(listener)) as client:
        client.send(b"MAIL FROM:<>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\n")
        assert codes(client, 3) == [250, 250, 354]
        client.send(letter())
    wait_for(lambda: not sink.open_connections)
    assert not sink.deliveries


@pytest.mark.parametrize("door", DOORS)
def test_an_oversized_message_is_refused_before_the_queue_and_delivered_whole_after(opened, sink, door):
    raw = FORGED + b".a line that starts with a dot\r\n" * 40_000
    with opened(door, max_size=2000) as listener:
        assert send(listener, raw) == [552 if door in ("front", "before-queue") else 250]
        assert send(listener, letter()) == [250]
    for delivery in sink.deliveries[:-1]:
        assert body_of(delivery.content) == body_of(raw)
        assert len(values_of("X-Spam-Probability", delivery.content)) == 1


def test_a_declared_size_above_the_limit_is_refused_at_once(opened):
    with opened("front", max_size=2000) as listener, connect(listener) as client:
        assert [client.mail("", [f"SIZE={size}"])[0] for size in (2001, 2000)] == [552, 250]


def test_a_large_message_is_deferred_when_it_cannot_be_kept(opened, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with opened("lmtp") as listener:
        assert send(listener, letter(b"filler\r\n" * 50_000), [ALICE, BOB]) == [452, 452]


def test_recipients_past_the_limit_are_deferred(opened):
    with opened("front") as listener, connect(listener) as client:
        client.send(b"MAIL FROM:<>\r\n" + b"RCPT TO:<alice@example.org>\r\n" * 1001)
        assert codes(client, 1002) == [250] * 1001 + [452]


def test_spam_is_rejected_on_request_and_never_reaches_the_next_hop(opened, sink, spam):
    with opened("before-queue", reject_above=0.9) as listener:
        assert send(listener, spam) == [550]
    assert not sink.deliveries


def test_xforward_is_passed_on_and_lasts_for_one_message(opened, sink):
    with capture_logs() as lines, opened("after-queue") as listener, connect(listener) as client:
        assert client.docmd("XFORWARD ADDR=192.0.2.7 IDENT=4ABC")[0] == 250
        for _ in range(2):
            client.sendmail("", [ALICE], letter())
    assert [c for c in sink.commands if c.startswith(b"XF")] == [b"XFORWARD ADDR=192.0.2.7 IDENT=4ABC"]
    assert [(line["queue_id"], line["client"]) for line in lines] == [
        ("4ABC", "192.0.2.7"),
        ("Q2", "127.0.0.1"),
    ]
    assert "noon" not in str(lines)


@pytest.mark.parametrize("door", DOORS)
def test_random_commands_get_well_formed_replies_and_cause_no_fault(opened, sink, door):
    words = [
        *b"EHLO LHLO HELO MAIL RCPT DATA RSET NOOP VRFY HELP XFORWARD XCLIENT STARTTLS AUTH BDAT".split(),
        *b'FROM:<a@b> TO:<c@d> FROM: TO:< <> " \\ SIZE=1 SIZE=\xc2\xb2 ADDR=\xff = @ ( . \x1b \0'.split(),
        b"\r", b"x" * 3000,
    ]  # fmt: skip
    whole = [b"EHLO a", b"LHLO a", b"MAIL FROM:<a@b>", b"RCPT TO:<c@d>", b"DATA", b"."]
    rng = random.Random(door)
    with capture_logs() as lines, opened(door) as listener:
        for _ in range(150):
            script = list(whole) if door != "lmtp" else whole[1:]
            for _ in range(rng.randrange(6)):
                command = b" ".join([rng.choice(words[:15]), *rng.choices(words, k=rng.randrange(3))])
                script.insert(rng.randrange(len(script) + 1), command)
            with socket.create_connection(("127.0.0.1", listener.address.port), timeout=20) as link:
                link.sendall(b"\r\n".join([*script, b".", b"QUIT", b""]))
                with link.makefile("rb") as replies, suppress(ConnectionResetError):
                    assert re.fullmatch(rb"(?:[2-5]\d\d[ -][^\0-\x1f]{0,506}\r\n)+", replies.read())
    assert [line for line in lines if line["log_level"] == "error"] == []
    assert len(sink.deliveries) > 30
    assert not any(re.search(rb"[\r\0]", command) for command in sink.commands)


@pytest.mark.parametrize("offers_xforward", [False, True])
def test_before_the_queue_the_client_is_named_by_xclient_unless_xforward_is_offered(
    opened, sink, offers_xforward
):
    sink.extensions = [
        offer for offer in sink.extensions if offers_xforward or not offer.startswith("XFORWARD")
    ]
    with opened("before-queue") as listener, connect(listener) as client:
        for address in ("192.0.2.7", "IPv6:2001:db8::1"):
            assert client.docmd(f"XFORWARD NAME=a.example.net ADDR={address} HELO=a+2Bb")[0] == 250
            client.sendmail("", [ALICE], letter())
    named = [command.split()[1::5] for command in sink.commands if command.startswith(b"XCLIENT")]
    expected = [[b"HELO=a+2Bb", b"ADDR=192.0.2.7"], [b"HELO=a+2Bb", b"ADDR=IPV6:2001:db8::1"]]
    assert named == ([] if offers_xforward else expected)


def test_a_refusal_that_quotes_the_message_stays_out_of_the_log(opened, sink):
    sink.answer = lambda command: b"550 5.7.1 No mail about Lunch" if command == b"." else None
    with capture_logs() as lines, opened("after-queue") as listener:
        assert send(listener, letter()) == [550]
    assert [line["reply"] for line in lines] == [550]
