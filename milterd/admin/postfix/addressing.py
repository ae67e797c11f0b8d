"""Which domains, networks and aliases Postfix calls its own."""

import os
import re
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from milterd.addresses import read_aliases
from milterd.admin.postfix.setup import PostfixSetup, words
from milterd.config.endpoint import Network
from milterd.errors import ConfigError

# The kinds of table that postmap makes from a text file of the same name, or that Postfix reads as text.
_FROM_TEXT = ("btree", "cdb", "dbm", "hash", "lmdb", "sdbm", "texthash")
_LOOPBACK = ["127.0.0.1", "::1"]
_INTERFACES = {"all": ["0.0.0.0", "::"], "loopback-only": _LOOPBACK, "localhost": _LOOPBACK}
_DOMAIN = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)*")


@dataclass(frozen=True)
class AliasFiles:
    readable: list[Path]
    #: Tables that milterd cannot follow, such as SQL, LDAP and patterns, as Postfix names them.
    others: list[str]


def alias_files(setup: PostfixSetup) -> AliasFiles:
    readable, others = [], []
    for setting in ("virtual_alias_maps", "alias_maps"):
        files = {table: _text_file(table) for table in words(setup.value(setting))}
        is_whole = all(files.values())
        for table, file in files.items():
            # A catch-all would also take the addresses that a table unknown to us sends elsewhere.
            if file and (is_whole or not any(key.startswith("@") for key in read_aliases([file]).virtual)):
                readable.append(file)
            elif not table.startswith("nis:"):  # in Postfix's default, and seldom there
                others.append(table)
    return AliasFiles(list(dict.fromkeys(readable)), others)


def origin(setup: PostfixSetup) -> str | None:
    return next(_domains(setup, "myorigin"), None)


def local_domains(setup: PostfixSetup) -> list[str]:
    """The site's main name comes first."""
    names = dict.fromkeys(_domains(setup, "mydestination"))
    return sorted(names, key=lambda name: (name.startswith("localhost"), "." not in name, len(name)))


def site_domains(setup: PostfixSetup) -> list[str]:
    settings = ("virtual_mailbox_domains", "virtual_alias_domains", "mydestination")
    names = dict.fromkeys(name for setting in settings for name in _domains(setup, setting))
    return [name for name in names if "." in name and not re.match(r"localhost\.|.*\.localdomain$", name)]


def networks(setup: PostfixSetup) -> list[str]:
    """Those of mynetworks. None that holds an exception, since milterd's setting has no exceptions."""
    found: dict[str, Network] = {}
    exceptions = []
    for entry in _entries(setup, "mynetworks"):
        with suppress(ValueError):  # a host's name
            network = Network.parse(entry.removeprefix("!"), Path())
            if entry.startswith("!"):
                exceptions.append(network.addresses)
            elif not any(network.addresses.overlaps(exception) for exception in exceptions):
                found[entry] = network
    return list(found)


def public_hosts(setup: PostfixSetup) -> list[str]:
    """The addresses on which Postfix listens to the Internet."""
    named = [service.name.rpartition(":")[0] for service in setup.port_25() if ":" in service.name]
    interfaces = named or words(setup.value("inet_interfaces")) or ["all"]
    hosts = dict.fromkeys(host for name in interfaces for host in _INTERFACES.get(name, [name.strip("[]")]))
    protocols = setup.value("inet_protocols")
    has_ipv6 = protocols != "ipv4" and socket.has_dualstack_ipv6()
    return [host for host in hosts if (has_ipv6 if ":" in host else protocols != "ipv6")]


def _domains(setup: PostfixSetup, setting: str) -> Iterator[str]:
    names = (entry.lower().removesuffix(".") for entry in _entries(setup, setting))
    return filter(_DOMAIN.fullmatch, names)


def _entries(setup: PostfixSetup, setting: str) -> Iterator[str]:
    """The words of a list, with those of the files and the keys of the text tables that it names."""
    for word in words(setup.value(setting)):
        if word.startswith("inline:{"):
            yield from (entry.strip("{ ").partition("=")[0].strip() for entry in words(word[8:-1]))
        elif word.startswith("/"):
            yield from (entry for line in _lines(Path(word)) for entry in words(line))
        elif file := _text_file(word):
            # With no dot, a key of an alias table is a user's name.
            yield from (
                key for line in _lines(file) if not line[0].isspace() and "." in (key := line.split()[0])
            )
        else:
            yield word


def _lines(file: Path) -> list[str]:
    with suppress(OSError):
        lines = file.read_text(errors="replace").splitlines()
        return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]
    return []


def _text_file(table: str) -> Path | None:
    """The table's source, if every user may read it, and so the service's user too."""
    kind, _, name = table.removeprefix("proxy:").partition(":")
    with suppress(OSError, ConfigError):
        if kind in _FROM_TEXT and os.path.isabs(name) and os.stat(name).st_mode & stat.S_IROTH:
            read_aliases([Path(name)])
            return Path(name)
    return None
