import pytest

from tests.rigs.doors import ALICE, BOB, CAROL, connect, letter, listener_for, send, serving, values_of
from tests.rigs.sink import HANG_UP


@pytest.fixture
def lmtp(trained, sink):
    with serving(listener_for("lmtp", sink.port), trained) as door:
        yield door.listener


def test_each_recipient_gets_a_copy_with_their_own_verdict_and_no_other_address(lmtp, sink, disputed):
    assert send(lmtp, disputed, [ALICE, BOB]) == [250, 250]
    assert [delivery.envelope[1:] for delivery in sink.deliveries] == [
        [b"RCPT TO:<alice@example.org>"],
        [b"RCPT TO:<bob@example.org>"],
    ]
    assert [values_of("X-Spam-Flag", delivery.content) for delivery in sink.deliveries] == [["YES"], []]


def test_fifty_recipients_share_one_reading_and_one_connection(lmtp, sink, trained, monkeypatch):
    readings, read = [], type(trained).read
    monkeypatch.setattr(type(trained), "read", lambda *args: readings.append(1) or read(*args))
    assert send(lmtp, letter(), [f"user{n}@example.org" for n in range(50)]) == [250] * 50
    assert (len(readings), len(sink.deliveries), sink.connections) == (1, 50, 1)


@pytest.mark.parametrize(
    ("step", "misbehaviour", "codes"),
    [
        (b".", b"552 Over quota", [250, 552, 250]),
        (b"RCPT", b"450 Busy", [250, 450, 250]),
        (b".", HANG_UP, [250, 451, 451]),
    ],
)
def test_each_recipient_gets_their_own_reply(lmtp, sink, step, misbehaviour, codes):
    def answer(command):
        recipient = next((earlier for earlier in reversed(sink.commands) if earlier.startswith(b"RCPT")), b"")
        is_delivering = b"RSET" in sink.commands
        return misbehaviour if is_delivering and b"bob" in recipient and command.startswith(step) else None

    sink.answer = answer
    assert send(lmtp, letter(), [ALICE, BOB, CAROL]) == codes
    assert len(sink.deliveries) == codes.count(250)


def test_a_354_after_a_refused_recipient_does_not_cost_the_next_one_their_copy(trained, sink):
    """RFC 2920 §3.1: a client cannot count on DATA being refused because every RCPT was."""

    def answer(command):
        if command == b"DATA":
            return b"354 Go on"
        return b"550 Gone" if b"alice" in command and b"RSET" in sink.commands else None

    sink.answer = answer
    with serving(listener_for("lmtp", sink.port, forward_timeout=5), trained) as door:
        assert send(door.listener, letter(), [ALICE, BOB]) == [550, 250]
    assert [delivery.envelope[1:] for delivery in sink.deliveries] == [[b"RCPT TO:<bob@example.org>"]]


def test_a_recipient_named_twice_is_answered_twice(lmtp):
    assert send(lmtp, letter(), [ALICE, ALICE]) == [250, 250]


def test_smtp_greetings_and_data_without_a_recipient_are_refused(lmtp):
    with connect(lmtp) as client:
        commands = ("EHLO a", "HELO a", "MAIL FROM:<>", "DATA")
        assert [client.docmd(command)[0] for command in commands] == [500, 500, 250, 503]
