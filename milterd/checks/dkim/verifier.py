"""Verify a message's DKIM signatures. The libraries load only when there is something to verify."""

import logging

from milterd.checks.dkim.result import UNCHECKED, DkimResult
from milterd.config.dkim import DkimSettings
from milterd.message import limits
from milterd.message.headers import header_end

_UNSIGNED = DkimResult("none")


class Verifier:
    """Holds the cache of keys, so keep one for each event loop."""

    def __init__(self, settings: DkimSettings) -> None:
        self._judge = None
        if settings.verify:
            from milterd.checks.dkim.judge import Judge

            self._judge = Judge(settings)

    async def verify(self, raw: bytes) -> DkimResult:
        """Never raises. Suspends only to look a key up, or to hash a big body in a thread."""
        if not self._judge:
            return UNCHECKED
        if not _may_be_signed(raw):
            return _UNSIGNED
        try:
            return await self._judge.best_result(raw)
        except Exception:
            # A fault of ours says nothing about the message.
            logging.getLogger(__name__).exception("DKIM verification failed")
            return UNCHECKED


def verify_now(settings: DkimSettings, raw: bytes) -> DkimResult:
    """`Verifier.verify` for code that runs no event loop."""
    if not settings.verify:
        return UNCHECKED
    if not _may_be_signed(raw):
        return _UNSIGNED
    import asyncio

    return asyncio.run(Verifier(settings).verify(raw))


def _may_be_signed(raw: bytes) -> bool:
    return b"dkim-signature" in raw[: header_end(raw, end=min(len(raw), 2 * limits.HEADER_BYTES))].lower()
