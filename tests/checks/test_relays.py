import ipaddress

import pytest

from milterd.checks.envelope import Envelope
from milterd.checks.relays import find_client
from milterd.config.endpoint import Network
from milterd.message.read import read_message

RELAYS = [Network(ipaddress.ip_network("198.51.100.0/24"))]
OURS = "from gw (gw [198.51.100.1]) by mail (Postfix) with ESMTP"
OUTSIDE = "from mx.example.org (unknown [192.0.2.1]) by gw (Postfix) with ESMTP"
FORGED = "from bank (bank [203.0.113.9]) by mx.example.org"


def client_of(address, *received):
    message = read_message("".join(f"Received: {line}\r\n" for line in received).encode() + b"\r\n")
    client = find_client(Envelope(address, "gw", ""), message, RELAYS)
    return client and (str(client.address), client.helo)


def test_a_strangers_received_headers_are_never_believed():
    assert client_of("192.0.2.1", FORGED) == ("192.0.2.1", "gw")


@pytest.mark.parametrize("address", ["198.51.100.1", ""])
@pytest.mark.parametrize("above", [(), (OURS,), (OURS, "from localhost (localhost [127.0.0.1]) by gw")])
def test_the_client_before_the_relays_is_judged(address, above):
    assert client_of(address, *above, OUTSIDE, FORGED) == ("192.0.2.1", "mx.example.org")


@pytest.mark.parametrize(
    ("received", "client"),
    [
        ("from [203.0.113.9] (unknown [192.0.2.1]) by gw", ("192.0.2.1", "[203.0.113.9]")),
        ("from by (x [IPv6:2001:db8::1])\r\n\t(Client CN [203.0.113.9])\r\n\tby gw", ("2001:db8::1", "by")),
        ("from [192.0.2.1] (port=1 helo=[203.0.113.9]) by gw", ("192.0.2.1", "[203.0.113.9]")),
        ("from ptr.example ([192.0.2.1]:25 helo=mx) by gw", ("192.0.2.1", "mx")),
        ("from unknown (HELO [203.0.113.9]) (192.0.2.1) by gw", ("192.0.2.1", "[203.0.113.9]")),
        ("from mx (192.0.2.1) by gw (10.0.0.1) with Microsoft SMTP Server", ("192.0.2.1", "mx")),
        ('from mx (x [192.0.2.1]) by gw with ESMTP for <"a with IMAP"@b>', ("192.0.2.1", "mx")),
        ("from mx (x [172.17.0.1]) by gw", ("172.17.0.1", "mx")),
        ("from imap.example (192.0.2.1:993) by gw with IMAP4-SSL getmail6", None),
        ("by gw (Postfix, from userid 0)", None),
        ("from imap.example [192.0.2.1] by gw with IMAP (fetchmail-6.4)", None),
    ],
)
def test_received_as_servers_write_it(received, client):
    assert client_of("198.51.100.1", received, FORGED) == client
