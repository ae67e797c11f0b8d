"""Notice the relays, lists and forwarders that break SPF and DKIM, so that their good mail is not flagged.

A forger's mail fails in the same way. What sets a relay apart is that it brings good mail from many domains.
"""

import time
from collections import deque

from milterd.checks.alignment import domain_of
from milterd.checks.results import Result, Results
from milterd.config.durations import DAY
from milterd.message.domains import registered_domain
from milterd.store import Store
from milterd.store.carriers import CarrierTable

#: A client is a relay once it has brought good mail that fails, from this many domains.
DOMAINS_OF_A_RELAY = 3
KEEP_SECONDS = 90 * DAY

_MOST_WATCHED = 10_000
_NOTED_AGAIN_SECONDS = DAY


class Carriers:
    """`annotated` and `watch` are for the path of mail, and never touch the store."""

    def __init__(self, store: Store) -> None:
        self._table = CarrierTable(store.database)
        self._relays = set(self._table.of_kind("relay"))
        self._domains: dict[str, set[str]] = {}
        self._noted: dict[tuple[str, str], float] = {}
        self._unsaved: deque[tuple[str, str]] = deque(maxlen=_MOST_WATCHED)

    def annotated(self, results: Results) -> Results:
        """With the route `relay`, if the carrier was noticed to be one."""
        route = results["route"]
        if route.word == "direct" and route.domain in self._relays:
            return Results(results, route=Result("relay", route.domain))
        return results

    def watch(self, results: Results, address: str) -> None:
        """Call it for mail whose content is good, with the address in its From."""
        route = results["route"]
        # A signature that holds where SPF fails shows a relay too, and before any mail is flagged.
        is_relayed = route.word in ("direct", "relay") and results["dkim"].vouches
        if not (route.word and (results.look_forged or is_relayed)):
            return
        if len(self._domains) + len(self._noted) > _MOST_WATCHED:
            self._domains, self._noted = {}, {}
        if route.word != "direct":
            self._note(route.word, route.domain)
        elif route.detail == "hops":
            domains = self._domains.setdefault(route.domain, set())
            domains.add(registered_domain(domain_of(address)))
            if len(domains) >= DOMAINS_OF_A_RELAY:
                self._relays.add(route.domain)
                self._note("relay", route.domain)

    def note_rescue(self, carrier: str) -> None:
        self._table.note([("rescued", carrier)], int(time.time()))

    @property
    def is_waiting(self) -> bool:
        return bool(self._unsaved)

    def save(self, store: Store) -> None:
        """Share what was noticed with other workers, and with `doctor`. After a StoreError, it waits."""
        saving = list(self._unsaved.copy())
        CarrierTable(store.database).note(saving, int(time.time()))
        for _ in saving:
            self._unsaved.popleft()

    def refresh(self) -> None:
        unsaved = [carrier for kind, carrier in self._unsaved.copy() if kind == "relay"]
        self._relays = {*unsaved, *self._table.of_kind("relay")}

    def expire(self) -> None:
        self._table.drop_before(int(time.time() - KEEP_SECONDS))

    def _note(self, kind: str, carrier: str) -> None:
        if self._noted.get((kind, carrier), 0) < time.time() - _NOTED_AGAIN_SECONDS:
            self._noted[kind, carrier] = time.time()
            self._unsaved.append((kind, carrier))
