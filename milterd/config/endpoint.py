"""Places on the network: one to listen on or connect to, and a range of clients."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Endpoint:
    """`host:port`, `[IPv6]:port`, or a Unix socket's path. Postfix's `inet:` and `unix:` are allowed."""

    host: str = ""
    port: int = 0
    path: Path | None = None

    @classmethod
    def parse(cls, text: str, folder: Path) -> Self:
        if text.lower().startswith("unix:"):
            return cls(path=folder / text[5:])
        if "/" in text or text.endswith((".sock", ".socket")):
            return cls(path=folder / text)
        host, _, port = text.lower().removeprefix("inet:").rpartition(":")
        is_name = all(0 < len(label) < 64 for label in host.strip("[]").removesuffix(".").split("."))
        if not is_name or not port.isdecimal() or not 0 < int(port) < 65536:
            raise ValueError(f'"{text}" is neither host:port nor the path of a Unix socket')
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Network:
    """`192.0.2.0/24`, `2001:db8::/32` or one address. Postfix's brackets around IPv6 are allowed."""

    addresses: ipaddress.IPv4Network | ipaddress.IPv6Network

    @classmethod
    def parse(cls, text: str, folder: Path) -> Self:
        return cls(ipaddress.ip_network(text.replace("[", "").replace("]", "")))

    def __str__(self) -> str:
        return str(self.addresses)

    def __contains__(self, address: str) -> bool:
        return ipaddress.ip_address(address) in self.addresses
