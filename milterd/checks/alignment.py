"""Whom a message claims to be from, and whether a domain belongs with that claim."""

import re
from collections.abc import Iterable, Iterator

from milterd.config.rules import ascii_domain
from milterd.message.domains import registered_domain
from milterd.message.headers import parse_address
from milterd.message.read import Message

_MAILBOX = re.compile(r'(?>"(?>[^"\\]++|\\.)*+"?|<[^<>]*+>?|\([^()]*+\)?|[^,"<(]++)++')


def mailboxes_in(values: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The name and address of each mailbox in these address headers (RFC 5322 §3.4)."""
    found = (parse_address(mailbox[0]) for value in values for mailbox in _MAILBOX.finditer(value))
    return ((name, address) for name, address in found if "@" in address.strip("@"))


def domain_of(address: str) -> str:
    """In the spelling that is compared. Empty for what is no address."""
    _, at, domain = address.rpartition("@")
    return ascii_domain(domain) if at else ""


def author_domains(message: Message) -> list[str]:
    """Every domain in From. Honest mail has one; of several, nobody can say which a reader is shown."""
    values = message.all_values("from")
    addresses = [message.sender[1]]
    if len(values) > 1 or (values and values[0].count("@") > 1):
        addresses += [address for _, address in mailboxes_in(values)]
    return [domain for domain in dict.fromkeys(map(domain_of, addresses)) if domain]


def is_aligned(domain: str, author: str) -> bool:
    """Whether both belong to one registered domain. DMARC has a rule of its own."""
    return bool(author) and (domain == author or registered_domain(domain) == registered_domain(author))
