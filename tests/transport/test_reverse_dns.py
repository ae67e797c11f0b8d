import asyncio

import pytest

from milterd.checks.resolver import Resolver
from milterd.transport.smtp.reverse_dns import client_name
from milterd.transport.smtp.xclient import ClientName
from tests.rigs.dns import DnsStub


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("192.0.2.1", ClientName("mx.example.net", "mx.example.net")),
        ("192.0.2.2", ClientName("", "mx.example.net")),
        ("192.0.2.3", ClientName()),
        ("192.0.2.4", ClientName(may_exist=True)),
        ("2001:db8::5", ClientName()),
        ("127.0.0.9", ClientName()),
    ],
)
def test_a_name_counts_only_if_it_leads_back_to_the_address(address, name):
    with DnsStub() as dns:
        dns.add("1.2.0.192.in-addr.arpa", "PTR", "MX.example.net.")
        dns.add("2.2.0.192.in-addr.arpa", "PTR", "mx.example.net.")
        dns.add("3.2.0.192.in-addr.arpa", "PTR", r"a\032b.example.net.")
        dns.add("mx.example.net", "A", "192.0.2.1")
        dns.failing = {"4.2.0.192.in-addr.arpa.", "9.0.0.127.in-addr.arpa."}
        assert asyncio.run(client_name(Resolver(dns.settings()), address)) == name
