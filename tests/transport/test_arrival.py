"""Whose mail is the site's own."""

from pathlib import Path

import pytest

from milterd.config.endpoint import Network
from milterd.config.site import SiteSettings
from milterd.transport.core.arrival import Arrival, OwnMail


def networks(*texts):
    return tuple(Network.parse(text, Path()) for text in texts)


OWN_MAIL = OwnMail(
    SiteSettings(networks=networks("127.0.0.1", "10.0.0.0/8", "fd00::/8"), relays=networks("10.9.9.9"))
)
STRANGER, OUR_HOST, COMMAND = Arrival("192.0.2.1"), Arrival("10.0.0.5"), Arrival(is_local=True)
QUEUED = Arrival("192.0.2.1", queue_id="4AB12", is_traced=True)
FROM_OUTSIDE = "from a.example.net (a.example.net [192.0.2.1]) by mx (Postfix) with ESMTPS id 4AB12"
LOGIN = FROM_OUTSIDE.replace("ESMTPS", "ESMTPSA")


def is_own(arrival, *hops):
    return OWN_MAIL.includes(arrival, [("subject", "Lunch"), *(("received", hop) for hop in hops)])


@pytest.mark.parametrize(
    ("arrival", "hops"),
    [
        (STRANGER._replace(has_logged_in=True), []),
        (QUEUED, [LOGIN]),
        (QUEUED, [LOGIN.replace("ESMTP", "UTF8SMTP"), FROM_OUTSIDE]),
        (QUEUED, ["from localhost (localhost [127.0.0.1]) by mx (Postfix) with ESMTP id 5CD34", LOGIN]),
        (OUR_HOST, []),
        (OUR_HOST, ["by app (Postfix, from userid 33) id 77; Mon, 4 Jan 2027 10:00:00 +0000"]),
        (OUR_HOST, ["from www-data by app with local (Exim 4.96)"]),
        (OUR_HOST, ["from app (app [IPv6:fd00::7]) by hub (Postfix) with ESMTP; 4 Jan 2027 10:00:00 +0000"]),
        (OUR_HOST, ["from [198.51.100.7] by webmail with HTTP (HTTP/1.1 POST)"]),
        (COMMAND, ["by mx (Postfix, from userid 0) id 4AB12"]),
    ],
)
def test_mail_from_a_login_or_written_on_our_hosts_is_own(arrival, hops):
    assert is_own(arrival, *hops)


@pytest.mark.parametrize(
    "hops",
    [
        ["from pop.example.net [192.0.2.1] by mx with POP3 (fetchmail-6.4.37)"],
        ["from localhost [127.0.0.1] by mx with IMAP (fetchmail-6.4.37)"],
        ["from imap ([127.0.0.1]) by imap with LMTP id x"],
        [FROM_OUTSIDE],
        [LOGIN],
        ["from [10.0.0.1] (unknown [IPv6:2001:db8::1]) by relay (Postfix) with ESMTP"],
        ["from unknown (HELO [127.0.0.1]) (192.0.2.1) by relay with SMTP"],
        ["from a (192.0.2.1) by relay with ESMTP for <' with HTTP'@example.org>"],
        ["from somewhere by relay with ESMTP"],
        ["from gateway ([10.9.9.9]) by hub with ESMTP"],
        ["(qmail 7 invoked from network)", FROM_OUTSIDE],
        ["by app"] * 50,
    ],
)
@pytest.mark.parametrize("arrival", [OUR_HOST, COMMAND])
def test_what_our_hosts_only_hand_in_is_not_own(arrival, hops):
    assert not is_own(arrival, *hops)


@pytest.mark.parametrize(
    ("arrival", "hops"),
    [
        (STRANGER, []),
        (STRANGER, [LOGIN]),
        (Arrival(), [LOGIN]),
        (Arrival("10.9.9.9"), []),
        (Arrival("10.9.9.9", has_logged_in=True), []),
        (QUEUED, []),
        (QUEUED, [FROM_OUTSIDE, LOGIN]),
        (QUEUED, [FROM_OUTSIDE + ' for <"x with ESMTPSA id 4AB12"@example.org>']),
        (QUEUED, [LOGIN.replace("4AB12", "GUESS")]),
        (
            QUEUED._replace(client="127.0.0.1"),
            ["from localhost ([127.0.0.1]) by mx with ESMTP id 4AB12", LOGIN.replace("by mx", "by provider")],
        ),
    ],
)
def test_no_header_makes_a_strangers_mail_own(arrival, hops):
    assert not is_own(arrival, *hops)
