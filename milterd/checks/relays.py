"""Find the client to judge: the last one that is not a relay of the site's."""

import ipaddress
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from milterd.checks.envelope import Envelope
from milterd.config.endpoint import Network
from milterd.message.read import Message

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

MOST_HOPS = 20
_LONGEST_RECEIVED = 1000
LOCALHOST = ("127.0.0.1", "::1")  # a relay's own content filter
# RFC 1918, 6598, 3927, 4193 and 4291. The rest of 127.0.0.0/8 is left to play the Internet in trials.
_PRIVATE = [
    *map(ipaddress.ip_network, ("127.0.0.1", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")),
    *map(ipaddress.ip_network, ("100.64.0.0/10", "169.254.0.0/16", "::1", "fc00::/7", "fe80::/10")),
]
# RFC 5321 §4.4. The client chose its HELO, which may look like an address; the relay wrote the rest.
_FROM_CLAUSE = re.compile(r"(?i)from +(\S+)(.*?) by ")
_FROM_A_MAILBOX = re.compile(r" *\S+ +(?:\([^()]*\) +)?with (?:IMAP|POP)")
_NAMED_HELO = re.compile(r"(?i)(?:\bhelo=|\([he]{2}lo )([^\s)]*)")  # as Exim and qmail write it
_ADDRESS = re.compile(r"(?i)[\[(](?:IPv6:)?([0-9a-f]*[.:][0-9a-f.:]+)[\])]")


class Client(NamedTuple):
    address: Address
    helo: str


@lru_cache(maxsize=10_000)
def parse_ip(text: str) -> Address | None:
    try:
        address = ipaddress.ip_address(text.lower().removeprefix("ipv6:").partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_private(address: Address) -> bool:
    """Such a client did not bring the message over the Internet."""
    return any(address in network for network in _PRIVATE)


def find_client(envelope: Envelope, message: Message, relays: Sequence[Network]) -> Client | None:
    """None if the message began on a relay, or if the relay does not say whom it got it from."""

    def is_relay(address: Address) -> bool:
        return any(address in relay.addresses for relay in relays)

    address = parse_ip(envelope.client)
    if address and not is_relay(address):
        return Client(address, envelope.helo)
    # Each header is believed only because the one above it names a host of the site's.
    for hop in map(read_hop, received_headers(message)):
        if hop is None or not (is_relay(hop.address) or str(hop.address) in LOCALHOST):
            return hop
    return None


def received_headers(message: Message) -> list[str]:
    """Newest first."""
    return message.all_values("received")[:MOST_HOPS]


def read_hop(received: str) -> Client | None:
    """The client that a Received header names."""
    clause = _FROM_CLAUSE.match(received, 0, _LONGEST_RECEIVED)
    # What fetchmail or getmail fetched from is a mailbox, and not the message's client.
    if not clause or _FROM_A_MAILBOX.match(received, clause.end()):
        return None
    first, rest = clause.groups()
    named = _NAMED_HELO.search(rest)
    found = _ADDRESS.search(_NAMED_HELO.sub("", rest)) or _ADDRESS.match(first)
    address = parse_ip(found[1]) if found else None
    return Client(address, named[1] if named else first) if address else None
