"""Allow and deny lists: the senders whose mail is decided without Bayes.

A user's lists come before the site's. Within one owner's lists the most exact entry decides, and deny wins
a tie. Anyone can write any From, so an allow entry counts only when a DKIM signature vouches for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from milterd.checks.alignment import domain_of, is_aligned
from milterd.checks.dkim.result import DkimResult
from milterd.config.rules import ListSettings, SenderList, ascii_domain, sender_entry
from milterd.message.read import Message

_MOST_LABELS = 127  # RFC 1035 §2.3.4: a name of 255 bytes holds no more


@dataclass(frozen=True)
class ListDecision:
    allowed: bool
    entry: str
    owner: str | None  # None: the site


class SenderLists:
    def __init__(self, settings: ListSettings) -> None:
        self._allow: dict[str | None, set[str]] = {}
        self._deny: dict[str | None, set[str]] = {}
        self._add(None, settings)
        for user, lists in settings.users.items():
            self._add(user.strip().lower(), lists)

    def _add(self, owner: str | None, lists: SenderList) -> None:
        if lists.allow or lists.deny:
            self._allow.setdefault(owner, set()).update(map(sender_entry, lists.allow))
            self._deny.setdefault(owner, set()).update(map(sender_entry, lists.deny))

    def decide(self, message: Message, dkim: DkimResult, user: str | None) -> ListDecision | None:
        for owner in (user, None) if user else (None,):
            if owner not in self._deny:
                continue
            address = message.sender[1]
            for entry in _entries_covering(address):
                if entry in self._deny[owner]:
                    return ListDecision(False, entry, owner)
                # Aligned to the very address that is looked up, however else the From header could be read.
                if (
                    entry in self._allow[owner]
                    and dkim.aligned
                    and is_aligned(dkim.domain, domain_of(address))
                ):
                    return ListDecision(True, entry, owner)
        return None


def _entries_covering(address: str) -> Iterator[str]:
    """The address, its domain, and each domain above that."""
    local, at, domain = address.rpartition("@")
    if at:
        domain = ascii_domain(domain)
        yield f"{local}@{domain}"
        labels = domain.split(".")[-_MOST_LABELS:]
        for start in range(len(labels)):
            yield ".".join(labels[start:])
