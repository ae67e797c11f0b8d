"""The doors before and after Postfix's queue (SMTPD_PROXY_README, FILTER_README). They trust their client."""

# ruff: noqa: N802 - aiosmtpd finds a command by its name

from typing import ClassVar

from aiosmtpd.smtp import syntax

from milterd.transport.smtp.proxy import ProxySession
from milterd.transport.smtp.xclient import XFORWARD_ATTRIBUTES

TRANSACTION_VERBS = ("XFORWARD", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "QUIT", "VRFY", "HELP")


class ContentFilterSession(ProxySession):
    verbs: ClassVar[tuple[str, ...]] = ("HELO", "EHLO", *TRANSACTION_VERBS)

    def own_extensions(self) -> list[str]:
        return ["XFORWARD " + " ".join(XFORWARD_ATTRIBUTES)]

    @syntax("XFORWARD attribute=value ...")
    async def smtp_XFORWARD(self, arg: str | None) -> None:
        words = (arg or "").split()
        attributes = {
            key.upper(): value for key, equals, value in (word.partition("=") for word in words) if equals
        }
        if self.relay:
            await self.reply(b"503 5.5.1 A transaction is open already")
        elif not attributes or not attributes.keys() <= set(XFORWARD_ATTRIBUTES):
            await self.reply(b"501 5.5.4 Syntax: XFORWARD attribute=value ...")
        else:
            # A value that is no xtext is left out, not refused: it is only for the log.
            self.xforward.update((k, v) for k, v in attributes.items() if v.isascii() and v.isprintable())
            await self.reply(b"250 2.0.0 Ok", may_wait=True)
