"""One mail transaction at the next hop, kept in step with the client's. Its replies are the next hop's own.

Either side may close the connection while the client is slow. The transaction is then opened again on a new
one, and goes on only if the next hop accepts all that it accepted before. A message is never sent twice.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence

from milterd.transport.smtp.connection import ConnectionLostError, NextHopError, Reply, SmtpConnection
from milterd.transport.smtp.framing import encode_data
from milterd.transport.smtp.next_hop import NextHop
from milterd.transport.smtp.xclient import xforward_commands

DATA = b"DATA"


class Relay:
    """Its methods raise NextHopError and ClientRefusedError."""

    def __init__(
        self,
        next_hop: NextHop,
        client: Hashable,
        new_connection: Callable[[], Awaitable[SmtpConnection]],
        xforward: Mapping[str, str],
    ) -> None:
        """`new_connection` gives a connection that speaks for `client`."""
        #: MAIL, and then each RCPT that was accepted.
        self.accepted: list[bytes] = []
        self._next_hop = next_hop
        self._new_connection = new_connection
        self._xforward = xforward
        self._connection = next_hop.take(client)
        self._asked_ahead: deque[tuple[bytes, Reply]] = deque()
        self._was_refused = self._may_be_in_data = self._is_finished = False

    async def envelope(self, command: bytes, coming: Sequence[bytes] = ()) -> Reply:
        """Pass on MAIL or RCPT. Commands that are known to be `coming` share its round trip."""
        reply = await self._reply_to(command, coming)
        if reply.is_positive:
            self.accepted.append(command)
        else:
            self._refused(reply)
        return reply

    async def deliver(self, message: Iterable[bytes]) -> Reply:
        """Send the message to every accepted recipient."""
        return await self._send(await self._reply_to(DATA), message)

    async def deliver_apart(self, recipient: bytes, message: Iterable[bytes]) -> Reply:
        """Send a copy in a transaction of its own. `recipient` is one of the accepted RCPT commands."""
        replies = await self._ask([b"RSET", self.accepted[0], recipient, DATA], resume=False)
        refusal = next((reply for reply in replies[1:3] if not reply.is_positive), None)
        if refusal and replies[3].code == 354:
            self._drop_connection()
        return await self._send(refusal or replies[3], message)

    def end(self) -> None:
        """Give the connection back if all went well: Postfix counts a session's errors."""
        connection, self._connection = self._connection, None
        if connection is None:
            return
        if self._may_be_in_data or connection.is_waiting:
            connection.fail(ConnectionLostError("the client left"))
        elif self._is_finished and not self._was_refused:
            self._next_hop.keep(connection)
        else:
            connection.quit()

    async def _send(self, go_ahead: Reply, message: Iterable[bytes]) -> Reply:
        reply = go_ahead
        if go_ahead.code == 354:
            assert self._connection
            try:
                reply = await self._connection.send_data(encode_data(message))
            except BaseException:
                self._drop_connection()
                raise
        elif go_ahead.is_positive:
            raise NextHopError(f"it answered DATA with: {go_ahead}")
        if not reply.is_positive:
            self._refused(reply)
        self._may_be_in_data, self._is_finished = False, True
        return reply

    def _refused(self, reply: Reply) -> None:
        self._was_refused = True
        if reply.code < 400:
            self._drop_connection()
            raise NextHopError(f"its reply makes no sense here: {reply.code}")

    async def _reply_to(self, command: bytes, coming: Sequence[bytes] = ()) -> Reply:
        if self._asked_ahead:
            expected, reply = self._asked_ahead.popleft()
            if (
                expected == command
                and self._connection
                and (reply.code >= 400 or not self._connection.failure)
            ):
                return reply
            self._drop_connection()
        reply, *ahead = await self._ask([command, *coming], resume=True)
        self._asked_ahead.extend(zip(coming, ahead, strict=True))
        return reply

    async def _ask(self, commands: list[bytes], *, resume: bool) -> list[Reply]:
        self._may_be_in_data, self._is_finished = commands[-1] == DATA, False
        if self._connection and not self._connection.failure:
            try:
                replies = await self._ask_connection(self._connection, commands, is_new=not self.accepted)
                if self.accepted or replies[0].code != 421:  # else a connection that was kept had grown stale
                    return replies
            except ConnectionLostError:
                pass
        self._drop_connection()
        self._connection = await self._new_connection()
        before = self.accepted if resume else []
        replies = await self._ask_connection(self._connection, before + commands, is_new=resume)
        if refusal := next((reply for reply in replies[: len(before)] if not reply.is_positive), None):
            self._drop_connection()
            raise NextHopError(f"it refused what it had accepted before: {refusal}")
        return replies[len(before) :]

    async def _ask_connection(
        self, connection: SmtpConnection, commands: list[bytes], *, is_new: bool
    ) -> list[Reply]:
        xforward = xforward_commands(connection, self._xforward) if is_new and self._xforward else []
        return (await connection.ask(xforward + commands))[len(xforward) :]

    def _drop_connection(self) -> None:
        self._asked_ahead.clear()
        if self._connection:
            self._connection.fail(ConnectionLostError("we closed it"))
        self._connection = None
