"""Whether all mail from outside passes the doors that Postfix is connected to, and our lines do no harm."""

import ipaddress
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from milterd.admin.doctor.finding import RECONNECT, Finding
from milterd.admin.postfix import addressing, delivery, names
from milterd.admin.postfix.names import mentions
from milterd.admin.postfix.setup import PORT_25, PostfixSetup, Service, words
from milterd.config import Config
from milterd.config.endpoint import Network
from milterd.config.imap import is_loopback
from milterd.config.serving import Listener

_OLDEST = (3, 5)
_INLINE_PATTERNS = (3, 7)


def check_postfix(config: Config) -> Iterator[Finding]:
    postfix = PostfixSetup.read() if config.listen else None
    if not postfix or not (doors := [one for one in config.listen if names.is_connected(postfix, one)]):
        return
    findings = [*_bypasses(postfix, config, doors), *_header_checks(postfix), *_site(postfix, config)]
    for listener in doors:
        findings += [*_refused_source(postfix, listener), *_old_lines(postfix, listener)]
    version = postfix.written("mail_version")
    if postfix.version < _OLDEST:
        findings.append(
            _advice(f"version {version} is older than any that milterd is made for", "upgrade it")
        )
    if not any(finding.level == "fault" for finding in findings):
        yield Finding("ok", "Postfix", f"version {version}; mail from outside goes through milterd")
    yield from dict.fromkeys(findings)


def _bypasses(postfix: PostfixSetup, config: Config, doors: list[Listener]) -> Iterator[Finding]:
    if lmtp := [listener for listener in doors if listener.door == "lmtp"]:
        routes = delivery.lmtp_transports(postfix) | {
            f"transport_maps, for {domain},": transport
            for domain, transport in delivery.mapped_transports(postfix, config.site.domains).items()
        }
        for route, transport in routes.items():
            is_dovecot = "dovecot" in transport or any(
                one.forward == delivery.tcp_server(transport) for one in lmtp
            )
            if is_dovecot and not any(mentions(transport, listener.address) for listener in lmtp):
                ours = f"{names.LMTP_CLIENT}:{names.typed(lmtp[0].address)}"
                yield _fault(f"{route} sends mail round the lmtp door, to {transport}", f"write {ours} there")
        return
    for service in map(postfix.smtpd_of, postfix.port_25()):
        if not any(_passes(postfix, service, listener) for listener in doors):
            text = f'mail to master.cf\'s service "{service.name}" goes round the {doors[0].door} door'
            yield _fault(text, f"remove the -o option that overrides milterd there, or {RECONNECT}")


def _passes(postfix: PostfixSetup, service: Service, listener: Listener) -> bool:
    if listener.door == "front":
        return service.port not in PORT_25
    if listener.door == "milter" and "no_milters" in postfix.value("receive_override_options", service):
        return False
    return mentions(postfix.value(names.SMTPD_SETTING[listener.door], service), listener.address)


def _refused_source(postfix: PostfixSetup, listener: Listener) -> Iterator[Finding]:
    """A door admits only loopback and its trusted_networks."""
    if listener.door == "front" or listener.address.path:
        return
    source = names.tcp(listener.address).host  # as the kernel chooses, for an address of this host
    if client := _client(postfix, listener):
        is_ipv6 = ":" in source
        interfaces = [one.strip("[]") for one in words(postfix.value("inet_interfaces", client))]
        own = [one for one in interfaces if (":" in one) == is_ipv6]
        bound = postfix.value(f"{client.command}_bind_address{'6' * is_ipv6}", client)
        bound = bound or (own[0] if len(own) == 1 else "")
        source = source if bound in ("", "all", "0.0.0.0", "::") else bound
        if postfix.value(f"{client.command}_tls_wrappermode", client) == "yes":
            yield _fault(
                f"{client.command}_tls_wrappermode holds for the {listener.door} door too", RECONNECT
            )
        if postfix.value(f"{client.command}_send_xforward_command", client) != "yes":
            yield _fault(f"the {listener.door} door is not told who sent each message", RECONNECT)
    with suppress(ValueError):  # a name, which is not looked up
        ipaddress.ip_address(source)
        if not is_loopback(source) and not any(source in network for network in listener.trusted_networks):
            text = f"it connects from {source}, which the {listener.door} door refuses"
            yield _fault(text, f'add "{source}" to that door\'s trusted_networks')


