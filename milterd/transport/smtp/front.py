"""The front door: SMTP from the Internet, on port 25. It trusts no client, and offers no AUTH."""

# ruff: noqa: N802, N815 - aiosmtpd finds a command by its name

import email.utils
import re
import time
from functools import lru_cache

from aiosmtpd.smtp import syntax

from milterd.transport.core.arrival import Arrival
from milterd.transport.core.door import Door
from milterd.transport.core.scanner import MAX_RECIPIENTS
from milterd.transport.core.spool import Spool
from milterd.transport.smtp.certificate import Certificate
from milterd.transport.smtp.connection import SmtpConnection
from milterd.transport.smtp.next_hop import NextHop
from milterd.transport.smtp.proxy import ProxySession
from milterd.transport.smtp.relay import Relay
from milterd.transport.smtp.reverse_dns import client_name
from milterd.transport.smtp.xclient import ClientName, RealClient, send_xclient

# Both count from the last message. A refused recipient is no error here: the next hop limits those.
MAX_ERRORS = 20
MAX_COMMANDS = 2 * MAX_RECIPIENTS + 100

_NOT_IN_A_NAME = re.compile(r"[^\w.:\[\]-]", re.ASCII)


class FrontSession(ProxySession):
    verbs = (
        "HELO", "EHLO", "STARTTLS", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "QUIT", "VRFY", "HELP",
        "XCLIENT", "XFORWARD",
    )  # fmt: skip

    def __init__(self, door: Door, next_hop: NextHop, certificate: Certificate | None) -> None:
        super().__init__(door, next_hop)
        self._certificate = certificate
        self._name: ClientName | None = None
        self._errors = self._commands = 0

    @property
    def client(self) -> RealClient:
        assert self.session
        return RealClient(self.address, self.helo, self.session.extended_smtp)

    def arrival(self) -> Arrival:
        return Arrival(self.address, self.helo, self.sender)

    def own_extensions(self) -> list[str]:
        return ["STARTTLS"] if self._certificate and not self.is_encrypted else []

    async def new_connection(self) -> SmtpConnection:
        if self._name is None:
            self._name = await client_name(self.door.scanner.resolver, self.address)
        connection = self.next_hop.take(None) or await self.next_hop.connect(for_xclient=True)
        await send_xclient(connection, self.client, self._name)
        return connection

    def trace_headers(self) -> list[tuple[str, str]]:
        """RFC 5321 §4.4, with the protocol names of RFC 3848 and RFC 6531 §4.3."""
        literal = f"IPv6:{self.address}" if ":" in self.address else self.address
        origin = _NOT_IN_A_NAME.sub("?", self.helo) + (f" ([{literal}])" if literal else "")
        is_utf8 = self.relay and b" SMTPUTF8" in self.relay.accepted[0].rpartition(b">")[2].upper()
        protocol = "UTF8SMTP" if is_utf8 else "ESMTP" if self.client.is_extended else "SMTP"
        protocol += "S" if self.is_encrypted and protocol != "SMTP" else ""
        by = f"by {self.next_hop.hostname} (milterd) with {protocol}"
        return [("Received", f"from {origin}\r\n\t{by};\r\n\t{_date(int(time.time()))}")]

    async def deliver(self, relay: Relay, message: Spool) -> None:
        self._errors = self._commands = 0
        await super().deliver(relay, message)

    async def reply(self, reply: bytes, *, may_wait: bool = False) -> None:
        self._commands += 1
        self._errors += reply.startswith(b"5") and not (may_wait and self.relay)
        if self._errors > MAX_ERRORS or self._commands > MAX_COMMANDS:
            reply = b"421 4.7.0 Too many errors or idle commands"
        await super().reply(reply, may_wait=may_wait)

    @syntax("STARTTLS")
    async def smtp_STARTTLS(self, arg: str) -> None:
        if self.is_encrypted:
            await self.reply(b"503 5.5.1 TLS is in use already")
        elif not self._certificate:
            await self.reply(b"502 5.5.1 TLS is not offered")
        elif arg:
            await self.reply(b"501 5.5.4 Syntax: STARTTLS")
        else:
            self.helo = ""  # RFC 3207 §4.2: forget all that was said in the clear
            await self.start_tls(self._certificate.context())

    async def smtp_XCLIENT(self, arg: str | None) -> None:
        await self.reply(b"550 5.7.0 Not authorised")

    smtp_XFORWARD = smtp_XCLIENT


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return email.utils.formatdate(second, localtime=True)
