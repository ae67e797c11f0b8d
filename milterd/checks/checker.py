"""Run every check on a message, under one deadline."""

from dataclasses import dataclass

from milterd.checks.dkim.verifier import Verifier
from milterd.checks.envelope import Envelope
from milterd.checks.results import Results
from milterd.config import Config
from milterd.message.read import Message


@dataclass(frozen=True)
class Inquiry:
    envelope: Envelope
    raw: bytes | None


class Checker:
    """Holds the DNS cache, so keep one for each event loop."""

    def __init__(self, config: Config) -> None:
        self._verifier = Verifier(config.dkim)

    def prepare(self, envelope: Envelope, message: Message, raw: bytes | None) -> Inquiry:
        """All the work that grows with the message, and no I/O. `raw` is None if only a part was read."""
        return Inquiry(envelope, raw)

    async def check(self, inquiry: Inquiry) -> Results:
        """Never raises, and waits for nothing but the DNS."""
        return Results(await self._verifier.verify(inquiry.raw)) if inquiry.raw else Results()
