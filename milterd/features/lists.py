"""Allow and deny lists: the senders whose mail is decided without the classifier.

A user's lists come before the site's, and within one owner's lists the most exact entry decides. Anyone can
write any From, so an entry in `allow` counts only when DKIM or SPF proves it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from milterd.checks.alignment import domain_of
from milterd.config.rules import sender_entry

_MOST_LABELS = 127  # RFC 1035 §2.3.4: a name of 255 bytes holds no more


@dataclass(frozen=True)
class ListDecision:
    allowed: bool
    entry: str
    owner: str | None  # None: the site


class Listing(NamedTuple):
    decision: ListDecision | None = None
    #: An allow entry that would have decided, had From been proved.
    ignored: ListDecision | None = None


_UNLISTED = Listing()


class SenderLists:
    def __init__(self, lists: Iterable[tuple[str | None, object]]) -> None:
        """Owners, each with settings that hold the three lists. If an entry comes twice, the later holds."""
        self._owners: dict[str | None, dict[str, str]] = {}
        for owner, own in lists:
            for kind in ("allow", "allow_unverified", "deny"):
                for entry in getattr(own, kind):
                    self._owners.setdefault(owner, {})[sender_entry(entry)] = kind

    def look_up(self, address: str, is_authenticated: bool, user: str | None) -> Listing:
        ignored = None
        for owner in (user, None) if user else (None,):
            kinds = self._owners.get(owner, {})
            for entry in filter(kinds.__contains__, _entries_covering(address)) if kinds else ():
                decision = ListDecision(kinds[entry] != "deny", entry, owner)
                if is_authenticated or kinds[entry] != "allow":
                    return Listing(decision, None if decision.allowed else ignored)
                ignored = ignored or decision
        return Listing(None, ignored) if ignored else _UNLISTED


def _entries_covering(address: str) -> Iterator[str]:
    """The most exact first: the address, that name at the domains above it, and then the domains."""
    if domain := domain_of(address):
        local, labels = address.rpartition("@")[0], domain.split(".")[-_MOST_LABELS:]
        domains = [".".join(labels[start:]) for start in range(len(labels))]
        yield f"{local}@{domain}"
        yield from (f"{local}@*.{above}" for above in domains)
        yield from domains
