"""How a message reached the site, and whether that makes it the site's own.

Mail is the site's own if a user logged in to send it, or if it was written on one of the site's hosts.
fetchmail and relays hand mail in from those hosts too, but its Received headers show a hop from outside.
A stranger can add such headers, but only below the true ones, and can remove none.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from milterd.checks.relays import LOCALHOST, MOST_HOPS, parse_ip
from milterd.config.site import SiteSettings
from milterd.message.headers import Header

# RFC 5321 §4.4. The client chooses some of a header's words, so these are sought everywhere in it.
_PROTOCOL = re.compile(r" with (?i:(?:Microsoft )?(\w{0,8}(?:SMTP|LMTP|QMQP|POP|IMAP|HTTP)\w{0,8}))")
_IPV4 = r"(?<!\d)\d{1,3}(?:\.\d{1,3}){3}(?!\d)"
_IPV6 = r"(?:(?<=IPv6:)|(?<=[\[( ]))[\da-f]*+:[\da-f:]++(?![.\w])"
_ADDRESS = re.compile(f"{_IPV4}|{_IPV6}", re.IGNORECASE)
_BY = re.compile(r"\bby (\S+)")
_AFTER_LOGIN = (["ESMTPA"], ["ESMTPSA"], ["UTF8SMTPA"], ["UTF8SMTPSA"])  # RFC 3848, RFC 6531 §4.3
_WEBMAIL = (["HTTP"], ["HTTPS"])  # it names the user's browser
_FROM_A_MAILBOX = re.compile("LMTP|POP|IMAP")


class Arrival(NamedTuple):
    """A door leaves out what it was not told."""

    #: The IP address of whoever handed the message to the site.
    client: str = ""
    helo: str = ""
    #: MAIL FROM, as the client wrote it.
    sender: str = ""
    queue_id: str = ""
    has_logged_in: bool = False
    #: It came through Postfix's `sendmail` command, or Postfix wrote it.
    is_local: bool = False
    #: The first Received header is that of the site's Postfix.
    is_traced: bool = False


class OwnMail:
    def __init__(self, site: SiteSettings) -> None:
        self._site = site
        self._host = lru_cache(maxsize=4096)(self._kind_of_host)

    def includes(self, arrival: Arrival, headers: Sequence[Header]) -> bool:
        client = self._host(arrival.client)
        if client == "relay" or arrival.has_logged_in:
            return client != "relay"
        is_from_our_host = arrival.is_local or client == "ours"
        if not is_from_our_host and not (arrival.is_traced and _may_show_login(headers)):
            return False
        hops = []
        for name, hop in headers:
            if name == "received":
                hops.append(hop)
                protocols = [protocol.upper() for protocol in _PROTOCOL.findall(hop)]
                if arrival.is_traced and _shows_login(hops, protocols, arrival.queue_id):
                    return True
                if len(hops) > MOST_HOPS or self._is_from_outside(hop, protocols):
                    return False
        return is_from_our_host

    def _is_from_outside(self, hop: str, protocols: list[str]) -> bool:
        if hop[:5].lower() != "from " or protocols in _WEBMAIL:
            return False
        hosts = {self._host(address) for address in _ADDRESS.findall(hop)} - {None}
        if hosts - {"ours", "localhost"} or any(map(_FROM_A_MAILBOX.search, protocols)):
            return True
        return bool(protocols) and not hosts

    def _kind_of_host(self, address: str) -> Literal["relay", "ours", "localhost", "stranger"] | None:
        """None if it is no IP address."""
        if not (parsed := parse_ip(address)):
            return None
        if any(parsed in relay.addresses for relay in self._site.relays):
            return "relay"
        if any(parsed in network.addresses for network in self._site.networks):
            return "ours"
        return "localhost" if str(parsed) in LOCALHOST else "stranger"


def is_trace_removed(arrival: Arrival, headers: Sequence[Header]) -> bool:
    """Many sites drop Postfix's header from submitted mail by `header_checks`, to hide where users are."""
    if not (arrival.is_traced and arrival.queue_id):
        return False
    queue_id = f" id {arrival.queue_id}"
    return not any(queue_id in hop for name, hop in headers if name == "received")


def _may_show_login(headers: Sequence[Header]) -> bool:
    """A quick look, which spares most strangers' mail the rest."""
    return any("SMTPA" in hop or "SMTPSA" in hop for name, hop in headers if name == "received")


def _shows_login(hops: list[str], protocols: list[str], queue_id: str) -> bool:
    """Whether the site's Postfix wrote the last of `hops`, for a user who had logged in.

    XFORWARD cannot tell of a login. The queue ID shows that `header_checks` has not removed Postfix's header.
    """
    return (
        protocols in _AFTER_LOGIN
        and _BY.findall(hops[-1])[:1] == _BY.findall(hops[0])[:1]
        and (not queue_id or any(f" id {queue_id}" in hop for hop in hops))
    )
