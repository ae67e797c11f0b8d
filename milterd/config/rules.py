"""Settings for rules and for the allow and deny lists."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from milterd.config.schema import setting

_LONGEST_DOMAIN, _LONGEST_LABEL = 253, 63  # RFC 1035 §2.3.4
_DOMAIN = r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*"


def ascii_domain(domain: str) -> str:
    """The one spelling in which domains are compared: lower case, punycode, no final dot."""
    domain = domain.lower().removesuffix(".")
    labels = domain.split(".")
    if domain.isascii() or len(domain) > _LONGEST_DOMAIN or max(map(len, labels)) > _LONGEST_LABEL:
        return domain  # punycode takes quadratic time
    # Not the "idna" codec: it follows IDNA 2003, which takes straße.de for strasse.de.
    return ".".join(s if s.isascii() else "xn--" + s.encode("punycode").decode() for s in labels)


def domain_entry(text: str) -> str:
    """A domain as a person writes it, in the spelling that is compared. It stands for its subdomains too."""
    domain = ascii_domain(text.strip().removeprefix("*").removeprefix("."))
    if not re.fullmatch(_DOMAIN, domain):
        raise ValueError(f'"{text}" is not a domain such as example.org')
    return domain


def sender_entry(text: str) -> str:
    """An address or a domain as a person writes it, in the spelling that is compared.

    In `ads@*.example.org` the star stays: that is the address at the domain and at each of its subdomains.
    """
    local, _, written = text.strip().lower().rpartition("@")
    if re.search(r'[\s<>,;:*@"]', local) and local != "*":
        raise ValueError(f'"{text}" is not one plain address such as ann@example.org')
    domain = domain_entry(written)
    if domain.rpartition(".")[2].isdigit():
        raise ValueError(f'"{text}" is an IP address, but entries are compared with the From header')
    if local in ("", "*"):
        return domain
    return f"{local}@{'*.' if written.startswith(('*', '.')) else ''}{domain}"


@dataclass(frozen=True)
class RuleSettings:
    directory: Path | None = setting(None, "The site's rule files, read on top of the bundled rules.")
    bundled: bool = setting(True, "Whether the bundled rules are read.")


@dataclass(frozen=True)
class SenderList:
    allow: tuple[str, ...] = setting((), "Addresses or domains never flagged, if DKIM or SPF proves From.")
    allow_unverified: tuple[str, ...] = setting(
        (), "Like `allow`, but with no proof. Anyone who forges such an address passes too."
    )
    deny: tuple[str, ...] = setting((), "Addresses or domains always flagged.")

    def __post_init__(self) -> None:
        if both := set(map(sender_entry, self.allow + self.allow_unverified)) & set(
            map(sender_entry, self.deny)
        ):
            raise ValueError(f'"{min(both)}" is in both allow and deny')


@dataclass(frozen=True)
class ListSettings(SenderList):
    users: Mapping[str, SenderList] = field(
        default_factory=dict,
        metadata={"doc": 'Each user\'s own lists, as tables: `[lists.users."bob@example.org"]`.'},
    )
