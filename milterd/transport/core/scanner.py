"""What every door does with a whole message: get its headers from the filter, and account for it.

`decide` never raises. Whatever goes wrong, the answer is "no headers", and the message is delivered unscored.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

import structlog

from milterd.addresses import Mailboxes
from milterd.checks.checker import Checker
from milterd.config import Config
from milterd.config.serving import Listener
from milterd.errors import cause_of
from milterd.filter import Filter, own_headers
from milterd.filter.recorder import Recorder
from milterd.metrics import Meter, Metrics, Outcome
from milterd.store.tallies import day_of
from milterd.transport.core.arrival import Arrival
from milterd.transport.core.decision import Decider, Decision
from milterd.transport.core.pipeline import Pipeline
from milterd.transport.core.spool import Spool

log = structlog.get_logger()

MAX_RECIPIENTS = 1000
SPAM_REFUSAL = b"550 5.7.1 This message looks like spam"

_LOAD_SECONDS = 2
_ALL_LOADS_SECONDS = 20  # for one message
_STORE_REST_SECONDS = 5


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
        self._pipeline = Pipeline(config, checker)
        self._domains = tuple("@" + domain.lower() for domain in config.site.domains)
        self._loader = ThreadPoolExecutor(2)  # its own, so that a hung database starves nothing else
        self._store_rests_until = 0.0
        self._log = log.bind()  # which `log` would do anew for each line
        self._tallies: deque[tuple[float, str, Outcome]] = deque(maxlen=1_000_000)

    async def decide(
        self, listener: Listener, message: Spool, arrival: Arrival, copies: Sequence[Collection[str]]
    ) -> list[Decision]:
        """A decision for each copy, given the mailboxes that it goes to. The message is read once."""
        filter, started = self.filter, time.perf_counter()
        if filter:
            try:
                cold = [user for mailboxes in copies for user in mailboxes if not filter.is_loaded(user)]
                unloaded = await self._load(filter, cold) if cold else ()
                # Postfix has queued what the `sendmail` command gave it, and would bounce it.
                reject_above = None if arrival.is_local else listener.reject_above
                decider = Decider(filter, self.recorder, copies, unloaded, reject_above)
                decisions = await self._pipeline.run(message, arrival, listener.max_size, decider)
            except Exception:
                log.exception("scoring failed; delivering unscored")
                self.meter.fault("scoring")
            else:
                self.meter.scored_in(time.perf_counter() - started)
                return decisions
        return [Decision("unscored", mailboxes, is_own=arrival.has_logged_in) for mailboxes in copies]

    def record(self, listener: Listener, arrival: Arrival, decision: Decision, **details: object) -> None:
        """Write the copy's one log line, count it, and note it for the history."""
        outcome, mailboxes, verdict, user, is_own, _, note = decision
        self.meter.message(listener.door, outcome)
        if is_own and listener.door != "lmtp":  # it may be on its way out, to people who are no users
            mailboxes = [name for name in mailboxes if "@" not in name or name.endswith(self._domains)]
        if outcome != "undelivered":
            now = time.time()
            self._tallies.extend([(now, mailbox, outcome) for mailbox in mailboxes or ("",)])
            self.recorder.add(note, mailboxes, outcome, arrival.queue_id)
        if verdict:
            details.update(
                verdict.log_fields, probability=round(verdict.probability, 4), model=user or "site"
            )
        if is_own:
            details["own"] = True
        self._log.info(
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

    async def _load(self, filter: Filter, users: list[str]) -> set[str]:
        """Load personal models, and return those that did not come in time. After a failure, rest a while."""
        unloaded, until = set(users), time.monotonic() + _ALL_LOADS_SECONDS
        try:
            for user in users:
                if not self._store_rests_until <= time.monotonic() < until:
                    break
                loading = asyncio.get_running_loop().run_in_executor(self._loader, filter.load, user)
                await asyncio.wait_for(loading, _LOAD_SECONDS)
                unloaded.discard(user)
        except Exception as error:
            self._store_rests_until = time.monotonic() + _STORE_REST_SECONDS
            self.meter.fault("store")
            log.warning("cannot load a personal model; using the site's", cause=cause_of(error))
        return unloaded
