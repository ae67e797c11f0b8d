"""Settings for DKIM, and for the DNS look-ups of every check."""

import ipaddress
from dataclasses import dataclass

from milterd.config.endpoint import Endpoint
from milterd.config.schema import setting


@dataclass(frozen=True)
class DkimSettings:
    verify: bool = setting(True, "Whether DKIM is verified, and with it SPF and DMARC.")
    resolver: Endpoint | None = setting(None, "The DNS server for every look-up. Left out: the system's.")
    timeout: float = setting(2.0, "Seconds for all of one message's look-ups.", at_least=0.05)

    def __post_init__(self) -> None:
        try:
            if self.resolver:
                ipaddress.ip_address(self.resolver.host)
        except ValueError:
            raise ValueError(
                f'resolver: "{self.resolver}" is not an IP address and port, such as 127.0.0.1:53'
            ) from None
