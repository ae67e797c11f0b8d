"""What this host's Dovecot is set to, as `doveconf -n` of 2.3 or 2.4 prints it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from milterd.admin.installed import doveconf

#: The titles of a block and of those around it: (("namespace", "inbox"), ("mailbox", "Junk")).
Place = tuple[tuple[str, str], ...]


class JunkFolder(NamedTuple):
    namespace: str
    name: str
    #: Whether Dovecot gives it to every user.
    is_automatic: bool


@dataclass(frozen=True)
class DovecotSetup:
    blocks: dict[Place, dict[str, str]]

    @classmethod
    def read(cls) -> Self:
        """False if there is no Dovecot here, or it cannot read its configuration."""
        blocks: dict[Place, dict[str, str]] = {}
        place: Place = ()
        for line in map(str.strip, doveconf("-n").splitlines()):
            if setting := re.fullmatch(r"([^\s#]+) =(.*)", line):
                blocks.setdefault(place, {})[setting[1]] = _unquoted(setting[2])
            elif line.endswith("{"):
                kind, _, name = line[:-1].partition(" ")
                place = (*place, (kind, _unquoted(name)))
                blocks.setdefault(place, {})
            elif line == "}":
                place = place[:-1]
        return cls(blocks)

    def __bool__(self) -> bool:
        return bool(self.blocks)

    def of_kind(self, kind: str) -> dict[Place, dict[str, str]]:
        return {place: settings for place, settings in self.blocks.items() if place and place[-1][0] == kind}

    def has_system_accounts(self) -> bool:
        found = self.of_kind("userdb").items()
        return any(settings.get("driver", place[-1][1]) == "passwd" for place, settings in found)

    def lmtp_port(self) -> int | None:
        """That of an LMTP listener of the site's own on loopback."""
        for place, settings in self.of_kind("inet_listener").items():
            hosts = settings.get("address") or settings.get("listen") or self.blocks[()].get("listen", "*")
            is_theirs = place[0] == ("service", "lmtp") and place[-1][1] != "milterd"
            if is_theirs and int(settings.get("port", 0)) and re.search(r"\*|127\.0\.0\.1|localhost", hosts):
                return int(settings["port"])
        return None

    def lmtp_delimiters(self) -> str:
        settings = self.blocks.get((), {}) | self.blocks.get((("protocol", "lmtp"),), {})
        return settings.get("recipient_delimiter", "+")

    def inbox_prefix(self) -> str:
        namespaces = self.of_kind("namespace").values()
        return next((one.get("prefix", "") for one in namespaces if one.get("inbox") == "yes"), "")

    def junk_folders(self) -> list[JunkFolder]:
        """Those that are marked for Junk by SPECIAL-USE. One that every user has comes first."""
        marked = [
            JunkFolder(place[0][1], place[1][1], settings.get("auto", "no") != "no")
            for place, settings in self.of_kind("mailbox").items()
            if "\\junk" in settings.get("special_use", "").lower()
            and self.blocks[place[:1]].get("inbox") == "yes"
        ]
        return sorted(marked, key=lambda folder: not folder.is_automatic)

    def runs_sieve(self, protocol: str) -> bool:
        places: tuple[Place, ...] = ((("protocol", protocol),), ())
        listed = (self.blocks.get(place, {}).get("mail_plugins") for place in places)  # 2.3
        switched = (self.blocks.get((*place, ("mail_plugins", "")), {}).get("sieve") for place in places)
        return "sieve" in next(filter(None, listed), "").split() or next(filter(None, switched), "") == "yes"

    def site_scripts(self) -> dict[str, Path]:
        """The Sieve files and folders that run for all users, by the setting or block that names them."""
        named = {
            key: value
            for settings in self.of_kind("plugin").values()
            for key, value in settings.items()
            if re.fullmatch(r"sieve_(before\d*|after\d*|default)", key)
        } | {
            place[-1][1]: settings.get("path", "")
            for place, settings in self.of_kind("sieve_script").items()
            if settings.get("type") in ("before", "after", "default")
        }
        return {
            key: Path(value.removeprefix("file:").partition(";")[0]) for key, value in named.items() if value
        }


def _unquoted(text: str) -> str:
    text = text.strip()
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text[:1] == text[-1:] == '"' else text
