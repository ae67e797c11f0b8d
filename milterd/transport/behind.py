"""The doors behind Postfix, which trust their client: SMTP before or after the queue, and LMTP (RFC 2033)."""

# ruff: noqa: N802 - aiosmtpd finds a command by its name

from typing import ClassVar

from aiosmtpd.smtp import syntax

from milterd.transport.introduction import XFORWARD_ATTRIBUTES
from milterd.transport.proxy import UNAVAILABLE, ProxySession
from milterd.transport.relay import Relay
from milterd.transport.spool import Spool

_COMMON_VERBS = ("XFORWARD", "MAIL", "RCPT", "DATA", "RSET", "NOOP", "QUIT", "VRFY", "HELP")


class BehindSession(ProxySession):
    verbs: ClassVar[tuple[str, ...]] = ("HELO", "EHLO", *_COMMON_VERBS)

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


class LmtpSession(BehindSession):
    """Each recipient gets a copy of their own, with their own score, in a transaction that names no other."""

    verbs = ("LHLO", *_COMMON_VERBS)

    @syntax("LHLO hostname")
    async def smtp_LHLO(self, hostname: str) -> None:
        await self.smtp_EHLO(hostname)

    async def refuse_data(self, reply: bytes) -> None:
        await self.reply(b"\r\n".join([reply] * len(self.recipients)))

    async def deliver(self, relay: Relay, message: Spool) -> None:
        """RFC 2033 §4.2: one reply for each accepted recipient, in their order."""
        scanner = self.door.scanner
        copies = [(scanner.mailboxes.mailbox(recipient),) for recipient in self.recipients]
        decisions = await scanner.decide(self.door.listener, message, copies)
        failure = None
        for recipient, mailboxes, decision in zip(relay.accepted[1:], copies, decisions, strict=True):
            copy = self.edited(message, decision)
            reply = failure or await self.from_next_hop(
                relay.deliver(copy) if len(copies) == 1 else relay.deliver_apart(recipient, copy)
            )
            if reply is UNAVAILABLE:  # do not wait for a hung next hop once for each recipient
                failure = reply
            await self.conclude(message, decision, mailboxes, reply)
