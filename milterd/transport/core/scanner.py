"""What every door does with a whole message: get its headers from the filter, and account for it.

`decide` never raises. Whatever goes wrong, the answer is "no headers", and the message is delivered unscored.
"""

import asyncio
import dataclasses
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import structlog

from milterd.addresses import Mailboxes
from milterd.checks import Checker
from milterd.config import Config
from milterd.config.serving import Listener
from milterd.errors import cause_of
from milterd.filter import Filter, Verdict, own_headers
from milterd.filter.recorder import Note, Recorder
from milterd.filter.self_test import is_self_test
from milterd.message.headers import Header
from milterd.metrics import Meter, Metrics, Outcome
from milterd.store.tallies import day_of
from milterd.transport.core.arrival import Arrival
from milterd.transport.core.reader import SpoolReader
from milterd.transport.core.spool import Spool

log = structlog.get_logger()

MAX_RECIPIENTS = 1000
SPAM_REFUSAL = b"550 5.7.1 This message looks like spam"

_LOAD_SECONDS = 2
_ALL_LOADS_SECONDS = 20  # for one message
_STORE_REST_SECONDS = 5
_SCORED_AT_ONCE = 20
_MILDEST_FIRST = ("passed", "flagged", "rejected")


class Decision(NamedTuple):
    """What becomes of one copy of a message."""

    outcome: Outcome
    #: Those in whose history and figures it belongs. The empty name stands for nobody's mailbox.
    mailboxes: Collection[str]
    headers: Sequence[Header] = ()
    verdict: Verdict | None = None
    #: Whose model scored it. None: the site's.
    user: str | None = None
    is_own: bool = False
    note: Note | None = None


class _Ruling(NamedTuple):
    outcome: Outcome
    verdict: Verdict
    user: str | None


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
        self.recorder = Recorder(config.history)
        checker = Checker(config)
        self.resolver = checker.resolver
        self._reader = SpoolReader(config, checker)
        self._domains = tuple("@" + domain.lower() for domain in config.site.domains)
        self._loader = ThreadPoolExecutor(2)  # its own, so that a hung database starves nothing else
        self._store_rests_until = 0.0
        self._tallies: deque[tuple[float, str, Outcome]] = deque(maxlen=1_000_000)

    async def decide(
        self, listener: Listener, message: Spool, arrival: Arrival, copies: Sequence[Collection[str]]
    ) -> list[Decision]:
        """A decision for each copy, given the mailboxes that it goes to. The message is read once."""
        filter, started = self.filter, time.perf_counter()
        if filter:
            try:
                decisions = await self._decide(filter, listener, message, arrival, copies)
            except Exception:
                log.exception("scoring failed; delivering unscored")
                self.meter.fault("scoring")
            else:
                self.meter.scored_in(time.perf_counter() - started)
                return decisions
        return [
            Decision("unscored", self._ours(listener, mailboxes, arrival.has_logged_in))
            for mailboxes in copies
        ]

    def record(self, listener: Listener, arrival: Arrival, decision: Decision, **details: object) -> None:
        """Write the copy's one log line, count it, and note it for the history."""
        outcome, mailboxes, _, verdict, user, is_own, note = decision
        self.meter.message(listener.door, outcome)
        if outcome != "undelivered":
            now = time.time()
            self._tallies.extend([(now, mailbox, outcome) for mailbox in mailboxes])
            self.recorder.add(note, list(filter(None, mailboxes)), outcome, arrival.queue_id)
        if verdict:
            details.update(probability=round(verdict.probability, 4), model=user or "site")
        if is_own:
            details["own"] = True
        log.info(
            "message",
            outcome=outcome,
            door=listener.door,
            queue_id=arrival.queue_id,
            client=arrival.client,
            sender=arrival.sender,
            **details,
        )

    def take_tallies(self) -> Counter[tuple[str, str, str]]:
        """Outcomes since the last call, by day and mailbox, in the form that the store keeps."""
        taken = (self._tallies.popleft() for _ in range(len(self._tallies)))
        return Counter((day_of(at), user, kind) for at, user, kind in taken)

    async def _decide(
        self,
        filter: Filter,
        listener: Listener,
        message: Spool,
        arrival: Arrival,
        copies: Sequence[Collection[str]],
    ) -> list[Decision]:
        reading, is_own = await self._reader.read(filter, message, arrival, listener.max_size)
        if is_self_test(reading.message):
            verdict = dataclasses.replace(filter.score(reading), flagged=True)
            return [Decision("flagged", (), filter.headers(reading, verdict), verdict)] * len(copies)
        # Postfix has queued what the `sendmail` command gave it, and would bounce it.
        reject_above = None if arrival.is_local else listener.reject_above
        scored, load_until = 0, time.monotonic() + _ALL_LOADS_SECONDS

        async def rule(user: str | None) -> _Ruling:
            nonlocal scored
            scored += 1
            if scored % _SCORED_AT_ONCE == 0:
                await asyncio.sleep(0)  # let other mail have its turn
            if user and not filter.is_loaded(user) and not await self._load(filter, user, load_until):
                user = None
            verdict = filter.score(reading, user)
            if is_own:
                return _Ruling("passed", dataclasses.replace(verdict, flagged=False), user)
            return _Ruling(_outcome(verdict, reject_above), verdict, user)

        decisions = []
        for mailboxes in copies:
            is_shared = len(mailboxes) != 1
            outcome, verdict, user = await (_mildest(rule, mailboxes) if is_shared else rule(*mailboxes))
            headers = filter.headers(reading, verdict)
            # One recipient's reasons are not for the others to read.
            note = self.recorder.note(filter, reading, verdict, None if is_shared else user, headers)
            ours = self._ours(listener, mailboxes, is_own)
            decisions.append(Decision(outcome, ours, headers, verdict, user, is_own, note))
        return decisions

    def _ours(self, listener: Listener, mailboxes: Collection[str], is_own: bool) -> Collection[str]:
        """Before delivery, the site's own mail may be on its way out, to people who are no users."""
        if is_own and listener.door != "lmtp":
            mailboxes = [name for name in mailboxes if "@" not in name or name.endswith(self._domains)]
        return mailboxes or ("",)

    async def _load(self, filter: Filter, user: str, until: float) -> bool:
        """Whether the personal model came in time. After a failure, mail stops waiting for a while."""
        if not self._store_rests_until <= time.monotonic() < until:
            return False
        try:
            loading = asyncio.get_running_loop().run_in_executor(self._loader, filter.load, user)
            await asyncio.wait_for(loading, _LOAD_SECONDS)
        except Exception as error:
            self._store_rests_until = time.monotonic() + _STORE_REST_SECONDS
            self.meter.fault("store")
            log.warning("cannot load a personal model; using the site's", cause=cause_of(error))
            return False
        return True


async def _mildest(rule: Callable[[str | None], Awaitable[_Ruling]], mailboxes: Collection[str]) -> _Ruling:
    """For one copy that several share: it is flagged or rejected only if it would be for each of them.

    Where the site's model agrees, its verdict stands, so that the header tells nothing of any one user.
    """
    rulings = []
    for user in sorted(mailboxes):
        rulings.append(await rule(user))
        if rulings[-1].outcome == "passed":
            break
    site = await rule(None)
    mildest = min(rulings or [site], key=lambda ruling: _MILDEST_FIRST.index(ruling.outcome))
    return site if site.outcome == mildest.outcome else mildest


def _outcome(verdict: Verdict, reject_above: float | None) -> Outcome:
    if reject_above is not None and verdict.probability > reject_above:
        return "rejected"
    return "flagged" if verdict.flagged else "passed"
