"""Fetch DKIM keys from DNS: asynchronously, under a deadline, and once for all who wait."""

import asyncio
import time
from collections import OrderedDict

import dns.asyncresolver
import dns.exception
import dns.name
import dns.resolver

from milterd.checks.dkim.keys import Key, read_key
from milterd.config.dkim import DkimSettings

MOST_KEYS = 10_000
_SHORTEST_SECONDS = 60  # also how long the lack of a key is remembered
_LONGEST_SECONDS = 24 * 3600
_MOST_RECORDS = 5
_DNS_FAILURES = (dns.exception.DNSException, TimeoutError, OSError)


class Keyring:
    """A key comes as a `Key`, or as the result that a signature gets for the want of it."""

    def __init__(self, settings: DkimSettings) -> None:
        self._settings = settings
        self._cache: OrderedDict[bytes, tuple[float, Key | str]] = OrderedDict()
        self._under_way: dict[bytes, asyncio.Task[Key | str]] = {}

    def cached(self, name: bytes) -> Key | str | None:
        expiry, key = self._cache.get(name, (0.0, None))
        if key is None or expiry <= time.monotonic():
            return None
        self._cache.move_to_end(name)
        return key

    def look_up(self, name: bytes) -> asyncio.Task[Key | str]:
        if name not in self._under_way:
            self._under_way[name] = asyncio.create_task(self._fetch(name))
            self._under_way[name].add_done_callback(lambda _: self._under_way.pop(name))
        return self._under_way[name]

    async def _fetch(self, name: bytes) -> Key | str:
        try:
            absolute = dns.name.Name((*name.split(b"."), b""))
        except dns.exception.DNSException:
            return "permerror"
        try:
            records, ttl = await _ask(self._settings, absolute)
        except _DNS_FAILURES:
            return "temperror"  # RFC 6376 §6.1.2; not cached, since the next try may succeed
        keys = [read_key(b"".join(record)) for record in records[:_MOST_RECORDS]] or ["permerror"]
        key = next((key for key in keys if isinstance(key, Key)), keys[0])
        self._cache[name] = time.monotonic() + min(max(ttl, _SHORTEST_SECONDS), _LONGEST_SECONDS), key
        self._cache.move_to_end(name)
        if len(self._cache) > MOST_KEYS:
            self._cache.popitem(last=False)
        return key


def resolver_fault(settings: DkimSettings) -> str | None:
    """Why keys cannot be looked up, in words. None if the resolver answers, be it "no such name"."""
    try:
        asyncio.run(_ask(settings, dns.name.root))
    except _DNS_FAILURES as error:
        resolver = f"the resolver at {settings.resolver}" if settings.resolver else "the system's resolver"
        if isinstance(error, TimeoutError | dns.exception.Timeout):
            return f"{resolver} gave no answer in {settings.timeout:g} s"
        return f"{resolver} failed: {error}"
    return None


async def _ask(settings: DkimSettings, name: dns.name.Name) -> tuple[list[tuple[bytes, ...]], int]:
    """The strings of each record, and for how many seconds they hold."""
    # A new resolver each time follows changes to resolv.conf.
    resolver = dns.asyncresolver.Resolver(configure=not settings.resolver)
    if settings.resolver:
        resolver.port, resolver.nameservers = settings.resolver.port, [settings.resolver.host]
    resolver.timeout = settings.timeout / len(resolver.nameservers)  # so that each server gets its turn
    try:
        # dnspython's own lifetime overruns by its pause between tries.
        async with asyncio.timeout(settings.timeout):
            answer = await resolver.resolve(name, "TXT", lifetime=settings.timeout)
    except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
        return [], 0
    return [record.strings for record in answer], answer.chaining_result.minimum_ttl
