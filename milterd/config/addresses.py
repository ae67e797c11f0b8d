"""Settings that map a recipient to a mailbox. `init` takes them from Postfix."""

from dataclasses import dataclass
from pathlib import Path

from milterd.config.schema import setting


@dataclass(frozen=True)
class AddressSettings:
    aliases: tuple[Path, ...] = setting(
        (), "Postfix's alias files, in `virtual` or `aliases` format, in Postfix's order."
    )
    delimiters: str = setting(
        "+", "What starts a tag in an address: `recipient_delimiter`. No login name may hold one."
    )
    origin: str | None = setting(
        None,
        "Postfix's `myorigin`: the domain of a target that has none. Left out: the recipient's.",
    )
    local_domains: tuple[str, ...] | None = setting(
        None, "Postfix's `mydestination`: where an alias with no domain applies. Left out: in every domain."
    )
    system_accounts: bool = setting(
        False, "A login with no domain, and that name in each of `local_domains`, are one mailbox."
    )

    def __post_init__(self) -> None:
        if self.system_accounts and not self.local_domains:
            raise ValueError("system_accounts needs local_domains")
