"""Traits that no pattern can express, because they compare one part of a message with another."""

import re
from collections.abc import Callable
from contextlib import suppress

from milterd.message.domains import registered_domain
from milterd.message.headers import parse_address
from milterd.message.read import Message
from milterd.message.text import fold

_LONGEST_NAME = 256  # of shown text that is searched; it bounds the patterns below
_MOST_LINKS = 500  # whose shown text is compared
_HOST = r"[\w-]+(?:\.[\w-]+)+"
# A bare name counts only under the best-known endings: "report.pdf" and "setup.py" name no site.
_BARE_HOST = r"(?:[\w-]+\.)+(?:com|net|org|gov|edu|info|io|eu|uk|de|fr|nl|it|es|ch|ca|au|jp|br|ru|cn)"
_SHOWN_HOST = re.compile(rf"(?:https?://|\b(?=www\.))({_HOST})|^({_BARE_HOST})(?:/|$)")
_SHOWN_ADDRESS = re.compile(rf"\w@({_HOST})")


def _has_misleading_link(message: Message) -> bool:
    for link in [link for link in message.links if "." in link.shown][:_MOST_LINKS]:
        named = _SHOWN_HOST.search(link.shown, 0, _LONGEST_NAME)
        if named and _differ(named[1] or named[2], link.host):
            return True
    return False


def _has_misleading_name(message: Message) -> bool:
    name, address = message.sender
    posed = _SHOWN_ADDRESS.search(fold(name[:_LONGEST_NAME])) if "@" in name else None
    return bool(posed and _differ(posed[1], _domain(address)))


def _replies_go_elsewhere(message: Message) -> bool:
    reply_to = message.header("reply-to")
    if "@" not in reply_to:
        return False
    return _differ(_domain(parse_address(reply_to)[1]), _domain(message.sender[1]))


def _domain(address: str) -> str:
    return address.rpartition("@")[2]


def _differ(host: str, other: str) -> bool:
    if host == other:
        return False
    one, two = registered_domain(host), registered_domain(other)
    return one != two and _as_shown(one) != _as_shown(two)  # punycode is slow, so it comes last


def _as_shown(domain: str) -> str:
    """Shown text is folded, which turns straße.de into strasse.de. So the two cannot be told apart here."""
    labels = domain.split(".")
    with suppress(UnicodeError):
        labels = [s[4:68].encode().decode("punycode") if s.startswith("xn--") else s for s in labels]
    return ".".join(labels).casefold()


DISGUISES: dict[str, Callable[[Message], bool]] = {
    "misleading-link": _has_misleading_link,
    "misleading-name": _has_misleading_name,
    "reply-to-elsewhere": _replies_go_elsewhere,
}
