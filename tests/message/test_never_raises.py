"""Seeded mixes of the pieces that the reader's parsers turn on."""

import io
import random

import pytest

from milterd.message.attached import attached_messages, unwrapped
from milterd.message.mailfiles import messages_in
from milterd.message.read import read_message

ODD = """utf-7 utf-16 utf-32 iso-2022-jp-2 iso-2022-kr hz-gb-2312 gb2312 us-ascii x-user-defined \0 \xff +2AA-
    =1B.J=1BNa \x1b.J\x1bNa \xed\xb0\x80 \xe2\x80\xae \xd0\xb0a ~{ %ff"""
IN_HEADERS = r"""=? ?q? ?b? ?= ; = " ' '' * *0*= < > @ ( \ charset= charset*= boundary= boundary*= name= b
    filename*= text/html text/calendar multipart/alternative message/rfc822 base64 quoted-printable a.eml"""
IN_PAGES = r"""< > </ <!-- --> <p <a <table <td <tr <b <font <bdo <base <input <body <style> </style>
    <textarea> </p> </a> </b> </table> </td> { } @media (max-width: ) [ ] : ; , . # * ~ + /* */ \ " ' ! & &#
    &#x color: background: font: font-size: display: margin: clip: transform: opacity: rgb( hsl( rect( 0 -1
    1e99 .5 px em % none fff d800 http:// www. a.com/ @ xn-- scale( inherit DESCRIPTION:"""
HEADER = [*IN_HEADERS.split(), *ODD.split(), " ", "\n "]
PAGE = [*IN_PAGES.split(), *ODD.split(), " ", "\n", ' style="', " href=", " color=", " class=", " dir=rtl"]
NAMES = ["Subject", "From", "X-Note", "Content-Type", "Content-Disposition", "Content-Transfer-Encoding"]


def odd_mail(chance):
    def some(pieces, most):
        return "".join(chance.choices(pieces, k=chance.randrange(most)))

    def entity():
        kind = chance.choice(
            ["", "text/html;", "text/html;", "multipart/mixed; boundary=b;", "message/rfc822;"]
        )
        headers = [f"{name}: {some(HEADER, 9)}\n" for name in chance.choices(NAMES, k=3)]
        return f"Content-Type: {kind}{some(HEADER, 4)}\n{''.join(headers)}\n{some(PAGE, 60)}\n"

    return chance.choice(["--b\n", "--b--\n", ""]).join(entity() for _ in range(3)).encode("latin-1")


def assert_readable(raw):
    read = read_message(raw)
    texts = [read.text, read.subject, *read.sender, *(value for _, value in read.headers)]
    texts += [text for item in (*read.links, *read.attachments) for text in item]
    assert "".join(texts).encode().decode() == "".join(
        texts
    )  # half a character would raise in a log or store
    assert "\n" not in read.text + read.subject + "".join(value for _, value in read.headers)


@pytest.mark.parametrize(
    "header",
    [
        "X-Note: =?iso-2022-jp-2?q?=1B.J=1BNa?=",
        "Subject: =?iso-2022-jp-2?q?=1B.J=1BNa?= =?utf-7?q?+2AA-?=",
        "Content-Type: text/plain; charset*=utf-7''+2AA-",
        "Content-Type: multipart/mixed; boundary*=utf-7''+2AA-",
        "Content-Disposition: inline; filename*=utf-7''+2AA-",
    ],
)
def test_no_header_turns_the_reader_off(header):
    raw = f"{header}\n\nthe offer".encode()
    assert_readable(raw)
    assert read_message(raw).text == "the offer"


def test_any_mix_of_odd_pieces_is_read():
    chance = random.Random(0)
    for _ in range(2_000):
        raw = odd_mail(chance)
        assert_readable(raw)
        assert unwrapped(raw) == raw
        assert all(isinstance(inner, bytes) for inner in attached_messages(raw))
        assert len(list(messages_in("odd", io.BufferedReader(io.BytesIO(raw))))) == 1
