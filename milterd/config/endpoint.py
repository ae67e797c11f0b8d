"""A place to listen on or connect to."""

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
        if not host or not port.isdecimal() or int(port) > 65535:
            raise ValueError(f'"{text}" is neither host:port nor the path of a Unix socket')
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
