"""Evaluate SPF for one message: check_host() of RFC 7208 §4. Explanations (exp=) are never fetched."""

import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from milterd.checks.alignment import is_aligned
from milterd.checks.check import CheckedMail, Job
from milterd.checks.inquiry import Inquiry
from milterd.checks.relays import Client
from milterd.checks.resolver import DnsError, Kind, Records
from milterd.checks.results import NOT_CHECKED, Result
from milterd.checks.spf.macros import expand
from milterd.checks.spf.record import Directive, read_record
from milterd.config.rules import ascii_domain

T = TypeVar("T")

# §4.6.4
_MOST_TERMS = 10
_MOST_VOID = 2
_MOST_HOSTS = 10
#: In all. The limits above would allow over a hundred, which no honest record comes near.
MOST_LOOKUPS = 40

_DOMAIN = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})+")


class SpfCheck:
    name = "spf"
    words = ("pass", "fail", "softfail", "neutral", "none", "temperror", "permerror")

    def prepare(self, mail: CheckedMail) -> Result | Job:
        if not mail.client:
            return NOT_CHECKED
        # §2.4: a bounce is judged by its HELO. §4.3: with no local part, it is the postmaster's.
        local, _, domain = (mail.sender or f"@{mail.client.helo}").rpartition("@")
        domain = ascii_domain(domain)
        if not _DOMAIN.fullmatch(domain):
            return Result("none")
        return _Evaluation(mail.client, local or "postmaster", domain, is_aligned(domain, mail.author)).run


class _PermanentError(Exception):
    pass


class _Evaluation:
    def __init__(self, client: Client, local: str, domain: str, aligned: bool) -> None:
        self._client, self._local, self._domain, self._aligned = client, local, domain, aligned
        self._number, self._version = int(client.address), client.address.version
        self._address_kind: Kind = "A" if self._version == 4 else "AAAA"
        self._terms = self._void = self._lookups = 0

    async def run(self, inquiry: Inquiry) -> Result:
        self._inquiry = inquiry
        try:
            word = await self._check_host(self._domain)
        except _PermanentError:
            word = "permerror"
        except DnsError:
            word = "temperror"
        return Result(word, self._domain, self._aligned)

    async def _check_host(self, domain: str) -> str:
        record = await self._ask(domain, "TXT", read_record)
        if isinstance(record, str):
            return record
        number, version, own_family = self._number, self._version, f"ip{self._version}"
        for directive in record.directives:
            result, mechanism, _, address, host_bits = directive
            if mechanism == own_family:
                if not (number ^ address) >> host_bits[version]:
                    return result
            elif mechanism not in ("ip4", "ip6") and await self._matches(directive, domain):
                return result
        if record.redirect:
            return await self._follow(await self._target(record.redirect, domain))
        return "neutral"

    async def _follow(self, domain: str) -> str:
        """§5.2 and §6.1: the record that an include or a redirect names must be there."""
        result = await self._check_host(domain)
        if result in ("none", "permerror"):
            raise _PermanentError
        return result

    async def _matches(self, directive: Directive, domain: str) -> bool:
        mechanism = directive.mechanism
        if mechanism == "all":
            return True
        target = await self._target(directive.target, domain)
        if mechanism == "include":
            return await self._follow(target) == "pass"
        if mechanism == "exists":
            return bool(self._counting_void(await self._ask(target, "A", _as_numbers)))
        if mechanism == "ptr":
            return any(_is_under(name, target) for name in await self._validated_names())
        bits = directive.host_bits[self._version]
        if mechanism == "a":
            return self._covers(self._counting_void(await self._addresses(target)), bits)
        hosts = self._counting_void(await self._ask(target, "MX", tuple))
        if len(hosts) > _MOST_HOSTS:
            raise _PermanentError
        for host in filter(None, hosts):  # RFC 7505: the root stands for no host
            if self._covers(await self._addresses(host), bits):
                return True
        return False

    async def _target(self, spec: str, domain: str) -> str:
        """The name that a term asks about. Only so many terms may ask."""
        self._terms += 1
        if self._terms > _MOST_TERMS:
            raise _PermanentError
        if "%" not in spec:
            return spec.lower().removesuffix(".") or domain
        address = self._client.address
        values = {
            "s": f"{self._local}@{self._domain}",
            "l": self._local,
            "o": self._domain,
            "d": domain,
            "i": str(address) if self._version == 4 else ".".join(address.packed.hex()),
            "v": "in-addr" if self._version == 4 else "ip6",
            "h": self._client.helo,
            "p": "unknown",
        }
        if "%{p" in spec.lower() and (names := await self._validated_names()):
            values["p"] = max(names, key=lambda name: (name == domain, _is_under(name, domain)))
        return expand(spec, values)

    async def _validated_names(self) -> list[str]:
        """§5.5: the client's names that lead back to it. A DNS fault only drops a name."""
        validated = []
        with suppress(DnsError):
            for name in (await self._ask(self._client.address.reverse_pointer, "PTR", tuple))[:_MOST_HOSTS]:
                with suppress(DnsError):
                    if self._number in await self._addresses(name):
                        validated.append(name)
        return validated

    async def _addresses(self, name: str) -> tuple[int, ...]:
        return await self._ask(name, self._address_kind, _as_numbers)

    async def _ask(self, name: str, kind: Kind, read: Callable[[Records], T]) -> T:
        self._lookups += 1
        if self._lookups > MOST_LOOKUPS:
            raise _PermanentError
        return await self._inquiry.ask(name, kind, read)

    def _counting_void(self, records: tuple[T, ...]) -> tuple[T, ...]:
        self._void += not records
        if self._void > _MOST_VOID:
            raise _PermanentError
        return records

    def _covers(self, addresses: tuple[int, ...], host_bits: int) -> bool:
        return any(not (self._number ^ address) >> host_bits for address in addresses)


def _as_numbers(addresses: Records) -> tuple[int, ...]:
    return tuple(int(ipaddress.ip_address(address)) for address in addresses)


def _is_under(name: str, domain: str) -> bool:
    return f".{name}".endswith(f".{domain}")
