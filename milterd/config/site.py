"""Settings that say what belongs to this site."""

from dataclasses import dataclass

from milterd.config.endpoint import Network
from milterd.config.rules import domain_entry
from milterd.config.schema import setting


@dataclass(frozen=True)
class SiteSettings:
    domains: tuple[str, ...] = setting(
        (), "The site's own domains. Outside mail that claims one, and cannot prove it, is flagged."
    )
    networks: tuple[Network, ...] = setting(
        (), "Postfix's `mynetworks`. Mail that is written on these hosts is never flagged."
    )
    relays: tuple[Network, ...] = setting(
        (), "Backup MX hosts and gateways, by address or network. The client before them is judged."
    )

    def __post_init__(self) -> None:
        for domain in self.domains:
            domain_entry(domain)
