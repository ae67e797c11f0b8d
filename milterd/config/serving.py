"""Settings for the daemon's doors, and for watching it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from milterd.config.endpoint import Endpoint, Network
from milterd.config.schema import required, setting

DoorKind = Literal["front", "before-queue", "after-queue", "lmtp", "milter"]


@dataclass(frozen=True)
class Listener:
    protocol: Literal["smtp", "lmtp", "milter"] = required("What this door speaks.")
    address: Endpoint = required("`host:port`, or a Unix socket.")
    forward: Endpoint | None = setting(None, "The server that gets the mail next. A milter has none.")
    placement: Literal["front", "before-queue", "after-queue"] = setting(
        "front", "For `smtp`: in front of Postfix, or before or after its queue."
    )
    trusted_networks: tuple[Network, ...] = setting(
        (),
        "Networks that may connect, as loopback always may. `front` accepts every client; there, "
        "these networks have no limit for one client.",
    )
    hostname: str | None = setting(
        None, "The name in the greeting and in Received. Left out: the next server's."
    )
    certificate: Path | None = setting(
        None, "For `front`: a PEM chain for STARTTLS, read again when renewed."
    )
    key: Path | None = setting(None, "The certificate's private key. Left out: it is in the same file.")
    reject_above: float | None = setting(
        None,
        "Refuse flagged mail above this probability. Not for `lmtp` or `after-queue`. Left out: "
        "nothing is refused.",
        at_least=0.5,
        at_most=1,
    )
    max_size: int = setting(
        52_428_800,
        "In bytes. `front` and `before-queue` refuse a larger message. The other doors score its "
        "start, and deliver all of it.",
        at_least=1024,
    )
    max_connections: int = setting(2000, "The most open connections, in each worker.", at_least=1)
    max_connections_per_client: int = setting(
        50, "For `front`: the most connections from one address, or one IPv6 /64.", at_least=1
    )
    timeout: float = setting(300.0, "Seconds that an SMTP or LMTP client may keep us waiting.", at_least=1)
    forward_timeout: float = setting(
        240.0, "Seconds that the next server may take to reply; twice that for a whole message.", at_least=1
    )

    def __post_init__(self) -> None:
        if self.protocol == "milter" and self.forward:
            raise ValueError("a milter has no next hop; remove forward")
        if self.protocol != "milter" and not self.forward:
            raise ValueError(f'"forward" is missing: {self.protocol} needs a next hop')
        if self.forward == self.address:
            raise ValueError("forward is this door's own address, so mail would loop")
        if self.protocol != "smtp" and self.placement != "front":
            raise ValueError('placement is only for protocol = "smtp"')
        if self.reject_above is not None and self.door in ("after-queue", "lmtp"):
            raise ValueError("reject_above would bounce mail that Postfix has queued; remove it")
        if self.certificate and self.door != "front":
            raise ValueError("certificate is only for the front door; Postfix does TLS for the others")
        if self.key and not self.certificate:
            raise ValueError("key needs a certificate")
        if self.hostname is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", self.hostname):
            raise ValueError(f'hostname "{self.hostname}" is not a domain name in ASCII')

    @property
    def door(self) -> DoorKind:
        return self.placement if self.protocol == "smtp" else self.protocol


@dataclass(frozen=True)
class LogSettings:
    format: Literal["text", "json"] = setting("text", "How a log line is written.")
    level: Literal["debug", "info", "warning", "error"] = setting(
        "info", "Lines below this level are left out."
    )


@dataclass(frozen=True)
class MetricsSettings:
    address: Endpoint | None = setting(None, "Where Prometheus can scrape. Left out: nowhere.")
