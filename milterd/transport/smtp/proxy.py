"""The transaction that the SMTP and LMTP doors share.

MAIL and RCPT go to the next hop as the client wrote them, and its replies come back. So nothing is queued or
bounced here, 250 is said only after the next hop has said it, and every fault of ours is a 4xx.
"""

# ruff: noqa: N802 - aiosmtpd finds a command by its name

import math
import re
from collections.abc import Awaitable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing

import structlog
from aiosmtpd.smtp import syntax

from milterd.errors import cause_of
from milterd.transport.core.arrival import Arrival
from milterd.transport.core.decision import Decision
from milterd.transport.core.door import SHUTTING_DOWN, Door
from milterd.transport.core.scanner import MAX_RECIPIENTS, SPAM_REFUSAL
from milterd.transport.core.spool import Spool
from milterd.transport.smtp.connection import ClientRefusedError, NextHopError, Reply, SmtpConnection
from milterd.transport.smtp.next_hop import NextHop
from milterd.transport.smtp.relay import DATA, Relay
from milterd.transport.smtp.session import SmtpSession

log = structlog.get_logger()

_PATH = r' *+(<(?>"(?>[^"\\]|\\.)*+"|[^">])*+>|[^<\s]\S*+)(.*)'
_MAIL = re.compile("FROM:" + _PATH, re.IGNORECASE)
_RCPT = re.compile("TO:" + _PATH, re.IGNORECASE)
_SIZE = re.compile(r" +SIZE=([0-9]{1,20})(?!\S)", re.IGNORECASE)
_PIPELINED = re.compile(rb"((?:RCPT TO:<[ -~]{1,900}\r\n){1,100})(DATA\r\n)?")
_QUEUED_AS = re.compile(rb"queued as (\w+)")
# What we offer if the next hop does, and how a command shows that it relies on it.
_PASSED_ON = {
    "8BITMIME": re.compile(r" BODY=", re.IGNORECASE),  # RFC 6152
    "SMTPUTF8": re.compile(r" SMTPUTF8", re.IGNORECASE),  # RFC 6531
    "DSN": re.compile(r" (?:RET|ENVID|NOTIFY|ORCPT)=", re.IGNORECASE),  # RFC 3461
}

UNAVAILABLE = Reply(451, b"451 4.4.1 The mail system is unavailable, try again later")
_TOO_BIG = b"552 5.3.4 The message is too big"


