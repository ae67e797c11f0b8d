"""Settings for the daemon's doors, and for watching it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from milterd.config.endpoint import Endpoint
from milterd.config.schema import required, setting


@dataclass(frozen=True)
class Listener:
    protocol: Literal["smtp", "lmtp", "milter"] = required("What this door speaks.")
    address: Endpoint = required("`host:port`, or a Unix socket.")
    forward: Endpoint | None = setting(None, "The next hop. A milter has none.")
    placement: Literal["front", "before-queue", "after-queue"] = setting(
        "front", "For `smtp`: where it sits."
    )


@dataclass(frozen=True)
class AddressSettings:
    aliases: Path | None = setting(None, "An alias file in Postfix's format.")
    delimiters: str = setting("+", "What starts a tag in an address: Postfix's `recipient_delimiter`.")


@dataclass(frozen=True)
class LogSettings:
    format: Literal["text", "json"] = setting("text", "How a log line is written.")
    level: Literal["debug", "info", "warning", "error"] = setting("info", "The least that is logged.")


@dataclass(frozen=True)
class MetricsSettings:
    address: Endpoint | None = setting(None, "Where Prometheus can scrape. Left out: nowhere.")
