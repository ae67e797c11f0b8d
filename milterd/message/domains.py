"""Registered domains, by the Public Suffix List."""

from functools import cache, lru_cache
from typing import Any


@cache
def _suffixes() -> Any:
    # Reading the list takes tens of milliseconds, which a command without links need not pay.
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


@lru_cache(maxsize=20_000)
def registered_domain(host: str) -> str:
    """`news.example.co.uk` gives `example.co.uk`. An IP address or a bare suffix gives itself."""
    if host.startswith("[") or host.rpartition(".")[2].isdigit():
        return host
    return _suffixes().privatesuffix(host) or host


def has_known_ending(host: str) -> bool:
    """Whether the name ends in a top-level domain that exists: `example.org` does, `report.pdf` does not."""
    return _suffixes().publicsuffix(host.rpartition(".")[2], accept_unknown=False) is not None
