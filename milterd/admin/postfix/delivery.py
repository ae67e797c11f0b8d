"""How Postfix hands mail to the mailbox server, and whether the LMTP door can stand in between."""

import re
from collections.abc import Iterable

from milterd.admin.installed import postmap
from milterd.admin.postfix.names import TRANSPORTS
from milterd.admin.postfix.setup import PostfixSetup, Service, words
from milterd.config.endpoint import Endpoint
from milterd.config.imap import is_loopback

NO_SIEVE = "Postfix does not deliver by LMTP or dovecot-lda, so your delivery agent must file on X-Spam-Flag"

_TCP = re.compile(r"(?:inet:)?(?!unix:)(\[[^]]+]|[^:]+)(?::(\d+))?")
_LMTP_PORT = 24
_LDA = re.compile(r"dovecot-lda|dovecot/deliver")


def client_of(setup: PostfixSetup, transport: str) -> Service | None:
    """The LMTP client in `transport`, which is written "service:next hop". None if it has another."""
    service = setup.services.get(f"{transport.partition(':')[0]}/unix")
    return service if service and service.command == "lmtp" else None


def lmtp_transports(setup: PostfixSetup) -> dict[str, str]:
    """The settings by which Postfix hands mail to an LMTP server."""
    return {name: setup.value(name) for name in TRANSPORTS if client_of(setup, setup.value(name))}


def tcp_server(transport: str) -> Endpoint | None:
    """None for a Unix socket."""
    found = _TCP.fullmatch(transport.partition(":")[2])
    return Endpoint(found[1].strip("[]"), int(found[2] or _LMTP_PORT)) if found else None


def mapped_transports(setup: PostfixSetup, domains: Iterable[str]) -> dict[str, str]:
    """The domains that transport_maps sends to an LMTP server. That table comes before the settings."""
    tables = words(setup.value("transport_maps"))
    found = {domain: postmap(domain, tables) for domain in domains}
    return {domain: transport for domain, transport in found.items() if client_of(setup, transport)}


def dovecot_protocols(setup: PostfixSetup, domains: Iterable[str]) -> list[str]:
    """The ways in which Postfix hands mail to Dovecot, by Dovecot's names. Only these run Sieve."""
    commands = [setup.value("mailbox_command"), *(" ".join(one.arguments) for one in setup.running("pipe"))]
    used = {
        "lmtp": lmtp_transports(setup) or mapped_transports(setup, domains),
        "lda": any(map(_LDA.search, commands)),
    }
    return [protocol for protocol, is_used in used.items() if is_used]


def lmtp_door_obstacle(setup: PostfixSetup, domains: Iterable[str]) -> str | None:
    """Why the LMTP door cannot take the place of the present LMTP server."""
    transports = set(lmtp_transports(setup).values())
    if len(transports) != 1:
        return "Postfix does not deliver to one LMTP server, so the lmtp door would change where mail goes"
    (transport,) = transports
    server, client = tcp_server(transport), client_of(setup, transport)
    is_encrypted = setup.value("lmtp_tls_security_level", client) not in ("", "none")
    if server and not is_loopback(server.host) and is_encrypted:
        return f"Postfix delivers to {server} with TLS, which the lmtp door would take away"
    if setup.value("lmtp_sasl_auth_enable", client) == "yes":
        return "Postfix logs in to its LMTP server, which the lmtp door cannot do"
    if any(
        mapped.partition(":")[2] == transport.partition(":")[2]
        for mapped in mapped_transports(setup, domains).values()
    ):
        return "transport_maps names the LMTP server too, so mail would go round the lmtp door"
    return None
