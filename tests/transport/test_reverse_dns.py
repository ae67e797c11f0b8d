import asyncio
import socketserver
import threading

import dns.message
import dns.rcode
import dns.rrset
import pytest

from milterd.config.endpoint import Endpoint
from milterd.transport.smtp.reverse_dns import ClientNames
from milterd.transport.smtp.xclient import ClientName

ZONE = {
    "1.2.0.192.in-addr.arpa.": "MX.example.net.",
    "2.2.0.192.in-addr.arpa.": "mx.example.net.",
    "3.2.0.192.in-addr.arpa.": r"a\032b.example.net.",
    "4.2.0.192.in-addr.arpa.": dns.rcode.SERVFAIL,
    "9.0.0.127.in-addr.arpa.": dns.rcode.SERVFAIL,
    "mx.example.net.": "192.0.2.1",
}


def answer(request, client, _):
    query = dns.message.from_wire(request[0])
    response, question = dns.message.make_response(query), query.question[0]
    record = ZONE.get(question.name.to_text(), dns.rcode.NXDOMAIN)
    if isinstance(record, str):
        response.answer.append(dns.rrset.from_text(question.name, 60, "IN", question.rdtype, record))
    else:
        response.set_rcode(record)
    request[1].sendto(response.to_wire(), client)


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
    with socketserver.UDPServer(("127.0.0.1", 0), answer) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        found = asyncio.run(ClientNames(Endpoint(*server.server_address)).of(address))
        server.shutdown()
    assert found == name
