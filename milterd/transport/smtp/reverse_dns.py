"""A client's host name, for Postfix's access checks: forward-confirmed reverse DNS (RFC 8601 §3).

Behind XCLIENT, Postfix looks nothing up. With no name, `reject_unknown_client_hostname` refuses all mail.
"""

import asyncio
import ipaddress
import re

import dns.asyncresolver
import dns.exception
import dns.resolver

from milterd.config.endpoint import Endpoint
from milterd.transport.smtp.xclient import ClientName

LOOKUP_SECONDS = 5

# Postfix refuses an XCLIENT whose name it finds invalid or numeric.
_VALID = re.compile(r"(?![\d.]+$)(?:(?!-)[\w-]{1,63}(?<!-)(?:\.|$))+", re.ASCII)


class ClientNames:
    def __init__(self, server: Endpoint | None) -> None:
        """`server` is the DNS server to ask; None for the system's."""
        self._server = server
        self._resolver: dns.asyncresolver.Resolver | None = None

    async def of(self, address: str) -> ClientName:
        """Never raises."""
        if address in ("127.0.0.1", "::1"):
            return ClientName("localhost", "localhost")
        if not address or address.startswith("127."):
            return ClientName()  # RFC 6303 §4.2: no DNS server knows more
        name = ""
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                resolver = self._resolver = self._resolver or self._new_resolver()
                pointer = (await resolver.resolve_address(address))[0].to_text().removesuffix(".").lower()
                if not _VALID.fullmatch(pointer):
                    return ClientName()
                name = pointer
                records = await resolver.resolve(name + ".", "AAAA" if ":" in address else "A")
        except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
            return ClientName(reverse=name)
        except (dns.exception.DNSException, OSError, ValueError):
            return ClientName(reverse=name, may_exist=True)
        addresses = {ipaddress.ip_address(record.to_text()) for record in records}
        return ClientName(name if ipaddress.ip_address(address) in addresses else "", name)

    def _new_resolver(self) -> dns.asyncresolver.Resolver:
        resolver = dns.asyncresolver.Resolver(configure=self._server is None)
        if self._server:
            resolver.nameservers, resolver.port = [self._server.host], self._server.port
        resolver.cache = dns.resolver.LRUCache(2000)
        return resolver
