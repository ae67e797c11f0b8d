"""The whole product in a few seconds: train, filter through the real proxy, and learn from a correction.

It reads no configuration, keeps its store in memory, asks no DNS, and listens only on loopback.
"""

import asyncio
import smtplib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

from aiosmtpd.smtp import SMTP, Envelope

from milterd.admin.demo.sample import sent_mail, training_mail
from milterd.config import Config
from milterd.config.dkim import DkimSettings
from milterd.config.endpoint import Endpoint
from milterd.config.serving import Listener, LogSettings
from milterd.filter import Explanation, Filter, Label, Origin
from milterd.logs import configure_logging
from milterd.transport import Scanner, open_door

ALICE, BOB = "alice@example.org", "bob@example.org"

_LOOPBACK = "127.0.0.1"
_HOSTNAME = "demo.example.org"


@dataclass(frozen=True)
class Delivery:
    recipient: str
    raw: bytes  # as the sink got it
    explanation: Explanation


@dataclass(frozen=True)
class Demonstration:
    rules: int
    listener: Listener
    spam: Delivery
    ham: Delivery
    missed: Delivery
    #: A near copy of `missed`, after Alice's correction: to her, and to Bob.
    near_copies: tuple[Delivery, Delivery]


class _Sink:
    """Stands where Postfix would."""

    last = b""

    async def handle_DATA(self, _server: object, _session: object, envelope: Envelope) -> str:  # noqa: N802
        self.last = envelope.original_content or b""
        return "250 Kept"


def demonstrate() -> Demonstration:
    configure_logging(LogSettings(level="error"))
    with Filter.scratch(Config(dkim=DkimSettings(verify=False))) as spam_filter:
        spam_filter.train(training_mail())
        return asyncio.run(_play(spam_filter))


async def _play(spam_filter: Filter) -> Demonstration:
    async with _proxy(spam_filter) as (listener, send):
        spam, ham, missed = [await send(name, ALICE) for name in ("spam", "ham", "missed")]
        spam_filter.learn(missed.raw, Label.SPAM, ALICE, Origin.CORRECTION)
        near_copies = await send("near_copy", ALICE), await send("near_copy", BOB)
    return Demonstration(len(spam_filter.rules.rules), listener, spam, ham, missed, near_copies)


@asynccontextmanager
async def _proxy(
    spam_filter: Filter,
) -> AsyncIterator[tuple[Listener, Callable[[str, str], Awaitable[Delivery]]]]:
    sink = _Sink()
    server = await asyncio.get_running_loop().create_server(
        lambda: SMTP(sink, hostname=_HOSTNAME), _LOOPBACK, 0
    )
    listening = socket.create_server((_LOOPBACK, 0))
    address, forward = Endpoint(*listening.getsockname()), Endpoint(*server.sockets[0].getsockname())
    listener = Listener("smtp", address, forward, "before-queue", hostname=_HOSTNAME)

    def submit(raw: bytes, recipient: str) -> None:
        with smtplib.SMTP(address.host, address.port, _HOSTNAME, timeout=30) as client:
            client.sendmail("sender@example.net", recipient, raw)

    async def send(name: str, recipient: str) -> Delivery:
        await asyncio.to_thread(submit, sent_mail(name, recipient), recipient)
        return Delivery(recipient, sink.last, spam_filter.explain(sink.last, recipient))

    with closing(server):
        door = await open_door(listener, Scanner(spam_filter.config, spam_filter), [listening])
        try:
            yield listener, send
        finally:
            await door.close()
