import random

import pytest

from milterd.message.headers import decode_words, parse_address, parse_parameters, replace_headers

OURS = frozenset({"x-spam-flag"})


def replaced(raw):
    return b"".join(replace_headers(raw, OURS, [("X-New", "1")]))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("=?utf-8?q?a_b?= c", "a b c"),
        ("=?utf-8?q?a?= =?iso-8859-1?q?=E9?=", "aé"),
        ("=?utf-8?q?=C3?= =?UTF-8?b?qQ?=", "é"),
        ("=?iso-2022-jp?b?GyRCJCIbKEI=?= =?iso-2022-jp?b?GyRCJCQbKEI=?=", "あい"),
        ("=?utf-8*en?q?hi?=", "hi"),
        ("=?utf-8?x?broken?= =?", "=?utf-8?x?broken?= =?"),
    ],
)
def test_encoded_words_are_decoded(value, text):
    assert decode_words(value) == text


@pytest.mark.parametrize(
    ("value", "parameters"),
    [
        ('Text/Plain; Name="a;\\"b"; x=1', {"name": 'a;"b', "x": "1"}),
        ("text/plain; name*=iso-8859-1'fr'caf%E9.exe", {"name": "café.exe"}),
        ("text/plain; name*1=.exe; name*0*=utf-8''%C3%A9; name=safe.txt", {"name": "é.exe"}),
    ],
)
def test_parameters_are_unquoted_and_joined(value, parameters):
    assert parse_parameters(value) == ("text/plain", parameters)


@pytest.mark.parametrize(
    ("value", "parsed"),
    [
        ("Shop <News@Example.com>", ("Shop", "news@example.com")),
        ('"<boss@example.org>" <x@example.net>', ("<boss@example.org>", "x@example.net")),
        ("boss@example.org <x@example.net>", ("boss@example.org", "x@example.net")),
        ("x@example.net (Shop)", ("Shop", "x@example.net")),
        ("nobody", ("nobody", "")),
    ],
)
def test_the_address_is_never_taken_from_the_display_name(value, parsed):
    assert parse_address(value) == parsed


@pytest.mark.parametrize(
    ("raw", "result"),
    [
        (
            b"x-SPAM-flag : NO\r\n more\r\nA: 1\r\n\r\nX-Spam-Flag: body",
            b"X-New: 1\r\nA: 1\r\n\r\nX-Spam-Flag: body",
        ),
        (b"X-Spam-Flagged: 1\nX-Spam-Flag: a\nX-Spam-Flag: b\n\nb", b"X-New: 1\nX-Spam-Flagged: 1\n\nb"),
        (b"From a@b Mon\r\nA: 1\r\n\r\n", b"From a@b Mon\r\nX-New: 1\r\nA: 1\r\n\r\n"),
        (b"From a\r\n>From b\r\nA: 1\r\n\r\n", b"From a\r\n>From b\r\nX-New: 1\r\nA: 1\r\n\r\n"),
        (b" indented\r\n", b"X-New: 1\r\n\r\n indented\r\n"),
        (b"", b"X-New: 1\r\n"),
    ],
)
def test_only_our_headers_change(raw, result):
    assert replaced(raw) == result


def test_any_mix_of_headers_keeps_every_other_byte():
    chance = random.Random(0)
    others = [b"A: \xff\r\n", b"B:\r\n\tX-Spam-Flag: x\r\n", b"Y-X-Spam-Flag: 1\r\n"]
    forged = [b"X-Spam-Flag: NO\r\n", b"x-spam-flag:\r\n NO\r\n"]
    for _ in range(500):
        lines = chance.choices(others + forged, k=chance.randrange(8))
        body = b"\r\n" + chance.randbytes(20)
        kept = b"".join(line for line in lines if line in others)
        assert replaced(b"".join(lines) + body) == b"X-New: 1\r\n" + kept + body
