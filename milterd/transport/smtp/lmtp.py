"""The LMTP door (RFC 2033), between Postfix and Dovecot."""

# ruff: noqa: N802 - aiosmtpd finds a command by its name

from aiosmtpd.smtp import syntax

from milterd.transport.core.spool import Spool
from milterd.transport.smtp.content_filter import TRANSACTION_VERBS, ContentFilterSession
from milterd.transport.smtp.proxy import UNAVAILABLE
from milterd.transport.smtp.relay import Relay


class LmtpSession(ContentFilterSession):
    """Each recipient gets a copy of their own, with their own score, in a transaction that names no other."""

    verbs = ("LHLO", *TRANSACTION_VERBS)

    @syntax("LHLO hostname")
    async def smtp_LHLO(self, hostname: str) -> None:
        await self.smtp_EHLO(hostname)

    async def refuse_data(self, reply: bytes) -> None:
        await self.reply(b"\r\n".join([reply] * len(self.recipients)))

    async def deliver(self, relay: Relay, message: Spool) -> None:
        """RFC 2033 §4.2: one reply for each accepted recipient, in their order."""
        scanner, arrival = self.door.scanner, self.arrival()
        copies = [(scanner.mailboxes.mailbox(recipient),) for recipient in self.recipients]
        decisions = await scanner.decide(self.door.listener, message, arrival, copies)
        failure = None
        for recipient, decision in zip(relay.accepted[1:], decisions, strict=True):
            copy = self.edited(message, decision)
            reply = failure or await self.from_next_hop(
                relay.deliver(copy) if len(copies) == 1 else relay.deliver_apart(recipient, copy)
            )
            if reply is UNAVAILABLE:  # do not wait for a hung next hop once for each recipient
                failure = reply
            await self.conclude(message, arrival, decision, reply)
