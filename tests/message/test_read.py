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


PAGE = f"Content-Type: text/html\n{BASE64}\n{ENCODED}"
INVITATION = 'BEGIN:VEVENT\nUID:1\nDESCRIPTION;ALTREP="cid:a":the\\nof\n fer!\nEND:VEVENT'
RELATED = f"Content-Type: multipart/related; boundary=r\n\n--r\n{PAGE}\n--r--"


@pytest.mark.parametrize(
    "raw",
    [
        multipart("\nfiller", PAGE, subtype="alternative"),
        multipart(RELATED, "\nfiller", subtype="alternative"),
        multipart("\nfiller", "\nthe offer!", subtype="alternative"),
        multipart("\nthe offer!", "Content-Type: text/html\n\n ", subtype="alternative"),
        multipart(f"Content-Type: text/calendar; name=invite.ics\n\n{INVITATION}"),
        multipart("Content-Type: application/octet-stream; name=a.HTM\n\n<b>the</b> offer!"),
        multipart("Content-Type: message/delivery-status\n\nthe offer!", subtype="report"),
        multipart("Content-Type: multipart/mixed; boundary=b\n\n--b\n\n\n--b--", PAGE),
        multipart("Content-Type: multipart/mixed; boundary=unclosed\n\n--unclosed\n\n", PAGE),
        multipart(f"--looks: like a header\n{PAGE}"),
        message("<b>the</b> offer!", headers='Content-Type: "text/html" charset=utf-8\n'),
        message("the\xa0offer!", headers="Content-Type: text/plain; charset=US-ASCII\n"),
        message(b"the\xa0offer!", headers="Content-Type: text/plain; charset=US-ASCII\n"),
    ],
)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_the_text_is_what_a_mail_client_shows(raw, newline):
    assert read_message(raw.replace(b"\n", newline)).text == "the offer!"


def test_attachments_come_after_what_is_shown_at_once():
    assert (
        read_message(multipart("Content-Disposition: attachment\n\nfiller", PAGE)).text == "the offer! filler"
    )


BEHIND_FILLER = {
    "headers": lambda: ("A: b\n" * 5_000 + PAGE).encode(),
    "one long header": lambda: ("A: b" + "\n b" * 200_000 + "\n" + PAGE).encode(),
    "a part's headers": lambda: multipart("A: b\n" * 100_000 + PAGE),
    "empty parts": lambda: multipart(*["\n"] * 20_000, PAGE),
    "levels": lambda: b"Content-Type: message/rfc822\n\n" * 2_000 + PAGE.encode(),
    "a blank part": lambda: multipart("\n" + (" " * 99 + "\n") * 100_000, PAGE),
    "blanks": lambda: message(" " * 10_000_000 + "the offer!"),
    "a comment": lambda: html("<!--" + "filler\n" * 1_500_000 + "-->the offer!"),
}


@pytest.mark.parametrize("kind", BEHIND_FILLER)
def test_no_unseen_filler_pushes_the_text_past_a_limit(kind):
    assert read_message(BEHIND_FILLER[kind]()).text == "the offer!"


def test_the_sender_and_subject_are_read_past_the_limit_on_headers():
    read = read_message(b"A: b\n" * 2_000 + message(subject="Offer"))
    assert (read.sender[1], read.subject) == ("sender@example.net", "offer")


@pytest.mark.parametrize(
    ("subject", "charset"),
    [
        ("приз".encode("koi8-r"), "koi8-r"),
        ("приз".encode(), "koi8-r"),
        ("приз".encode("iso2022_jp"), "iso-2022-jp"),
        (b"=?cp1251?q?" + "приз".encode("cp1251") + b"?=", "utf-8"),
        (b"=?utf-8?b?0L/RgN?= =?utf-8?b?C40Lc=?=", "utf-8"),
        (b"=?utf-8?b?0L/RgA?= =?utf-8?b?0LjQtw?=", "utf-8"),
        (b"=?utf-8?q?=D0=BF=D?= =?utf-8?q?1=80=D0=B8=D0=B7", "utf-8"),
    ],
)
def test_a_subject_is_read_as_real_mailers_write_it(subject, charset):
    body = multipart(f"Content-Type: text/plain; charset={charset}\n\nx")
    assert read_message(b"Subject: " + subject + b"\n" + body).subject == "приз"


@pytest.mark.parametrize(
    ("header", "identity"),
    [
        (
            b"Subject: [SPAM] caf\xe9\nContent-Type: text/plain; charset=latin1",
            "0dc3c2921cba980c4f8baddc04a0ed1c",
        ),
        (b"Subject: =?us-ascii?q?=C3=A9?= =?utf-8?q?why??=", "b15ceef675d5027698755244c081f804"),
        (b"Cc: =?utf-8?b?0L/RgN?= =?utf-8?b?C40Lc=?=", "84f95b0558a3cfcdb94ba474f4e2f0e9"),
        pytest.param(b"A: b\n" * 1_000 + b"Cc: c", "467bfb2ef82308421e9fc34e0ee57c1a", id="past the limit"),
    ],
)
def test_an_identity_is_what_release_0_1_0_gave_however_headers_are_now_decoded(header, identity):
    assert read_message(header + b"\n" + message()).identity.hex() == identity
