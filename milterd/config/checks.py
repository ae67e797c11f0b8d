"""Settings for SPF, DMARC and block lists."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Literal

from milterd.config.endpoint import Network
from milterd.config.rules import domain_entry
from milterd.config.schema import required, setting

MOST_BLOCKLISTS = 10


@dataclass(frozen=True)
class SpfSettings:
    verify: bool | None = setting(None, "Whether SPF is checked. Left out: as `[dkim] verify`.")


@dataclass(frozen=True)
class DmarcSettings:
    flag: bool = setting(True, "Whether a failure under `p=quarantine` or `p=reject` flags the message.")


@dataclass(frozen=True)
class Blocklist:
    name: str = required("What rules and `explain` call it: up to 20 letters, digits and hyphens.")
    zone: str = required("The DNS zone to ask. It is never shown, so it may hold your key.")
    kind: Literal["client", "domain"] = setting(
        "client", "What it lists: clients' addresses, or the domains of links and senders."
    )
    codes: tuple[Network, ...] = setting(
        (Network(ipaddress.ip_network("127.0.0.2")),), "The answers that mean a listing, or ranges of them."
    )

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9-]{1,20}", self.name):
            raise ValueError(f'name: "{self.name}" is not up to 20 letters, digits and hyphens')
        if not self.codes:
            raise ValueError("codes is empty, so nothing would count as listed")
        try:
            domain_entry(self.zone)
        except ValueError:
            raise ValueError("zone is not a domain such as list.example.org") from None

    @property
    def check_name(self) -> str:
        return f"blocklist-{self.name.lower()}"
