import random
import re

import pytest

from milterd.transport.smtp.framing import DataDecoder, encode_data


def decode(*pieces):
    decoder, content = DataDecoder(), b""
    for at, piece in enumerate(pieces):
        more, after = decoder.feed(piece)
        content += more
        if after is not None:
            return content, after + b"".join(pieces[at + 1 :])
    return content, None


def scatter(rng, data):
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.randrange(12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def awkward(rng):
    return b"".join(rng.choices([b"\r", b"\n", b"\r\n", b".", b".", b"a", b"bc", b"\0"], k=rng.randrange(40)))


@pytest.mark.parametrize(
    ("wire", "content"),
    [
        (b"", b""),
        (b"\r\n", b"\r\n"),
        (b"..a\r\n..\r\n", b".a\r\n.\r\n"),
        (b"a\rb\nc\r.d\r\n", b"a\rb\nc\r.d\r\n"),
        (b"a\n.\r\nb\r\n", b"a\r\n.\r\nb\r\n"),
        (b"a\n.\nb\r\n", b"a\r\n.\nb\r\n"),
        (b"a\r.\rb\r\n", b"a\r\n.\rb\r\n"),
        (b"a\n..b\r\n", b"a\r\n.b\r\n"),
    ],
)
def test_only_line_ends_before_a_dot_are_mended(wire, content):
    assert decode(wire + b".\r\nQUIT\r\n") == (content, b"QUIT\r\n")


def test_the_split_of_the_input_makes_no_difference():
    rng = random.Random(1)
    for _ in range(10_000):
        wire = awkward(rng) + b"\r\n.\r\nQUIT\r\n"
        assert decode(*scatter(rng, wire)) == decode(wire)


def test_no_server_finds_an_end_before_ours():
    rng = random.Random(2)
    for _ in range(10_000):
        content, _ = decode(awkward(rng) + b"\r\n.\r\n")
        wire = b"".join(encode_data(scatter(rng, content)))
        assert re.search(rb"(?:^|[\r\n])\.[\r\n]", wire).end() == len(wire) - 1
        assert decode(wire) == (content, b"")


def test_each_piece_gives_the_sender_a_turn_even_if_it_is_empty():
    assert list(encode_data([b"a\r\n", b"", b"", b".\r\n"])) == [b"a\r\n", b"", b"", b"..\r\n.\r\n"]


def test_a_message_that_lacks_its_last_line_end_is_still_ended():
    assert b"".join(encode_data([b"a\n"])) == b"a\n\r\n.\r\n"


@pytest.mark.parametrize("filler", [b".", b"\r", b"\n", b"\n.", b"a"])
def test_endless_filler_is_not_held_back(filler):
    content, _ = DataDecoder().feed(filler * 1000)
    assert len(content) > 990