def _client(postfix: PostfixSetup, listener: Listener) -> Service | None:
    """The service that delivers to a door behind the queue."""
    settings = names.TRANSPORTS if listener.door == "lmtp" else ("content_filter",)
    values = (postfix.value(name, one) for name in settings for one in (None, *postfix.services.values()))
    transport = next((value for value in values if mentions(value, listener.address)), "")
    return postfix.services.get(f"{transport.partition(':')[0]}/unix")


def _old_lines(postfix: PostfixSetup, listener: Listener) -> Iterator[Finding]:
    """What release 0.1.0 and its manual had Postfix do, where that harms this site."""
    back = names.return_service(postfix, listener)
    if listener.door == "before-queue" and back:
        runs_milters = "no_milters" not in postfix.value("receive_override_options", back)
        knows_client = postfix.value("smtpd_authorized_xclient_hosts", back) and not postfix.value(
            "smtpd_authorized_xforward_hosts", back
        )
        if runs_milters and not knows_client:
            text = f"milters at {back.name} see all mail as from 127.0.0.1, so OpenDKIM would sign a forgery"
            yield (_fault if postfix.value("smtpd_milters", back) else _advice)(text, RECONNECT)
    relaying = back and back.options.get("smtpd_relay_restrictions")
    if listener.door == "front" and relaying == "reject_unauth_destination":
        yield _advice("programs on this host cannot relay through the front door", RECONNECT)
    if listener.door == "lmtp" and postfix.value("lmtp_fallback_relay") == str(listener.forward):
        text = "with lmtp_fallback_relay in main.cf, mail for another LMTP service bounces while that is down"
        yield _advice(text, RECONNECT)
    if listener.door == "milter":
        milters = words(postfix.value("smtpd_milters"))
        is_bare = names.typed(listener.address) in milters
        if is_bare and len(milters) > 1 and postfix.value("milter_default_action") == "accept":
            text = "milter_default_action = accept lets mail past your other milters too, while they are down"
            yield _advice(text, f"if you set it only for milterd, remove it, and {RECONNECT}")


def _header_checks(postfix: PostfixSetup) -> Iterator[Finding]:
    tables = words(postfix.value("header_checks"))
    if inline := [table for table in tables if "x-milterd-stamp" in table]:
        if postfix.version < _INLINE_PATTERNS:
            yield _fault(
                "this version cannot read milterd's inline header check, and defers all mail", RECONNECT
            )
        elif tables != inline and not postfix.value("mime_header_checks"):
            yield _fault("mime_header_checks is empty, so your header_checks block no attachment", RECONNECT)
        else:
            yield _advice("`postsuper -r` would take milterd's headers off", RECONNECT)
    file = Path(postfix.value("config_directory"), names.HEADER_CHECKS)
    options = (value for service in postfix.services.values() for value in service.options.values())
    if any(f"/{file.name}" in text for text in (*tables, *options)) and not file.exists():
        yield _fault(f"{file} is missing, so Postfix defers all mail", RECONNECT)


def _site(postfix: PostfixSetup, config: Config) -> Iterator[Finding]:
    ours = [network.addresses for network in config.site.networks]
    lacking = [
        one for one in addressing.networks(postfix) if Network.parse(one, Path()).addresses not in ours
    ]
    if lacking:
        text = "mail that is written on a host in mynetworks can be flagged"
        yield _advice(
            text, f"add {json.dumps(lacking)} to [site] networks, unless strangers' mail comes from there"
        )
    if not config.site.domains and (domains := addressing.site_domains(postfix)):
        yield _advice(
            "a forgery of your own domain is not noticed", f"set [site] domains = {json.dumps(domains)}"
        )


def _fault(text: str, fix: str) -> Finding:
    return Finding("fault", "Postfix", text, fix)


def _advice(text: str, fix: str) -> Finding:
    return Finding("advice", "Postfix", text, fix)
