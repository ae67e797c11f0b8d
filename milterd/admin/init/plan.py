"""What `init` is asked to set up, and the commented configuration that says so."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from milterd.admin.dovecot_setup import DovecotSetup
from milterd.admin.dovecot_snippets import MASTER_USER
from milterd.admin.init.users import LISTING_FILE
from milterd.admin.postfix import addressing
from milterd.admin.postfix.delivery import lmtp_door_obstacle, lmtp_transports, tcp_server
from milterd.admin.postfix.setup import PostfixSetup
from milterd.config import SYSTEM_CONFIG, SYSTEM_STATE, Config
from milterd.config.addresses import AddressSettings
from milterd.config.dkim import DkimSettings
from milterd.config.endpoint import Endpoint
from milterd.config.imap import ImapSettings, is_loopback
from milterd.config.rules import RuleSettings
from milterd.config.scoring import BayesSettings, StoreSettings
from milterd.config.serving import DoorKind, Listener, LogSettings, MetricsSettings
from milterd.config.site import SiteSettings
from milterd.errors import ConfigError

SECRET = "imap.secret"
#: Where Dovecot is asked to listen, if it has only a Unix socket: Postfix's is closed to us.
DOVECOT_LMTP = Endpoint("127.0.0.1", 24)

_ADDRESS, _RETURN = "127.0.0.1:10030", "127.0.0.1:10031"


@dataclass(frozen=True)
class Plan:
    file: Path
    #: None: the best for this host.
    door: DoorKind | None
    address: str | None
    forward: str | None
    certificate: Path | None
    key: Path | None
    #: None: no learning from Junk.
    imap: str | None
    #: Empty: all that Dovecot lists.
    users: tuple[str, ...]
    beside: bool

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def state(self) -> Path:
        """A folder apart, because the service owns it, and root runs a script from the other."""
        return SYSTEM_STATE if self.file == SYSTEM_CONFIG else self.folder / "state"


def default_door(postfix: PostfixSetup | None, dovecot: DovecotSetup) -> DoorKind:
    """LMTP wherever it fits, because only there does each recipient get a verdict of their own."""
    if not postfix or lmtp_door_obstacle(postfix, addressing.site_domains(postfix)):
        return "milter"
    return "lmtp" if dovecot or all(map(tcp_server, lmtp_transports(postfix).values())) else "milter"


def configuration_text(plan: Plan, postfix: PostfixSetup | None, dovecot: DovecotSetup) -> str:
    """Each setting stands under its line of the reference. Those in the last argument are commented out."""
    site = postfix or PostfixSetup()
    sections = [
        "# milterd's settings. After a change: milterd doctor, then systemctl reload milterd.",
        _section("", Config, {"workers": 1}),
        *(_section("[[listen]]", Listener, listener) for listener in _listeners(plan, postfix, dovecot)),
        _section(
            "[site]",
            SiteSettings,
            {"domains": addressing.site_domains(site), "networks": addressing.networks(site)},
            {"relays": ["192.0.2.7"]},
        ),
        _section(
            "[store]",
            StoreSettings,
            {"path": plan.state / "counts.db"},
            {"keep_days": StoreSettings.keep_days},
        ),
        _section("[bayes]", BayesSettings, {"flag": not plan.beside}, {"threshold": BayesSettings.threshold}),
        _section("[rules]", RuleSettings, {"directory": "rules"}),
        _section(
            "[addresses]", AddressSettings, _addresses(postfix, dovecot) if postfix else {"aliases": []}
        ),
        _section("[dkim]", DkimSettings, {"verify": True}, {"resolver": "127.0.0.1:53"}),
        *([_section("[imap]", ImapSettings, _imap(plan, plan.imap))] if plan.imap else []),
        _section("[log]", LogSettings, {"format": "text"}),
        _section("[metrics]", MetricsSettings, {}, {"address": "127.0.0.1:9425"}),
    ]
    return "\n\n".join(sections) + "\n"


def _listeners(plan: Plan, postfix: PostfixSetup | None, dovecot: DovecotSetup) -> list[dict[str, object]]:
    door = plan.door or default_door(postfix, dovecot)
    is_smtp = door not in ("lmtp", "milter")
    addresses = [plan.address or _ADDRESS]
    if door == "front" and not plan.address:
        addresses = [str(Endpoint(host, 25)) for host in addressing.public_hosts(postfix or PostfixSetup())]
    forward = plan.forward or (
        _RETURN if is_smtp else _lmtp_server(postfix, dovecot) if door == "lmtp" else None
    )
    return [
        {
            "protocol": "smtp" if is_smtp else door,
            "placement": door if is_smtp else None,
            "address": address,
            "forward": forward,
            "certificate": plan.certificate,
            "key": plan.key,
        }
        for address in addresses
    ]


def _lmtp_server(postfix: PostfixSetup | None, dovecot: DovecotSetup) -> str:
    if postfix and (obstacle := lmtp_door_obstacle(postfix, addressing.site_domains(postfix))):
        raise ConfigError(f"{obstacle}: choose --door milter, or name the server with --forward")
    now = tcp_server(next(iter(lmtp_transports(postfix).values()))) if postfix else None
    return str(now or Endpoint(DOVECOT_LMTP.host, dovecot.lmtp_port() or DOVECOT_LMTP.port))


def _addresses(postfix: PostfixSetup, dovecot: DovecotSetup) -> dict[str, object]:
    local_domains = addressing.local_domains(postfix)
    return {
        "aliases": addressing.alias_files(postfix).readable,
        "delimiters": _delimiters(postfix, dovecot),
        "origin": addressing.origin(postfix),
        "local_domains": local_domains,
        "system_accounts": bool(local_domains) and dovecot.has_system_accounts(),
    }


def _delimiters(postfix: PostfixSetup, dovecot: DovecotSetup) -> str | None:
    """Dovecot has the last word. If "-" is Postfix's alone, ann-marie and ann are two people."""
    delimiters = postfix.value("recipient_delimiter")
    if delimiters and dovecot and lmtp_transports(postfix):
        return "".join(one for one in delimiters if one in dovecot.lmtp_delimiters())
    return delimiters or None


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
        "security": "tls" if server.port == 993 else "none" if is_loopback(server.host) else "starttls",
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
