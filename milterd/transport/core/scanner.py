"""What every door does with a whole message: get its headers from the filter, and account for it.

`decide` never raises. Whatever goes wrong, the answer is "no headers", and the message is delivered unscored.
"""

import asyncio
import dataclasses
import time
from collections import Counter, deque
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import structlog

from milterd.addresses import Mailboxes
from milterd.checks.dkim.result import UNCHECKED
from milterd.checks.dkim.verifier import Verifier
from milterd.config import Config
from milterd.config.serving import Listener
from milterd.filter import Filter, Reading, Verdict, own_headers
from milterd.message.headers import Header
from milterd.metrics import Meter, Metrics, Outcome
from milterd.store.tallies import day_of
from milterd.transport.core.spool import Spool

log = structlog.get_logger()

MAX_RECIPIENTS = 1000
SPAM_REFUSAL = b"550 5.7.1 This message looks like spam"

_READ_OF_OVERSIZED = 4 * 1024 * 1024
_LARGE_AT_ONCE = 3
_LOAD_SECONDS = 2
_STORE_REST_SECONDS = 5


class Decision(NamedTuple):
    outcome: Outcome
    headers: Sequence[Header] = ()
    probability: float | None = None
    #: Whose model scored it. None: the site's.
    user: str | None = None


_UNSCORED = Decision("unscored")


class Scanner:
    """One for each event loop. Another thread may replace `filter`, and take the tallies."""

    def __init__(
        self,
        config: Config,
        filter: Filter | None,
        meter: Meter | None = None,
        mailboxes: Mailboxes | None = None,
    ) -> None:
        self.config = config
        self.filter = filter
        self.mailboxes = mailboxes or Mailboxes(config.addresses)
        self.meter = meter or Metrics().meter()
        self.own_headers = own_headers(config)
        self._verifier = Verifier(config.dkim)
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._is_reading_slow = "embeddings" in config.features.sources
        self._loader = ThreadPoolExecutor(2)  # its own, so that a hung database starves nothing else
        self._store_rests_until = 0.0
        self._tallies: deque[tuple[float, str, Outcome]] = deque(maxlen=1_000_000)

    async def decide(
        self, listener: Listener, message: Spool, copies: Sequence[Collection[str]], *, is_own: bool = False
    ) -> list[Decision]:
        """A decision for each copy, given the mailboxes that it goes to. The message is read once.

        Mail that `is_own`, from a user who has logged in, is neither flagged nor rejected.
        """
        filter, started = self.filter, time.perf_counter()
        if filter is None:
            return [_UNSCORED] * len(copies)
        try:
            reading = await self._read(filter, message, listener.max_size)
            decisions = []
            for mailboxes in copies:
                user = next(iter(mailboxes)) if len(mailboxes) == 1 else None
                if user and not filter.is_loaded(user) and not await self._load(filter, user):
                    user = None
                verdict = filter.score(reading, user)
                if is_own:
                    verdict = dataclasses.replace(verdict, flagged=False)
                outcome = _outcome(verdict, None if is_own else listener.reject_above)
                decisions.append(
                    Decision(outcome, filter.headers(reading, verdict), verdict.probability, user)
                )
        except Exception:
            log.exception("scoring failed; delivering unscored")
            self.meter.fault("scoring")
            return [_UNSCORED] * len(copies)
        self.meter.scored_in(time.perf_counter() - started)
        return decisions

    def record(
        self, listener: Listener, decision: Decision, mailboxes: Collection[str], **details: object
    ) -> None:
        """Write the message's one log line, and count it."""
        outcome, _, probability, user = decision
        self.meter.message(listener.door, outcome)
        if outcome != "undelivered":
            now = time.time()
            self._tallies.extend([(now, mailbox, outcome) for mailbox in mailboxes or ("",)])
        if probability is not None:
            details.update(probability=round(probability, 4), model=user or "site")
        log.info("message", outcome=outcome, door=listener.door, **details)

    def take_tallies(self) -> Counter[tuple[str, str, str]]:
        """Outcomes since the last call, by day and mailbox, in the form that the store keeps."""
        taken = (self._tallies.popleft() for _ in range(len(self._tallies)))
        return Counter((day_of(at), user, kind) for at, user, kind in taken)

    async def _read(self, filter: Filter, message: Spool, max_size: int) -> Reading:
        if message.failure:
            raise message.failure
        if message.size > max_size:  # no signature can be judged on a part
            async with self._large:
                raw = message.start(min(max_size, _READ_OF_OVERSIZED))
                return await asyncio.to_thread(filter.read, raw, UNCHECKED)
        if message.is_large or self._is_reading_slow:
            return await self._read_in_thread(filter, message)
        raw = message.start(max_size)
        return filter.read(raw, await self._verifier.verify(raw))

    async def _read_in_thread(self, filter: Filter, message: Spool) -> Reading:
        async with self._large:
            raw = await asyncio.to_thread(message.start, message.size)
            return await asyncio.to_thread(filter.read, raw, await self._verifier.verify(raw))

    async def _load(self, filter: Filter, user: str) -> bool:
        """Whether the personal model came in time. After a failure, mail stops waiting for a while."""
        if time.monotonic() < self._store_rests_until:
            return False
        try:
            loading = asyncio.get_running_loop().run_in_executor(self._loader, filter.load, user)
            await asyncio.wait_for(loading, _LOAD_SECONDS)
        except Exception as error:
            self._store_rests_until = time.monotonic() + _STORE_REST_SECONDS
            self.meter.fault("store")
            log.warning("cannot load a personal model; using the site's", cause=str(error) or "timed out")
            return False
        return True


def _outcome(verdict: Verdict, reject_above: float | None) -> Outcome:
    if reject_above is not None and verdict.probability > reject_above:
        return "rejected"
    return "flagged" if verdict.flagged else "passed"
