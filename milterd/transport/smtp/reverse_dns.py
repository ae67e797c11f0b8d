"""A client's host name, for Postfix's access checks: forward-confirmed reverse DNS (RFC 8601 §3).

Behind XCLIENT, Postfix looks nothing up. With no name, `reject_unknown_client_hostname` refuses all mail.
"""

import ipaddress
import re

from milterd.checks.resolver import DnsError, Resolver
from milterd.transport.smtp.xclient import ClientName

# Postfix refuses an XCLIENT whose name it finds invalid or numeric.
_VALID = re.compile(r"(?![\d.]+$)(?:(?!-)[\w-]{1,63}(?<!-)(?:\.|$))+", re.ASCII)


async def client_name(resolver: Resolver, address: str) -> ClientName:
    """Never raises."""
    if address in ("127.0.0.1", "::1"):
        return ClientName("localhost", "localhost")
    if not address or address.startswith("127."):
        return ClientName()  # RFC 6303 §4.2: no DNS server knows more
    client, name = ipaddress.ip_address(address), ""
    try:
        pointers = await resolver.ask(client.reverse_pointer, "PTR", tuple)
        if not pointers or not _VALID.fullmatch(pointers[0]):
            return ClientName()
        name = pointers[0]
        addresses = await resolver.ask(name, "AAAA" if client.version == 6 else "A", tuple)
    except DnsError:
        return ClientName(reverse=name, may_exist=True)
    return ClientName(name if client in map(ipaddress.ip_address, addresses) else "", name)
