"""Map a recipient's address to the mailbox whose personal model scores their mail.

Letter case, quoting and `+tags` make no difference. Aliases are read as in Postfix's virtual(5) and
aliases(5), and followed to their ends. A line that postmap would skip is skipped here too.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from milterd.config.addresses import AddressSettings
from milterd.errors import ConfigError

_QUOTED = r'"(?>[^"\\]|\\.)*+"'
_ENTRY = re.compile(rf'((?>{_QUOTED}|[^\s:"])++)\s*+(:?+)(.*)')
_TARGET = re.compile(rf'(?>{_QUOTED}|[^\s,"])++')
_SOURCE_ROUTE = re.compile(r"^@[^:]*:")  # RFC 5321 §4.1.1.3: accepted, and ignored
_QUOTING = re.compile(r'\\(.)|"')
_MOST_REACHED = 10_000  # ten times Postfix's virtual_alias_expansion_limit
_REMEMBERED = 4096


@dataclass
class AliasTables:
    """Each alias and its targets. Postfix applies `virtual` first, and `local` only in its own domains."""

    virtual: dict[str, list[str]] = field(default_factory=dict)
    local: dict[str, list[str]] = field(default_factory=dict)
    #: "file:line" of each entry that makes no sense.
    skipped: list[str] = field(default_factory=list)


class Mailboxes:
    def __init__(self, settings: AddressSettings) -> None:
        """Raises ConfigError if an alias file cannot be read."""
        self._settings = settings
        self._origin = settings.origin and _at(settings.origin)
        local_domains = [_at(domain) for domain in settings.local_domains or ()]
        self._local_domains = None if settings.local_domains is None else {"", *local_domains}
        self._account_domain = local_domains[0] if settings.system_accounts else None
        self._files_state: object = None
        self.refresh()

    def refresh(self) -> bool:
        """Read the alias files if one has changed. A wrong one raises once, and the old aliases stay."""
        files = self._settings.aliases
        stats = (file.stat() if os.path.exists(file) else None for file in files)
        before, self._files_state = self._files_state, [s and (s.st_ctime_ns, s.st_size) for s in stats]
        if before == self._files_state:
            return False
        self._tables = read_aliases(files)
        self._reached = lru_cache(_REMEMBERED)(self._follow)
        return True

    def mailbox(self, address: str) -> str:
        """The one mailbox behind `address`. An alias for several stands for itself."""
        reached = self._reached(address)
        return reached[0] if len(reached) == 1 else self._name(_bare(address))

    def reached_by(self, recipients: Iterable[str]) -> set[str]:
        """Every mailbox that gets a message sent to `recipients`."""
        return {mailbox for recipient in recipients for mailbox in self._reached(recipient)}

    def _follow(self, recipient: str) -> tuple[str, ...]:
        waiting = [_bare(recipient)]
        seen, reached = set(waiting), set()
        while waiting and len(seen) < _MOST_REACHED:
            address = waiting.pop()
            for target in self._targets(address):
                if self._name(target) == self._name(address):  # an alias for itself is followed no further
                    reached.add(self._name(address))
                elif target not in seen:
                    seen.add(target)
                    waiting.append(target)
        return () if waiting else tuple(reached)

    def _targets(self, address: str) -> Iterator[str]:
        untagged = self._untagged(address)
        local, domain = _split(untagged)
        names = (_split(address)[0], local)
        is_local = self._local_domains is None or domain in self._local_domains
        # virtual(5), "Table search order".
        keys = (address, untagged, *(names if is_local or domain == self._origin else ()), domain)
        for target in self._look_up(self._tables.virtual, keys, untagged):
            if is_local and self._name(target) == self._name(address):
                yield from self._look_up(self._tables.local, names, untagged)
            else:
                yield target

    def _look_up(self, table: dict[str, list[str]], keys: Iterable[str], address: str) -> list[str]:
        local, domain = _split(address)
        targets = next((table[key] for key in keys if key in table), None)
        if not targets:
            return [address]
        # A login has no domain, and its aliases give it none unless they say so.
        default = domain and (self._origin or domain)
        return [(name or local) + (place or default) for name, place in map(_split, targets)]

    def _name(self, address: str) -> str:
        """The mailbox that takes this address's mail, if no alias applies."""
        local, domain = _split(self._untagged(address))
        is_account = self._account_domain and local and domain in (self._local_domains or ())
        return f"{local}{self._account_domain if is_account else domain}"

    def _untagged(self, address: str) -> str:
        local, domain = _split(address)
        for delimiter in self._settings.delimiters:
            local = local.partition(delimiter)[0] or local
        return local + domain


def read_aliases(files: Iterable[Path]) -> AliasTables:
    """Raises ConfigError for a file that is missing or is not text."""
    tables = AliasTables()
    for file in files:
        for number, line in _logical_lines(_text(file)):
            entry = _ENTRY.fullmatch(line)
            targets = [_bare(target) for target in _TARGET.findall(entry[3])] if entry else []
            if not entry or not targets or '"' in _TARGET.sub("", entry[3]):
                tables.skipped.append(f"{file}:{number}")
                continue
            is_list = any(target.startswith(":include:") for target in targets)  # of members unknown to us
            people = [] if is_list else [target for target in targets if not target.startswith(("|", "/"))]
            table = tables.local if entry[2] and "@" not in entry[1] else tables.virtual
            table.setdefault(_bare(entry[1]), people)  # as in postmap, the first entry wins
    return tables


def _at(domain: str) -> str:
    return "@" + domain.strip().lower().removesuffix(".")


def _bare(address: str) -> str:
    address = address.strip().removeprefix("<").removesuffix(">").lower()
    if address.startswith("@"):
        address = _SOURCE_ROUTE.sub("", address)
    if '"' in address or "\\" in address:
        address = _QUOTING.sub(r"\1", address)
    return address.removesuffix(".")


def _split(address: str) -> tuple[str, str]:
    """The local part, and the domain with its `@`. Either may be empty."""
    at = address.rfind("@")
    return (address, "") if at < 0 else (address[:at], address[at:])


def _text(file: Path) -> str:
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")  # postmap takes comments in any charset
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from None
    if "\0" in text[:64]:
        raise ConfigError(f"{file}: not a text file; name the file that postmap reads, not its .db")
    return text


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each entry and its line number. A line that starts with white space continues the one before."""
    start, parts = 0, list[str]()
    for number, line in enumerate(text.split("\n"), 1):
        content = line.strip()
        if not content or content.startswith("#"):
            continue
        if parts and not line[0].isspace():
            yield start, " ".join(parts)
            parts = []
        if not parts:
            start = number
        parts.append(content)
    if parts:
        yield start, " ".join(parts)
