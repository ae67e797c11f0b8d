"""The front door's certificate, read again whenever its files change."""

import ssl
from pathlib import Path

import structlog

from milterd.errors import ConfigError

log = structlog.get_logger()


class Certificate:
    def __init__(self, chain: Path, key: Path | None) -> None:
        """Raises ConfigError."""
        self._files = chain, key or chain
        self._state = self._files_state()
        self._context = self._load()

    def context(self) -> ssl.SSLContext:
        """For the newest pair that loads: a renewal writes its two files one after the other."""
        try:
            state = self._files_state()
            if state != self._state:
                self._state = state
                self._context = self._load()
        except ConfigError as error:
            log.error("keeping the old certificate", cause=str(error))
        return self._context

    def _files_state(self) -> list[tuple[int, int, int]]:
        try:
            return [(stat.st_ino, stat.st_ctime_ns, stat.st_size) for stat in map(Path.stat, self._files)]
        except OSError as error:
            raise ConfigError(f"{error.filename}: {error.strerror}") from None

    def _load(self) -> ssl.SSLContext:
        chain, key = self._files
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(chain, key, password="")  # or OpenSSL would ask the terminal for one
        except ssl.SSLError as error:
            cause = error.reason or "not PEM, or the key is missing or has a password"
            raise ConfigError(f"{chain}: cannot be used with the key in {key}: {cause}") from None
        except OSError as error:
            raise ConfigError(f"{chain} or {key}: {error.strerror}") from None
        return context
