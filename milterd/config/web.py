"""Settings for the web pages."""

from dataclasses import dataclass
from pathlib import Path

from milterd.config.endpoint import Endpoint
from milterd.config.imap import is_loopback
from milterd.config.schema import setting


@dataclass(frozen=True)
class WebSettings:
    address: Endpoint | None = setting(None, "Where the pages are served. Needs `[imap]`. Left out: nowhere.")
    administrators: tuple[str, ...] = setting(
        (), "The login names that may see everyone's mail and settings."
    )
    certificate: Path | None = setting(None, "A PEM chain for HTTPS. Needed, unless `address` is loopback.")
    key: Path | None = setting(None, "The certificate's private key. Left out: it is in the same file.")
    session_minutes: float = setting(
        60.0, "A login ends after this long without use.", at_least=0.01, at_most=720
    )

    def __post_init__(self) -> None:
        if self.key and not self.certificate:
            raise ValueError("key needs a certificate")
        address = self.address
        if address and not (address.path or is_loopback(address.host) or self.certificate):
            raise ValueError(
                f"without TLS, passwords would reach {address} in the clear; "
                "set certificate, or listen on 127.0.0.1 behind a web server that has one"
            )
