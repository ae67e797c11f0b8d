"""Ask the DNS: asynchronously, once for all who wait, and from a cache for as long as an answer holds."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar, cast

import dns.asyncresolver
import dns.exception
import dns.name
import dns.resolver
from cachebox import VTTLCache

from milterd.config.dkim import DkimSettings
from milterd.config.durations import DAY

T = TypeVar("T")
Kind = Literal["A", "AAAA", "MX", "PTR", "TXT"]
Records = tuple[str, ...]

CACHE_BYTES = 4_000_000  # of records as text: some 15,000 answers
_BYTES_OF_AN_ENTRY = 200
_MOST_UNDER_WAY = 500  # each holds a socket
_NEGATIVE_SECONDS = 60
_LONGEST_SECONDS = DAY
_RESOLV_CONF_SECONDS = 5


class DnsError(Exception):
    """No answer, which is not the answer "there is none". The text never holds the name that was asked."""


class NoSuchName(tuple[str, ...]):
    """No records, and none of any other kind either (NXDOMAIN)."""


#: A name, a kind of record, and the function that reads the records. What it makes of them is cached.
Question = tuple[str, Kind, Callable[[Records], Any]]


class Answer(NamedTuple):
    value: Any
    size: int


class Resolver:
    """Keep one for each event loop."""

    def __init__(self, settings: DkimSettings) -> None:
        self.settings = settings
        self._cache: VTTLCache[Question, Answer] = VTTLCache(CACHE_BYTES, getsizeof=lambda _, a: a.size)
        self.cached: Callable[[Question], Answer | None] = self._cache.get
        self._under_way: dict[Question, asyncio.Task[Answer | DnsError]] = {}
        self._stub: dns.asyncresolver.Resolver | None = None
        self._stub_expires = 0.0

    async def ask(self, name: str, kind: Kind, read: Callable[[Records], T] = tuple) -> T:  # type: ignore[assignment]
        """Raises DnsError, at the latest after the timeout. A name that cannot exist has no records."""
        question = name, kind, read
        answer: Answer | DnsError | None = self.cached(question)
        if answer is None:
            answer = await asyncio.shield(self.start(question))
        if isinstance(answer, DnsError):
            raise DnsError(*answer.args)
        return cast(T, answer.value)

    def start(self, question: Question) -> "asyncio.Task[Answer | DnsError]":
        """Other messages may wait for the same task, so never cancel it."""
        if question not in self._under_way:
            task = self._under_way[question] = asyncio.create_task(
                self._fetch(question, len(self._under_way))
            )
            task.add_done_callback(lambda _: self._under_way.pop(question))
        return self._under_way[question]

    async def _fetch(self, question: Question, ahead: int) -> Answer | DnsError:
        """A failure is not cached, since the next try may succeed."""
        name, kind, read = question
        server = f"the resolver at {self.settings.resolver}" if self.settings.resolver else "the resolver"
        if ahead >= _MOST_UNDER_WAY:
            return DnsError(f"{server} has {ahead} questions open")
        try:
            # dnspython's own lifetime overruns by its pause between tries.
            async with asyncio.timeout(self.settings.timeout):
                records, seconds = await self._query(name, kind)
        except (TimeoutError, dns.exception.Timeout):
            return DnsError(f"{server} gave no answer in {self.settings.timeout:g} s")
        except dns.resolver.NoNameservers as error:
            causes = sorted({str(cause[3]) for cause in error.kwargs["errors"]})
            return DnsError(f"{server} failed: {', '.join(causes)}")
        except (dns.exception.DNSException, OSError) as error:
            return DnsError(f"{server} failed: {type(error).__name__}")
        answer = Answer(read(records), _BYTES_OF_AN_ENTRY + len(name) + sum(map(len, records)))
        if seconds:
            self._cache.insert(question, answer, min(seconds, _LONGEST_SECONDS))
        return answer

    async def _query(self, name: str, kind: Kind) -> tuple[Records, int]:
        """The records, and for how many seconds they hold."""
        try:
            labels = name.encode(errors="surrogateescape").split(b".") if name else []
            absolute = dns.name.Name((*labels, b""))
        except (dns.exception.DNSException, UnicodeError):
            return NoSuchName(), 0
        try:
            answer = await self._current_stub().resolve(absolute, kind, lifetime=self.settings.timeout)
        except dns.resolver.NXDOMAIN:
            return NoSuchName(), _NEGATIVE_SECONDS
        except dns.resolver.NoAnswer:
            return (), _NEGATIVE_SECONDS
        return tuple(_as_text(record, kind) for record in answer), answer.chaining_result.minimum_ttl

    def _current_stub(self) -> dns.asyncresolver.Resolver:
        """Made anew now and then, to follow changes to resolv.conf."""
        if not self._stub or self._stub_expires < time.monotonic():
            server = self.settings.resolver
            stub = dns.asyncresolver.Resolver(configure=not server)
            if server:
                stub.port, stub.nameservers = server.port, [server.host]
            stub.timeout = self.settings.timeout / len(stub.nameservers)  # so that each server gets its turn
            stub.use_edns(0, payload=1232)  # or most keys, and many SPF records, would need TCP
            self._stub, self._stub_expires = stub, time.monotonic() + _RESOLV_CONF_SECONDS
        return self._stub


def _as_text(record: Any, kind: Kind) -> str:
    if kind in ("A", "AAAA"):
        return str(record.address)
    if kind == "TXT":
        return b"".join(record.strings).decode(errors="surrogateescape")
    host = record.exchange if kind == "MX" else record.target
    return b".".join(host.labels[:-1]).lower().decode(errors="surrogateescape")
