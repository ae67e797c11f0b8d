"""What `init` is asked to set up, and the commented configuration that says so."""

import dataclasses
import json
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from milterd.admin.dovecot_snippets import MASTER_USER
from milterd.admin.init.users import ALIASES_FILE, LISTING_FILE
from milterd.admin.installed import has_postfix, postconf
from milterd.config import SYSTEM_CONFIG, SYSTEM_STATE, Config
from milterd.config.addresses import AddressSettings
from milterd.config.dkim import DkimSettings
from milterd.config.endpoint import Endpoint
from milterd.config.imap import ImapSettings
from milterd.config.rules import RuleSettings
from milterd.config.scoring import BayesSettings, StoreSettings
from milterd.config.serving import DoorKind, Listener, LogSettings, MetricsSettings
from milterd.errors import ConfigError

SECRET = "imap.secret"
DOVECOT_LMTP = Endpoint("127.0.0.1", 24)

_ADDRESS, _RETURN = "127.0.0.1:10030", "127.0.0.1:10031"
_THIS_HOST = ("127.0.0.1", "::1", "localhost")
_TRANSPORTS = ("virtual_transport", "mailbox_transport", "local_transport")
_TCP_LMTP = re.compile(r"lmtp:(?:inet:)?(?!unix:)(\[[^]]+]|[^:]+)(?::(\d+))?")


@dataclass(frozen=True)
class Plan:
    file: Path
    door: DoorKind
    address: str | None
    forward: str | None
    certificate: Path | None
    key: Path | None
    #: None: no learning from Junk.
    imap: str | None
    #: Empty: all that Dovecot lists.
    users: tuple[str, ...]
    beside: bool
    service_user: str
    smtp_service: str

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def state(self) -> Path:
        """A folder apart, because the service owns it, and root runs a script from the other."""
        return SYSTEM_STATE if self.file == SYSTEM_CONFIG else self.folder / "state"


def lmtp_transports() -> dict[str, str]:
    """The settings by which Postfix now hands mail to an LMTP server."""
    return {name: value for name in _TRANSPORTS if (value := postconf("-xh", name)).startswith("lmtp:")}


def configuration_text(plan: Plan, *, has_aliases: bool) -> str:
    """Each setting stands under its line of the reference. Those in the last argument are commented out."""
    delimiters = postconf("-xh", "recipient_delimiter")
    sections = [
        "# milterd's settings. After a change: milterd doctor, then systemctl reload milterd.",
        _section("", Config, {"workers": 1}),
        *(_section("[[listen]]", Listener, listener) for listener in _listeners(plan)),
        _section(
            "[store]",
            StoreSettings,
            {"path": plan.state / "counts.db"},
            {"keep_days": StoreSettings.keep_days},
        ),
        _section("[bayes]", BayesSettings, {"flag": not plan.beside}, {"threshold": BayesSettings.threshold}),
        _section("[rules]", RuleSettings, {"directory": "rules"}),
        _section(
            "[addresses]",
            AddressSettings,
            {"delimiters": delimiters or None, "aliases": ALIASES_FILE if has_aliases else None},
            {"aliases": None if has_aliases else "/etc/postfix/virtual"},
        ),
        _section("[dkim]", DkimSettings, {"verify": True}, {"resolver": "127.0.0.1:53"}),
        *([_section("[imap]", ImapSettings, _imap(plan, plan.imap))] if plan.imap else []),
        _section("[log]", LogSettings, {"format": "text"}),
        _section("[metrics]", MetricsSettings, {}, {"address": "127.0.0.1:9425"}),
    ]
    return "\n\n".join(sections) + "\n"


def _listeners(plan: Plan) -> list[dict[str, object]]:
    is_smtp = plan.door not in ("lmtp", "milter")
    addresses = [plan.address or _ADDRESS]
    if plan.door == "front" and not plan.address:
        addresses = ["0.0.0.0:25", *(["[::]:25"] if socket.has_dualstack_ipv6() else [])]
    forward = plan.forward or (_RETURN if is_smtp else _lmtp_server() if plan.door == "lmtp" else None)
    return [
        {
            "protocol": "smtp" if is_smtp else plan.door,
            "placement": plan.door if is_smtp else None,
            "address": address,
            "forward": forward,
            "certificate": plan.certificate,
            "key": plan.key,
        }
        for address in addresses
    ]


def _lmtp_server() -> str:
    """Where Postfix delivers now. A Unix socket of Postfix's is closed to us, so Dovecot gets a port too."""
    servers = set(lmtp_transports().values())
    if len(servers) > 1 or (not servers and has_postfix()):
        raise ConfigError(
            "Postfix does not deliver to one LMTP server, so the lmtp door would change where mail goes: "
            "name the server with --forward, or choose --door milter"
        )
    found = _TCP_LMTP.fullmatch(servers.pop()) if servers else None
    return f"{found[1]}:{found[2] or 24}" if found else str(DOVECOT_LMTP)


def _imap(plan: Plan, address: str) -> dict[str, object]:
    try:
        server = Endpoint.parse(address, plan.folder)
    except ValueError:
        server = Endpoint()
    if not server.port:
        raise ConfigError(f'--imap: "{address}" is not host:port')
    return {
        "host": server.host,
        "port": server.port,
        "security": "tls" if server.port == 993 else "none" if server.host in _THIS_HOST else "starttls",
        "master_user": MASTER_USER,
        "password_file": SECRET,
        "users": plan.users or None,
        "users_command": None if plan.users else f"sh {LISTING_FILE}",
    }


def _section(title: str, kind: Any, values: dict[str, Any], offered: dict[str, Any] | None = None) -> str:
    docs = {field.name: field.metadata.get("doc") for field in dataclasses.fields(kind)}
    lines = [title] if title else []
    for prefix, entries in (("", values), ("#", offered or {})):
        for key, value in entries.items():
            if value is not None:  # JSON's strings, numbers and lists are TOML's too
                lines += [
                    f"# {docs[key]}",
                    f"{prefix}{key} = {json.dumps(value, default=str, ensure_ascii=False)}",
                ]
    return "\n".join(lines)
