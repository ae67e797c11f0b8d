"""Settings for DKIM verification."""

import ipaddress
from dataclasses import dataclass

from milterd.config.endpoint import Endpoint
from milterd.config.schema import setting


@dataclass(frozen=True)
class DkimSettings:
    verify: bool = setting(True, "Whether signatures are verified.")
    resolver: Endpoint | None = setting(
        None, "The DNS server to ask, also for `front` clients' names. Left out: the system's."
    )
    timeout: float = setting(2.0, "Seconds for all of one message's key look-ups.", at_least=0.05)

    def __post_init__(self) -> None:
        try:
            if self.resolver:
                ipaddress.ip_address(self.resolver.host)
        except ValueError:
            raise ValueError(
                f'resolver: "{self.resolver}" is not an IP address and port, such as 127.0.0.1:53'
            ) from None
