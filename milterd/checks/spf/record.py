"""Read a domain's SPF record (RFC 7208 §4.5, §4.6, §5 and §6). No I/O."""

import ipaddress
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from milterd.checks.spf.macros import is_domain_spec, is_macro_string

LONGEST_RECORD = 4096
_QUALIFIERS = {"": "pass", "+": "pass", "-": "fail", "~": "softfail", "?": "neutral"}
_MODIFIER = re.compile(r"([A-Za-z][A-Za-z0-9._-]*)=(.*)", re.DOTALL)
_DIRECTIVE = re.compile(r"([-+~?]?)([A-Za-z0-9]+)(.*)", re.DOTALL)
_LENGTH = r"(0|[1-9][0-9]{0,2})"
_NAME = r"(?::(.+?))"
# What may follow each mechanism: a name or address, and prefix lengths for IPv4 and IPv6.
_ARGUMENTS = {
    mechanism: re.compile(pattern)
    for mechanism, pattern in {
        "all": "()()()",
        "include": f"{_NAME}()()",
        "exists": f"{_NAME}()()",
        "ptr": f"{_NAME}?()()",
        "a": f"{_NAME}?(?:/{_LENGTH})?(?://{_LENGTH})?",
        "mx": f"{_NAME}?(?:/{_LENGTH})?(?://{_LENGTH})?",
        "ip4": f":([0-9.]+)(?:/{_LENGTH})?()",
        "ip6": f":([0-9A-Fa-f:.]+)()(?:/{_LENGTH})?",
    }.items()
}


class Directive(NamedTuple):
    result: str
    mechanism: str
    target: str  # a name that may hold macros; empty for the record's own domain
    address: int  # of ip4 and ip6
    host_bits: dict[int, int]  # by IP version: how many low bits may differ


class SpfRecord(NamedTuple):
    directives: tuple[Directive, ...]
    redirect: str


def read_record(texts: Sequence[str]) -> SpfRecord | str:
    """The one SPF record among a name's TXT records, or the result for the want of it."""
    records = [text for text in texts if text[:7].lower() in ("v=spf1", "v=spf1 ")]
    if not records:
        return "none"
    if len(records) > 1 or len(records[0]) > LONGEST_RECORD or not records[0].isascii():
        return "permerror"
    try:
        return _parse(records[0])
    except ValueError:
        return "permerror"  # §4.6: a slip anywhere, even after the directive that would match


def _parse(record: str) -> SpfRecord:
    directives, modifiers = [], {}
    for term in filter(None, record.split(" ")[1:]):
        if not (modifier := _MODIFIER.fullmatch(term)):
            directives.append(_directive(term))
        elif (name := modifier[1].lower()) in ("redirect", "exp"):
            if name in modifiers or not is_domain_spec(modifier[2]):
                raise ValueError(term)
            modifiers[name] = modifier[2]
        elif not is_macro_string(modifier[2]):
            raise ValueError(term)
    return SpfRecord(tuple(directives), modifiers.get("redirect", ""))


@lru_cache(maxsize=1000)
def _directive(term: str) -> Directive:
    parts = _DIRECTIVE.fullmatch(term)
    form = _ARGUMENTS.get(parts[2].lower()) if parts else None
    if not (parts and form and (arguments := form.fullmatch(parts[3]))):
        raise ValueError(term)
    result, mechanism = _QUALIFIERS[parts[1]], parts[2].lower()
    target, length4, length6 = arguments.groups("")
    host_bits = _host_bits(int(length4 or 32), int(length6 or 128))
    if mechanism in ("ip4", "ip6"):
        address = ipaddress.IPv4Address(target) if mechanism == "ip4" else ipaddress.IPv6Address(target)
        return Directive(result, mechanism, "", int(address), host_bits)
    if target and not is_domain_spec(target):
        raise ValueError(term)
    return Directive(result, mechanism, target, 0, host_bits)


@lru_cache(maxsize=1000)
def _host_bits(length4: int, length6: int) -> dict[int, int]:
    if length4 > 32 or length6 > 128:
        raise ValueError("a prefix is longer than an address")
    return {4: 32 - length4, 6: 128 - length6}
