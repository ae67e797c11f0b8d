"""Score costly mail on threads, with clients taking turns, so that no client can hold up the others."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from milterd.transport.core.spool import LARGE

T = TypeVar("T")

_SLOTS = 2  # each may hold a whole message in memory, and competes with the loop for the interpreter
_ALWAYS_QUICK = 8 * 1024
_SLOW_SECONDS = 0.015
# Slow mail may take a twentieth of the loop's time, and a tenth of a second at once.
_REST_FOR_A_SLOW_SECOND = 20
_REST_OWED_UNNOTICED = 2


class ScoringSlots:
    """A client has one slot at most, and its smallest message goes first."""

    def __init__(self) -> None:
        # Each client's messages with their sizes. The client whose turn is next stands first.
        self._waiting: dict[str, dict[asyncio.Event, int]] = {}
        self._holders: set[str] = set()
        self._threads = ThreadPoolExecutor(_SLOTS)
        self._rested_at = 0.0

    def are_needed(self, size: int) -> bool:
        """A thread costs more than most messages do. So middling mail gets one only while much is slow."""
        if size <= _ALWAYS_QUICK:
            return False
        return size > LARGE or self._rested_at - time.monotonic() > _REST_OWED_UNNOTICED

    def on_loop(self, size: int, work: Callable[..., T], *arguments: Any) -> T:
        return work(*arguments) if size <= _ALWAYS_QUICK else self._timed(work, *arguments)

    async def in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        """For the holder of a slot."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._timed, work, *arguments)

    @asynccontextmanager
    async def slot(self, client: str, size: int) -> AsyncIterator[None]:
        turn = asyncio.Event()
        self._waiting.setdefault(client, {})[turn] = size
        try:
            self._hand_out()
            await turn.wait()
            yield
        finally:
            others = self._waiting.pop(client)
            del others[turn]
            if others:
                self._waiting[client] = others
            if turn.is_set():
                self._holders.remove(client)
                self._hand_out()

    def _timed(self, work: Callable[..., T], *arguments: Any) -> T:
        started = time.thread_time()
        result = work(*arguments)
        if (spent := time.thread_time() - started) > _SLOW_SECONDS:
            now = time.monotonic()
            rested_at = max(self._rested_at, now) + _REST_FOR_A_SLOW_SECOND * spent
            self._rested_at = min(rested_at, now + 2 * _REST_OWED_UNNOTICED)
        return result

    def _hand_out(self) -> None:
        for client, sizes in self._waiting.items():
            if len(self._holders) == _SLOTS:
                break
            if client not in self._holders:
                self._holders.add(client)
                min(sizes, key=sizes.__getitem__).set()
