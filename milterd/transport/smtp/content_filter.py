"""The doors before and after Postfix's queue (SMTPD_PROXY_README, FILTER_README). They trust their client."""

# ruff: noqa: N802 - aiosmtpd finds a command by its name

import re
from typing import ClassVar

from aiosmtpd.smtp import syntax

from milterd.transport.core.arrival import Arrival
from milterd.transport.smtp.connection import SmtpConnection
from milterd.transport.smtp.proxy import ProxySession
from milterd.transport.smtp.xclient import (
    XFORWARD_ATTRIBUTES,
    ClientName,
    RealClient,
    send_xclient,
    xforward_value,
)

_ATTRIBUTE = re.compile(r"(?<!\S)([^\s=]*+)=(\S*+)")
_KNOWN = frozenset(XFORWARD_ATTRIBUTES)

TRANSACTION_VERBS = ("XFORWARD", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "QUIT", "VRFY", "HELP")


class ContentFilterSession(ProxySession):
    verbs: ClassVar[tuple[str, ...]] = ("HELO", "EHLO", *TRANSACTION_VERBS)

    def arrival(self) -> Arrival:
        told = self.xforward
        if not told:
            return Arrival(sender=self.sender)
        address, ident = xforward_value(told, "ADDR").lower().removeprefix("ipv6:"), told.get("IDENT", "")
        return Arrival(
            client=address,
            helo=xforward_value(told, "HELO"),
            sender=self.sender,
            queue_id=ident if ident.isalnum() else "",
            is_local=not address and told.get("SOURCE", "").upper() == "LOCAL",
            is_traced=True,
        )

    def own_extensions(self) -> list[str]:
        return ["XFORWARD " + " ".join(XFORWARD_ATTRIBUTES)]

    @syntax("XFORWARD attribute=value ...")
    async def smtp_XFORWARD(self, arg: str | None) -> None:
        attributes = {key.upper(): value for key, value in _ATTRIBUTE.findall(arg or "")}
        if self.relay:
            await self.reply(b"503 5.5.1 A transaction is open already")
        elif not arg or not attributes or not attributes.keys() <= _KNOWN:
            await self.reply(b"501 5.5.4 Syntax: XFORWARD attribute=value ...")
        else:
            if not (arg.isascii() and arg.isprintable()):  # what is no xtext is left out: the mail must pass
                attributes = {k: v for k, v in attributes.items() if v.isascii() and v.isprintable()}
            self.xforward.update(attributes)
            await self.reply(b"250 2.0.0 Ok", may_wait=True)


class BeforeQueueSession(ContentFilterSession):
    """The service that takes the mail back runs the site's milters, so they must see the real client.

    Otherwise OpenDKIM would take a stranger's forgery for mail from 127.0.0.1, and sign it.
    """

    @property
    def client(self) -> RealClient:
        arrival = self.arrival()
        return RealClient(arrival.client, arrival.helo or "unknown", self.xforward.get("PROTO") != "SMTP")

    async def new_connection(self) -> SmtpConnection:
        connection = await super().new_connection()
        # A service that offers XFORWARD expects to see 127.0.0.1, and may admit no other client.
        if "XCLIENT" in connection.extensions and "XFORWARD" not in connection.extensions:
            name = xforward_value(self.xforward, "NAME")
            await send_xclient(connection, self.client, ClientName(name, name))
        return connection
