"""Who is logged in, and how often a login may be tried. Both live in memory, and hold no password."""

import ipaddress
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

LONGEST_SESSION_SECONDS = 12 * 3600
LIMIT_SECONDS = 600
TRIES_FOR_A_LOGIN, TRIES_FROM_A_CLIENT = 5, 20

_SESSIONS_OF_A_LOGIN = 20

Clock = Callable[[], float]


class Notice(NamedTuple):
    text: str
    is_error: bool


@dataclass
class WebSession:
    login: str
    mailbox: str
    is_administrator: bool
    form_token: str = field(default_factory=secrets.token_urlsafe)
    notice: Notice | None = None  # for the next page
    started: float = 0
    last_used: float = 0


class Sessions:
    def __init__(self, idle_seconds: float, clock: Clock = time.monotonic) -> None:
        self._idle_seconds, self._clock = idle_seconds, clock
        self._open: dict[str, WebSession] = {}
        self._lock = threading.Lock()

    def start(self, session: WebSession) -> str:
        """Returns the token for its cookie."""
        session.started = session.last_used = self._clock()
        token = secrets.token_urlsafe()
        with self._lock:
            self._open = {key: old for key, old in self._open.items() if self._is_alive(old)}
            self._open[token] = session
            own = [key for key, old in self._open.items() if old.login == session.login]
            for key in own[:-_SESSIONS_OF_A_LOGIN]:
                del self._open[key]
        return token

    def resume(self, token: str) -> WebSession | None:
        session = self._open.get(token)
        if not session or not self._is_alive(session):
            return None
        session.last_used = self._clock()
        return session

    def end(self, token: str) -> None:
        with self._lock:
            self._open.pop(token, None)

    def _is_alive(self, session: WebSession) -> bool:
        now = self._clock()
        return (
            now - session.last_used < self._idle_seconds and now - session.started < LONGEST_SESSION_SECONDS
        )


class _Try(NamedTuple):
    login: str
    local_part: str  # many IMAP servers ignore a name's domain
    network: str

    @classmethod
    def of(cls, login: str, client: str) -> Self:
        with suppress(ValueError):  # one IPv6 client has a whole /64
            address = ipaddress.IPv6Address(client)
            client = str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
        return cls(login, login.partition("@")[0], client)


class LoginLimit:
    """A try counts from its start, so that many at once gain nothing."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._tries: list[tuple[float, _Try]] = []
        self._lock = threading.Lock()

    def admit(self, login: str, client: str) -> bool:
        new, now = _Try.of(login, client), self._clock()
        with self._lock:
            self._tries = [(at, old) for at, old in self._tries if at > now - LIMIT_SECONDS]
            for part, most in enumerate((TRIES_FOR_A_LOGIN, TRIES_FROM_A_CLIENT, TRIES_FROM_A_CLIENT)):
                if sum(old[part] == new[part] for _, old in self._tries) >= most:
                    return False
            self._tries.append((now, new))
            return True

    def forgive(self, login: str, client: str) -> None:
        """Forget this client's tries for this login."""
        forgiven = _Try.of(login, client)
        with self._lock:
            self._tries = [(at, old) for at, old in self._tries if old != forgiven]