class ProxySession(SmtpSession):
    def __init__(self, door: Door, next_hop: NextHop) -> None:
        super().__init__(door, next_hop.hostname)
        self.next_hop = next_hop
        self.helo = ""
        #: What Postfix told us of its own client, for this transaction.
        self.xforward: dict[str, str] = {}
        self.relay: Relay | None = None
        self.recipients: list[str] = []
        self.sender = ""
        self._was_deferred = False
        self._offered: Mapping[str, object] = {}
        # After the queue Postfix has accepted the message, and a refusal would bounce it.
        self._refuses_size = door.listener.door in ("front", "before-queue")

    # What a kind of door may change

    @property
    def client(self) -> Hashable:
        """Whom this session's connections speak for."""
        return None

    def arrival(self) -> Arrival:
        raise NotImplementedError

    def own_extensions(self) -> list[str]:
        return []

    def trace_headers(self) -> list[tuple[str, str]]:
        return []

    async def new_connection(self) -> SmtpConnection:
        return self.next_hop.take(None) or await self.next_hop.connect()

    async def refuse_data(self, reply: bytes) -> None:
        await self.reply(reply)

    async def deliver(self, relay: Relay, message: Spool) -> None:
        """Score the message, pass it on, and answer the client."""
        scanner, arrival = self.door.scanner, self.arrival()
        mailboxes = scanner.mailboxes.reached_by(self.recipients)
        (decision,) = await scanner.decide(self.door.listener, message, arrival, [mailboxes])
        if decision.outcome == "rejected":
            reply = Reply(550, SPAM_REFUSAL)
        else:
            reply = await self.from_next_hop(relay.deliver(self.edited(message, decision)))
        await self.conclude(message, arrival, decision, reply)

    # The commands

    @syntax("HELO hostname")
    async def smtp_HELO(self, hostname: str) -> None:
        if await self._take_greeting(hostname, is_extended=False):
            await self.reply(f"250 {self.hostname}".encode())

    @syntax("EHLO hostname")
    async def smtp_EHLO(self, hostname: str) -> None:
        if not await self._take_greeting(hostname, is_extended=True):
            return
        self.deadline = math.inf
        await self.next_hop.refresh_extensions()
        # While the next hop is unknown, offer all: Postfix bounces a message that needs what is not offered.
        self._offered = _PASSED_ON if self.next_hop.extensions is None else self.next_hop.extensions
        offers = [name for name in _PASSED_ON if name in self._offered]
        size = f"SIZE {self._size_limit()}" if self._refuses_size else "SIZE"
        lines = "\r\n250-".join([self.hostname, "PIPELINING", size, *offers, *self.own_extensions()])
        await self.reply(f"250-{lines}\r\n250 ENHANCEDSTATUSCODES".encode())

    @syntax("MAIL FROM:<address> [parameters]")
    async def smtp_MAIL(self, arg: str | None) -> None:
        parsed = _parse(_MAIL, arg)
        if not self.helo:
            await self.reply(b"503 5.5.1 Say hello first")
        elif self.relay:
            await self.reply(b"503 5.5.1 A transaction is open already")
        elif not parsed:
            await self.reply(b"501 5.5.4 Syntax: MAIL FROM:<address>")
        elif self.door.is_closing:
            await self.reply(f"421 {SHUTTING_DOWN}".encode())
        elif self._refuses_size and (size := _SIZE.search(parsed[2])) and int(size[1]) > self._size_limit():
            await self.reply(_TOO_BIG)
        else:
            await self._begin(parsed[1], parsed[2])

    @syntax("RCPT TO:<address> [parameters]")
    async def smtp_RCPT(self, arg: str | None) -> None:
        parsed = _parse(_RCPT, arg)
        if not self.relay:
            await self._need(b"MAIL")
        elif not parsed:
            await self.reply(b"501 5.5.4 Syntax: RCPT TO:<address>")
        elif len(self.recipients) >= MAX_RECIPIENTS:
            await self.reply(b"452 4.5.3 Too many recipients")  # RFC 5321 §4.5.3.1.10
        else:
            reply = await self._pass_on(self.relay, "RCPT TO:" + parsed[1], parsed[2])
            if reply.is_positive:
                self.recipients.append(parsed[1])
            await self.reply(reply.text, may_wait=True)

    @syntax("DATA")
    async def smtp_DATA(self, arg: str | None) -> None:
        if not self.relay or not self.recipients:
            await self._need(b"RCPT")  # RFC 2033 §4.2
            return
        if arg:
            await self.reply(b"501 5.5.4 Syntax: DATA")
            return
        relay, limit = self.relay, self.door.listener.max_size if self._refuses_size else None
        await self.reply(b"354 End data with <CR><LF>.<CR><LF>")
        with closing(Spool(limit)) as message:
            await self.read_data(message)
            self.deadline = math.inf
            if limit and message.size > limit:
                log.info("refused a message above max_size", client=self.address, size=message.size)
                await self.refuse_data(_TOO_BIG)
            elif message.failure:
                log.error(
                    "cannot keep a large message in the temporary folder", cause=cause_of(message.failure)
                )
                await self.refuse_data(b"452 4.3.1 Out of storage, try again later")
            else:
                await self.deliver(relay, message)
        self._set_post_data_state()

    # Steps that the kinds of door share

    def edited(self, message: Spool, decision: Decision) -> Iterator[bytes]:
        return message.edited(self.door.scanner.own_headers, [*decision.headers, *self.trace_headers()])

    async def from_next_hop(self, asking: Awaitable[Reply]) -> Reply:
        """The next hop's reply, or ours for its failure."""
        self.deadline = math.inf
        try:
            return await asking
        except ClientRefusedError as refusal:
            return refusal.reply
        except NextHopError as error:
            self.door.scanner.meter.fault("next_hop")
            log.error("the next hop failed", next_hop=str(self.next_hop.endpoint), cause=str(error))
            return UNAVAILABLE

    async def conclude(self, message: Spool, arrival: Arrival, decision: Decision, reply: Reply) -> None:
        if not reply.is_positive and decision.outcome != "rejected":
            decision = decision._replace(outcome="undelivered")
        queued = None if arrival.queue_id else _QUEUED_AS.search(reply.text)
        queue_id = queued[1].decode() if queued else arrival.queue_id
        arrival = arrival._replace(client=arrival.client or self.address, queue_id=queue_id)
        self.door.scanner.record(
            self.door.listener,
            arrival,
            decision,
            recipients=len(self.recipients),
            size=message.size,
            reply=reply.code,
        )
        await self.reply(reply.text)

    @property
    def has_message(self) -> bool:
        return self.relay is not None

    def connection_lost(self, error: Exception | None) -> None:
        self._end_relay()
        super().connection_lost(error)

    def _set_post_data_state(self) -> None:
        """aiosmtpd's name for the end of a transaction: it calls this on RSET and STARTTLS too."""
        self._end_relay()
        self.xforward, self._was_deferred = {}, False

    def _end_relay(self) -> None:
        if self.relay:
            self.relay.end()
        self.relay, self.recipients = None, []

    async def _take_greeting(self, name: str | None, *, is_extended: bool) -> bool:
        if not name or len(name.encode(errors="surrogateescape")) > 255 or not name.isprintable():
            await self.reply(b"501 5.5.4 A host name is needed")
            return False
        assert self.session
        self._set_post_data_state()
        self.helo, self.session.extended_smtp = name, is_extended
        return True

    async def _begin(self, sender: str, parameters: str) -> None:
        if "SIZE" not in (self.next_hop.extensions or ()):
            parameters = _SIZE.sub("", parameters)
        self.sender = sender
        self.relay = Relay(self.next_hop, self.client, self.new_connection, self.xforward)
        reply = await self._pass_on(self.relay, "MAIL FROM:" + sender, parameters, self._pipelined())
        if not reply.is_positive:
            self._end_relay()
        await self.reply(reply.text, may_wait=True)

    def _pipelined(self) -> list[bytes]:
        """The commands that came with MAIL. DATA only after one recipient: LMTP sends several apart."""
        found = _PIPELINED.match(self.unread)
        if not found or "PIPELINING" not in (self.next_hop.extensions or ()):
            return []
        commands = bytes(found[1]).splitlines()
        return [*commands, DATA] if found[2] and len(commands) == 1 else commands

    async def _pass_on(self, relay: Relay, path: str, parameters: str, coming: Sequence[bytes] = ()) -> Reply:
        command = (path + parameters).encode(errors="surrogateescape")
        reply = await self.from_next_hop(relay.envelope(command, coming))
        if reply.code >= 500 and self._was_promised_in_vain(parameters):
            reply = UNAVAILABLE  # our fault; the next EHLO offers what is true
        self._was_deferred = 400 <= reply.code < 500
        return reply

    def _was_promised_in_vain(self, parameters: str) -> bool:
        lacking = (name for name in _PASSED_ON if name not in (self.next_hop.extensions or ()))
        return any(name in self._offered and _PASSED_ON[name].search(parameters) for name in lacking)

    async def _need(self, verb: bytes) -> None:
        """After a deferral, the commands that were pipelined behind it must not fail for good."""
        if self._was_deferred and (verb == b"MAIL" or self.door.listener.protocol == "smtp"):
            await self.reply(b"451 4.5.1 No " + verb + b" command was accepted, try again later")
        else:
            await self.reply(b"503 5.5.1 No " + verb + b" command was accepted")

    def _size_limit(self) -> int:
        theirs = (self.next_hop.extensions or {}).get("SIZE", "")
        ours = self.door.listener.max_size
        return min(int(theirs) or ours, ours) if theirs.isdecimal() else ours  # RFC 1870 §4: 0 is no limit


def _parse(syntax: re.Pattern[str], argument: str | None) -> re.Match[str] | None:
    """The path and the parameters. The next hop judges them, but must see no line end that we did not."""
    return syntax.fullmatch(argument) if argument and "\r" not in argument and "\0" not in argument else None
