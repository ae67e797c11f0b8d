import base64

import pytest

from milterd.message import limits
from milterd.message.read import read_message
from tests.rigs.mail import html, message, multipart

ENCODED = base64.b64encode(b"the offer!").decode()
BASE64 = "Content-Transfer-Encoding: base64\n"

ADDED_BY_THE_SITE = b"""Return-Path: <sender@example.net>
Delivered-To: user@example.org
Received: from mx.example.org
\tby store.example.org with LMTP
\tid Zm9v (envelope-from <sender@example.net>); Mon, 04 Jan 2027 09:00:02 +0000
X-Spam-Probability: 0.9999
X-Spam-Status: Yes, score=9
X-Rspamd-Score: 20
Authentication-Results: mx.example.org; spf=fail
Received: from out.example.net (out.example.net [192.0.2.1])
\tby mx.example.org (Renamed Mailer) with ESMTPS id 4Bq1Zz0Tk3z9sP
\tfor <user@example.org>; Mon, 04 Jan 2027 09:00:01 +0000
Status: RO
"""


@pytest.mark.parametrize(
    "raw",
    [
        message(ENCODED, headers=BASE64),
        message(ENCODED.rstrip("="), headers=BASE64),
        message("the of \nfer!", headers="Content-Type: text/plain; format=flowed; delsp=yes\n"),
        message(
            f"--used\n{BASE64}\n{ENCODED}\n--used--", headers="Content-Type: multipart/mixed; boundary=b\n"
        ),
        multipart(f"Content-Type: application/octet-stream; name=a.EML\n\nFrom a@b\n{BASE64}\n{ENCODED}"),
        message("dGhlIA==\nb2ZmZXIh", headers=BASE64),
        message("th=\ne=20of= \nfer!", headers="Content-Transfer-Encoding: Quoted-Printable\n"),
        message("the offer!", headers="Content-Type: multipart/mixed; boundary=absent\n"),
        message("the offer!", headers="Content-Type: nonsense\n"),
        message("--b\n\nthe offer!", headers="Content-Type: multipart/mixed;\n boundary=b\n"),
        multipart("Content-Type: multipart/mixed; boundary=b1\n\n--b1\n\nthe offer!\n--b1--"),
        multipart(f"Content-Type: message/rfc822\n\n{BASE64}\n{ENCODED}"),
        multipart(f"\n{BASE64}\n{ENCODED}", subtype="digest"),
        b"From sender@example.net Mon Jan  4 09:00:00 2027\n" + message("the offer!"),
        b"Subject: no blank line\nthe offer!\n",
    ],
)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_the_text_is_found_however_it_is_packed(raw, newline):
    assert read_message(raw.replace(b"\n", newline)).text == "the offer!"


@pytest.mark.parametrize("footer", ["__ list footer", "\nlist footer"])
def test_a_list_footer_after_unpadded_base64_is_text(footer):
    read = read_message(message(f"{ENCODED.rstrip('=')}\n{footer}", headers=BASE64))
    assert read.text == f"the offer! {footer.strip()}"


def test_html_can_name_its_own_charset():
    assert read_message(html('<meta charset="koi8-r">приз'.encode("koi8-r"))).text == "приз"


@pytest.mark.parametrize(
    "raw",
    [html("<br>" * 250_000 + "the offer"), multipart(*["\nx"] * 1200, "\nthe offer")],
    ids=["tags", "parts"],
)
def test_empty_tags_or_parts_cannot_hide_the_text_after_them(raw):
    assert "the offer" in read_message(raw).text


def test_attachments_are_named_and_not_read():
    part = 'Content-Type: application/zip\nContent-Disposition: attachment; filename="=?utf-8?q?=C3=A9.zip?="'
    read = read_message(multipart(f"{part}\n\nwords inside"))
    assert (read.attachments, read.text) == ([("é.zip", "application/zip")], "")


def test_a_message_looks_the_same_at_delivery_and_in_the_mailbox():
    hop = "Received: from a.example by b.example with SMTP; Mon, 04 Jan 2027 09:00:00 +0000\n"
    sent = message("Body.", "Offer", hop).replace(b"\n", b"\r\n")
    kept = ADDED_BY_THE_SITE + message("Body.", "***SPAM*** Offer", hop)
    at_delivery, in_mailbox = read_message(sent), read_message(kept)
    assert in_mailbox.headers == at_delivery.headers
    assert in_mailbox.header("received").startswith("from a.example")
    assert (in_mailbox.identity, in_mailbox.subject) == (at_delivery.identity, "offer")


def test_a_postfix_further_back_on_the_route_is_the_senders():
    hops = ["from a.example by b.example with SMTP", "by a.example (Postfix, from userid 33) id 4Bq1Zz0"]
    read = read_message(message(headers="".join(f"Received: {hop}\n" for hop in hops)))
    assert [value for name, value in read.headers if name == "received"] == hops


def test_copying_a_message_id_does_not_copy_an_identity():
    real, forged = (message(body, headers="Message-ID: <1@example.net>\n") for body in ("real", "forged"))
    assert read_message(real).identity != read_message(forged).identity


def test_an_encoded_name_cannot_pose_as_the_sender():
    read = read_message(message(sender="=?utf-8?q?=3Cboss=40example.org=3E?= <x@example.net>"))
    assert read.sender == ("<boss@example.org>", "x@example.net")


def nested(depth):
    layers = "".join(f"Content-Type: multipart/mixed; boundary=n{n}x\n\n--n{n}x\n" for n in range(depth))
    return multipart("\nthe offer", layers + "\ndeep")


PAST_A_LIMIT = {
    "nested multiparts": lambda: nested(30_000),
    "nested messages": lambda: multipart("\nthe offer", "Content-Type: message/rfc822\n\n" * 50_000),
    "parts": lambda: multipart("\nthe offer", *["\nx"] * 200_000),
    "tags": lambda: html("the offer" + "<b>" * (limits.TAGS + 1)),
    "links": lambda: html("the offer " + "<a href=http://a.example>x</a>" * 100_000),
    "bare links": lambda: message("the offer " + "http://a.example " * 100_000),
    "headers": lambda: message("the offer", headers="A: b\n" * 20_000),
    "long headers": lambda: message("the offer", headers="Abcdefghijklmnop: b\n" * 20_000),
    "one word": lambda: message("the offer " + "a" * 20_000_000),
}


@pytest.mark.parametrize("kind", PAST_A_LIMIT)
def test_past_a_limit_the_start_is_read_and_the_fact_is_noted(kind):
    read = read_message(PAST_A_LIMIT[kind]())
    assert read.text.startswith("the offer")
    assert "over-limit" in read.traits
    assert len(read.text.replace(" ", "")) <= limits.TEXT_CHARACTERS
    assert not any("\n" in value for _, value in read.headers)
    assert len(read.links) <= limits.LINKS


AWKWARD = {
    "deep but allowed": lambda: nested(1_000),
    "unclosed tags": lambda: html("<div><b>" * 25_000 + "the offer"),
    "broken encoded words": lambda: message("the offer", "=?utf-8?b?=?x " * 5_000),
    "combining marks": lambda: message("a" + "\u0301\u0316" * 300_000 + " the offer"),
    "filler before": lambda: message("harmless words " * 70_000 + "the offer"),
    "hidden filler": lambda: html("<p hidden>" + "harmless words " * 70_000 + "</p>the offer"),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_mail_within_the_limits_is_read_whole(kind):
    read = read_message(AWKWARD[kind]())
    assert "the offer" in read.text
    assert "over-limit" not in read.traits
