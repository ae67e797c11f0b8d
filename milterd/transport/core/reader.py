"""From a spooled message to the filter's reading of it: parse, ask the DNS, find the features."""

import asyncio

from milterd.checks import Checker, Envelope, Inquiry, Results
from milterd.config import Config
from milterd.filter import Filter, Reading
from milterd.message.read import Message, read_message
from milterd.transport.core.arrival import Arrival, OwnMail
from milterd.transport.core.slots import ReadingSlots
from milterd.transport.core.spool import Spool

_READ_OF_OVERSIZED = 4 * 1024 * 1024


class SpoolReader:
    def __init__(self, config: Config, checker: Checker) -> None:
        self._checker = checker
        self._own_mail = OwnMail(config.site)
        self._slots = ReadingSlots()
        self._is_always_slow = "embeddings" in config.features.sources

    async def read(
        self, filter: Filter, spool: Spool, arrival: Arrival, max_size: int
    ) -> tuple[Reading, bool]:
        """The reading, and whether the message is the site's own."""
        if spool.failure:
            raise spool.failure
        size = spool.size if spool.size <= max_size else min(max_size, _READ_OF_OVERSIZED)
        slots = self._slots
        if self._is_always_slow or slots.are_needed(size):
            return await self._read_in_threads(filter, spool, arrival, size)
        message, inquiry, is_own = slots.on_loop(size, self._parse, spool, arrival, size)
        results = await self._checker.check(inquiry)
        if not slots.are_needed(size):  # one answer from the DNS may have woken many messages
            return slots.on_loop(size, _features, filter, message, results), is_own
        async with slots.slot(arrival.client or arrival.sender, size):
            return await slots.in_thread(_features, filter, message, results), is_own

    async def _read_in_threads(
        self, filter: Filter, spool: Spool, arrival: Arrival, size: int
    ) -> tuple[Reading, bool]:
        slots = self._slots
        async with slots.slot(arrival.client or arrival.sender, size):
            message, inquiry, is_own = await slots.in_thread(self._parse, spool, arrival, size)
            checking = asyncio.create_task(self._checker.check(inquiry))
            await asyncio.sleep(0)
            if checking.done():
                return await slots.in_thread(_features, filter, message, checking.result()), is_own
        # Waiting for the DNS holds neither a slot nor the message. Parsing it again costs less.
        del message
        results = await checking
        async with slots.slot(arrival.client or arrival.sender, size):
            message = await slots.in_thread(lambda: read_message(spool.start(size)))
            return await slots.in_thread(_features, filter, message, results), is_own

    def _parse(self, spool: Spool, arrival: Arrival, size: int) -> tuple[Message, Inquiry, bool]:
        raw = spool.start(size)
        message = read_message(raw)
        is_own = self._own_mail.includes(arrival, message.all_headers)
        envelope = Envelope(arrival.client, arrival.helo, _bare(arrival.sender), is_own)
        return message, self._checker.prepare(envelope, message, raw if size == spool.size else None), is_own


def _features(filter: Filter, message: Message, results: Results) -> Reading:
    return filter.read(message.raw, results.dkim)


def _bare(path: str) -> str | None:
    """RFC 5321 §4.1.2: without the brackets, and without a source route."""
    address = path.removeprefix("<").removesuffix(">")
    return (address.partition(":")[2] if address.startswith("@") else address) if path else None
