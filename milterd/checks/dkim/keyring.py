"""Try the resolver."""

import asyncio

from milterd.checks.resolver import DnsError, Resolver
from milterd.config.dkim import DkimSettings


def resolver_fault(settings: DkimSettings) -> str | None:
    try:
        asyncio.run(Resolver(settings).ask("", "TXT"))
    except DnsError as error:
        return str(error)
    return None
