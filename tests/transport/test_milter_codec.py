import random
import struct
from contextlib import suppress

import pytest

from milterd.transport.core.spool import Spool
from milterd.transport.milter.codec import MilterCodec, ProtocolError
from tests.rigs.doors import MILTER_HELLO, letter, milter_packets, packet

CONTINUE = packet(b"c")
RAW = letter(headers=b"X-Folded:one\r\n\ttwo\r\nX-Spam-Flag: NO\r\nx-spam-FLAG:\r\n")


def negotiated(hello=MILTER_HELLO):
    codec = MilterCodec(frozenset({b"x-spam-flag"}), Spool)
    codec.feed(hello)
    codec.replies.clear()
    return codec


def test_the_message_is_rebuilt_exactly_from_any_split_with_no_reply_owed():
    wire = milter_packets(RAW)
    for cut in range(len(wire)):
        codec = negotiated()
        assert codec.feed(wire[:cut]) is None
        assert codec.feed(wire[cut:]).content.start(10_000) == RAW
        assert not codec.replies


def test_forged_headers_are_deleted_from_the_last_and_before_ours_are_added():
    codec = negotiated()
    codec.feed(milter_packets(RAW))
    codec.accept([("X-Spam-Flag", "YES")])
    deletions = packet(b"m", b"\0\0\0\2x-spam-FLAG\0\0") + packet(b"m", b"\0\0\0\1X-Spam-Flag\0\0")
    assert codec.replies == deletions + packet(b"i", b"\0\0\0\0X-Spam-Flag\0 YES\0") + CONTINUE


def test_a_version_2_server_is_answered_at_every_step():
    codec = negotiated(packet(b"O", struct.pack("!III", 2, 0x3F, 0x7F)))
    steps = [packet(b"M", b"<>\0"), packet(b"L", b"To\0bob\0"), packet(b"N"), packet(b"B", b"Hi\r\n")]
    assert (
        codec.feed(b"".join(steps) + packet(b"E", b"Bye")).content.start(100) == b"To: bob\r\n\r\nHi\r\nBye"
    )
    codec.accept([("Ours", "1")])
    assert codec.replies == CONTINUE * 4 + packet(b"h", b"Ours\x001\0") + CONTINUE


def test_an_aborted_message_leaves_nothing_behind():
    codec = negotiated()
    login = packet(b"D", b"M{auth_authen}\0alice\0")
    codec.feed(login + milter_packets(RAW, ["bob@example.org"]).removesuffix(packet(b"E")))
    assert codec.macros() == {b"{auth_authen}": b"alice"}
    message = codec.feed(packet(b"A") + milter_packets(letter()))
    assert (message.content.start(1000), message.forged) == (letter(), {})
    assert message.recipients == [b"<alice@example.org>"]
    assert codec.macros() == {}


def test_a_macros_value_is_not_taken_for_a_name():
    codec = negotiated()
    codec.feed(packet(b"D", b"M{mail_addr}\0{auth_authen}\0i\0Q1\0"))
    assert codec.macros() == {b"{mail_addr}": b"{auth_authen}", b"i": b"Q1"}


def test_messages_sent_together_come_out_one_at_a_time():
    codec = negotiated()
    assert codec.feed(milter_packets(RAW) + milter_packets(letter())).content.size == len(RAW)
    codec.accept([])
    assert codec.feed(b"").content.size == len(letter())


@pytest.mark.parametrize("wire", [b"EHLO example.org\r\n", bytes(5), packet(b"Z"), packet(b"O", b"short")])
def test_what_is_not_the_protocol_is_refused(wire):
    with pytest.raises(ProtocolError):
        negotiated().feed(wire)


def test_random_packets_raise_nothing_else():
    rng, answered = random.Random(3), 0
    for _ in range(3000):
        codec = negotiated()
        with suppress(ProtocolError):
            for command in rng.choices(b"ODCHMRTULNBEEAK", k=12):
                data = b"".join(
                    rng.choices([b"\0", b"i", b"C", b"\xff\n", b"x-spam-flag"], k=rng.randrange(6))
                )
                if codec.feed(packet(bytes([command]), data)):
                    assert b"\0" not in codec.macros().get(b"i", b"")
                    assert codec.client[1] < 65536
                    codec.accept([("Ours", "1")])
                    answered += 1
    assert answered > 1000


def test_the_split_of_random_packets_makes_no_difference():
    def outcome(pieces):
        codec, messages = negotiated(hello), []
        for piece in pieces:
            while message := codec.feed(piece):
                messages.append((message.content.start(10_000), message.recipients, codec.macros()))
                codec.accept([])
                piece = b""
        return messages, codec.replies

    rng = random.Random(4)
    for _ in range(1000):
        hello = rng.choice([MILTER_HELLO, packet(b"O", struct.pack("!III", 2, 0x3F, 0x7F))])
        words = [b"\0", b"M", b"\n", b"\r\n", b"X-Spam-Flag\0"]
        wire = b"".join(
            packet(bytes([command]), b"".join(rng.choices(words, k=rng.randrange(5))) + b"x\0")
            for command in rng.choices(b"DCHMRLLLNBEEA", k=15)
        )
        size = rng.randrange(1, 30)
        assert outcome([wire[at : at + size] for at in range(0, len(wire), size)]) == outcome([wire])
