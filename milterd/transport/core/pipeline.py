"""The steps from a spooled message to its decisions, and where each runs: parse, ask the DNS, score."""

import asyncio

from milterd.checks import Envelope
from milterd.checks.checker import Checker
from milterd.checks.inquiry import Inquiry
from milterd.config import Config
from milterd.message.read import Message, read_message
from milterd.transport.core.arrival import Arrival, OwnMail, is_trace_removed
from milterd.transport.core.decision import Decider, Decision
from milterd.transport.core.slots import ScoringSlots
from milterd.transport.core.spool import Spool

_READ_OF_OVERSIZED = 4 * 1024 * 1024
_BYTES_A_MAILBOX = 4096  # scoring for one more mailbox costs about as much as reading these


class Pipeline:
    def __init__(self, config: Config, checker: Checker) -> None:
        self._checker = checker
        self._own_mail = OwnMail(config.site)
        self._slots = ScoringSlots()
        self._is_always_slow = "embeddings" in config.features.sources

    async def run(self, spool: Spool, arrival: Arrival, max_size: int, decider: Decider) -> list[Decision]:
        if spool.failure:
            raise spool.failure
        size = spool.size if spool.size <= max_size else min(max_size, _READ_OF_OVERSIZED)
        weight = size + _BYTES_A_MAILBOX * (sum(map(len, decider.copies)) - 1)
        slots, client = self._slots, arrival.client or arrival.sender
        if not self._is_always_slow and not slots.are_needed(weight):
            message, inquiry = slots.on_loop(weight, self._parse, spool, arrival, size)
            results = await self._checker.check(inquiry)
            if not slots.are_needed(weight):  # one answer from the DNS may have woken many messages
                return slots.on_loop(weight, decider.decide, message, results)
        else:
            async with slots.slot(client, weight):
                message, inquiry = await slots.in_thread(self._parse, spool, arrival, size)
                checking = asyncio.create_task(self._checker.check(inquiry))
                await asyncio.sleep(0)
                if checking.done():
                    return await slots.in_thread(decider.decide, message, checking.result())
            del message  # waiting for the DNS holds neither a slot nor a large message
            results = await checking
        async with slots.slot(client, weight):
            message = await slots.in_thread(lambda: read_message(spool.start(size)))
            return await slots.in_thread(decider.decide, message, results)

    def _parse(self, spool: Spool, arrival: Arrival, size: int) -> tuple[Message, Inquiry]:
        raw = spool.start(size)
        message = read_message(raw)
        is_own = self._own_mail.includes(arrival, message.all_headers)
        may_be_own = is_trace_removed(arrival, message.all_headers)
        envelope = Envelope(arrival.client, arrival.helo, _bare(arrival.sender), is_own, may_be_own)
        return message, self._checker.prepare(envelope, message, raw if size == spool.size else None)


def _bare(path: str) -> str | None:
    """RFC 5321 §4.1.2: without the brackets, and without a source route."""
    address = path.removeprefix("<").removesuffix(">")
    if address.startswith("@"):
        address = address.partition(":")[2] or address
    return address if path else None
