"""Map a recipient's address to the mailbox whose personal model scores their mail.

Letter case, quoting and `+tags` make no difference. Aliases are read as in Postfix's virtual(5) and
aliases(5), and followed to their ends.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from milterd.config.schema import read_text
from milterd.config.serving import AddressSettings
from milterd.errors import ConfigError

_QUOTED = r'"(?>[^"\\]|\\.)*+"'
_ENTRY = re.compile(rf'((?>{_QUOTED}|[^\s:"])++)\s*+:?+(.*)')
_TARGET = re.compile(rf'(?>{_QUOTED}|[^\s,"])++')
_SOURCE_ROUTE = re.compile(r"^@[^:]*:")  # RFC 5321 §4.1.1.3: accepted, and ignored
_QUOTING = re.compile(r'\\(.)|"')


class Mailboxes:
    def __init__(self, settings: AddressSettings) -> None:
        """Raises ConfigError if the alias file is wrong."""
        self._delimiters = settings.delimiters
        self._file = settings.aliases
        self._file_state: object = ()
        self._aliases: dict[str, list[str]] = {}
        self.refresh()

    def refresh(self) -> bool:
        """Read the alias file if it has changed. A wrong one raises once, and the old aliases stay."""
        if not self._file:
            return False
        stat = self._file.stat() if os.path.exists(self._file) else None
        before, self._file_state = self._file_state, stat and (stat.st_ctime_ns, stat.st_size)
        if before == self._file_state:
            return False
        self._aliases = _read_aliases(self._file)
        return True

    def mailbox(self, address: str) -> str:
        """The one mailbox behind `address`. An alias for several stands for itself."""
        reached = self.reached_by([address])
        return reached.pop() if len(reached) == 1 else self._untagged(_bare(address))

    def reached_by(self, recipients: Iterable[str]) -> set[str]:
        """Every mailbox that gets a message sent to `recipients`."""
        waiting = [_bare(recipient) for recipient in recipients]
        if not self._aliases:
            return set(map(self._untagged, waiting))
        seen, reached = set(waiting), set()
        while waiting:
            address = waiting.pop()
            mailbox = self._untagged(address)
            for target in self._targets(address, mailbox):
                if (
                    self._untagged(target) == mailbox
                ):  # virtual(5): an alias for itself is followed no further
                    reached.add(mailbox)
                elif target not in seen:
                    seen.add(target)
                    waiting.append(target)
        return reached

    def _untagged(self, address: str) -> str:
        local, domain = _split(address)
        for delimiter in self._delimiters:
            local = local.partition(delimiter)[0] or local
        return local + domain

    def _targets(self, address: str, mailbox: str) -> list[str]:
        local, domain = _split(mailbox)
        for key in (address, mailbox, _split(address)[0], local, domain):  # virtual(5)'s search order
            if targets := self._aliases.get(key):
                return [(name or local) + (place or domain) for name, place in map(_split, targets)]
        return [mailbox]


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


def _read_aliases(path: Path) -> dict[str, list[str]]:
    aliases: dict[str, list[str]] = {}
    text = read_text(path)
    if "\0" in text:
        raise ConfigError(f"{path}: not a text file; name the file that postmap reads, not its .db")
    for number, line in _logical_lines(text):
        entry = _ENTRY.fullmatch(line)
        if not entry or '"' in _TARGET.sub("", entry[2]):
            raise ConfigError(f"{path}:{number}: expected an address and then where its mail goes")
        targets = [_bare(target) for target in _TARGET.findall(entry[2])]
        if not targets:
            raise ConfigError(f'{path}:{number}: "{entry[1]}" has no destination')
        name = _bare(entry[1])
        if any(target.startswith(":include:") for target in targets):
            targets = [name]  # a list whose members we do not know
        people = [target for target in targets if not target.startswith(("|", "/"))]
        aliases.setdefault(name, people or [name])  # as in postmap, the first entry wins
    return aliases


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
