"""Add a door to Postfix's setup, and take nothing away that the site has.

This is the one source of those lines: `milterd init` prints them, and the tests hold the manual to them.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from milterd.admin.postfix import names
from milterd.admin.postfix.delivery import client_of, lmtp_transports
from milterd.admin.postfix.names import mentions, tcp, typed
from milterd.admin.postfix.setup import PostfixSetup, Service, words
from milterd.config import Config
from milterd.config.imap import is_loopback
from milterd.config.serving import Listener
from milterd.errors import ConfigError
from milterd.filter import own_headers

_LOOPBACK = "127.0.0.0/8,[::1]/128"
_TABLE = f"regexp:$config_directory/{names.HEADER_CHECKS}"
_TLS_FILES = ("smtpd_tls_cert_file", "smtpd_tls_chain_files", "smtpd_tls_eccert_file")
_INSTEAD = "choose --door lmtp or milter"
# Postfix's queue manager finds these by the name of the transport.
_PER_TRANSPORT = re.compile(
    r"_(destination_|initial_destination_|transport_rate_|delivery_slot_|recipient_)\w+"
)


def with_door(setup: PostfixSetup, listener: Listener, public: Sequence[Service]) -> PostfixSetup:
    """`public` are the services that listen to the Internet. Raises ConfigError if the door would do harm."""
    if listener.door == "lmtp":
        return _lmtp(setup, listener)
    servers = list(map(setup.smtpd_of, public))
    if listener.door == "milter":
        return _milter(setup, listener, servers)
    if not servers:
        raise ConfigError("master.cf has no service on port 25; name the right one with --smtp-service")
    if names.return_service(setup, listener):
        raise ConfigError(f"master.cf has a service at {listener.forward} already; choose another --forward")
    if listener.door == "front":
        return _front(setup, listener, public)
    setting = names.SMTPD_SETTING[listener.door]
    if any(setup.value(setting, server) for server in servers):
        raise ConfigError(f"Postfix has a {setting} already, and this door would bypass it; {_INSTEAD}")
    return (_before_queue if listener.door == "before-queue" else _after_queue)(setup, listener, servers)


def header_checks_text(config: Config) -> str:
    """While milterd is down Postfix goes around it, so Postfix must drop a sender's copies of our headers.

    It is a file, because Postfix takes patterns inline only from 3.7.
    """
    return f"/^({'|'.join(sorted(own_headers(config)))}):/ IGNORE\n"


def needs_header_checks(config: Config) -> bool:
    return any(listener.door in ("lmtp", "milter") for listener in config.listen)


def _lmtp(setup: PostfixSetup, listener: Listener) -> PostfixSetup:
    """A client of its own, so that no other LMTP service, such as a list server, gets our settings."""
    assert listener.forward
    transports = lmtp_transports(setup) or {"virtual_transport": "lmtp"}
    theirs = client_of(setup, next(iter(transports.values()))) or Service("lmtp", "unix", "lmtp", "-")
    client = replace(theirs, name=names.LMTP_CLIENT).with_options(
        **_client_options("lmtp"),
        lmtp_fallback_relay="" if listener.forward.path else str(listener.forward),  # it must be TCP
        lmtp_header_checks=",".join([_TABLE, *words(setup.written("lmtp_header_checks", theirs))]),
    )
    limits = {
        client.name + name.removeprefix(theirs.name): f"${name}"
        for name in setup.main
        if name.startswith(theirs.name) and _PER_TRANSPORT.fullmatch(name.removeprefix(theirs.name))
    }
    transport = f"{client.name}:{typed(listener.address)}"
    return setup.with_services(client).with_settings(dict.fromkeys(transports, transport) | limits)


def _milter(setup: PostfixSetup, listener: Listener, servers: Sequence[Service]) -> PostfixSetup:
    _require_one_pass(setup)
    # MILTER_README, "Different settings for different Milter applications": the site's own keep theirs.
    protocol = "" if setup.value("milter_protocol") in ("", "6") else ", protocol=6"
    entry = f"{{ {typed(listener.address)}, default_action=accept{protocol} }}"
    for name in ("smtpd_milters", "non_smtpd_milters"):
        if not mentions(setup.value(name), listener.address):
            setup = setup.with_settings({name: _joined(setup.written(name), entry)})
    for server in servers:
        if not mentions(setup.value("smtpd_milters", server), listener.address):
            milters = _joined(setup.written("smtpd_milters", server), entry)
            setup = setup.with_services(server.with_options(smtpd_milters=milters))

    theirs = setup.written("header_checks")
    # These two default to header_checks, and our check would then edit attached messages.
    inner = {
        name: (setup.written(name) if name in setup.main else "$header_checks").replace(
            "$header_checks", theirs
        )
        for name in ("mime_header_checks", "nested_header_checks")
    }
    ours = {names.HEADER_CHECKS: _TABLE, "header_checks": _joined(f"${names.HEADER_CHECKS}", theirs)}
    setup = setup.with_settings(ours | inner)
    # `postsuper -r` sends scored mail through pickup again, where the checks run and milters do not.
    for pickup in setup.running("pickup"):
        cleanup = _cleanup(setup, pickup, names.PICKUP_CLEANUP).with_options(**{names.HEADER_CHECKS: ""})
        setup = setup.with_services(pickup.with_options(cleanup_service_name=cleanup.name), cleanup)
    return setup


def _front(setup: PostfixSetup, listener: Listener, public: Sequence[Service]) -> PostfixSetup:
    """Postfix's own server moves behind the door, and its checks see the real client by XCLIENT."""
    if other := next((service for service in public if service.command != "smtpd"), None):
        text = f'master.cf runs {other.command} on "{other.name}", and this door would remove it'
        raise ConfigError(f"{text}; {_INSTEAD}")
    if setup.value("smtpd_upstream_proxy_protocol", public[0]):
        raise ConfigError(f"Postfix expects a proxy's protocol, which this door does not speak; {_INSTEAD}")
    if not listener.certificate and any(setup.value(name, public[0]) for name in _TLS_FILES):
        raise ConfigError(
            "Postfix offers TLS now; give the front door --certificate and --key, so that it does too"
        )
    back = replace(public[0], name=_return_address(listener)).with_options(
        smtpd_authorized_xclient_hosts=_LOOPBACK,
        smtpd_delay_reject="yes",  # a refusal of XCLIENT or EHLO could not be passed on
    )
    return setup.without_services(service.key for service in public).with_services(back)


def _before_queue(setup: PostfixSetup, listener: Listener, servers: Sequence[Service]) -> PostfixSetup:
    """The site's milters see the content only at the return, so that must know the real client.

    Without XCLIENT they would see 127.0.0.1, and OpenDKIM would sign a stranger's forgery.
    """
    options = {"smtpd_proxy_filter": typed(listener.address), "smtpd_proxy_options": "speed_adjust"}
    own = {key: value for key, value in servers[0].options.items() if "milter" in key or "cleanup" in key}
    back = _taking_back(listener, servers[0]).with_options(
        smtpd_authorized_xforward_hosts="",  # the door sends XCLIENT only where it cannot send XFORWARD
        smtpd_authorized_xclient_hosts=_LOOPBACK,
        mynetworks="0.0.0.0/0,[::]/0",  # after XCLIENT, this host's door has the stranger's address
        receive_override_options="no_unknown_recipient_checks",
        **own,
    )
    return setup.with_services(*(server.with_options(**options) for server in servers), back)


def _after_queue(setup: PostfixSetup, listener: Listener, servers: Sequence[Service]) -> PostfixSetup:
    door = tcp(listener.address)
    client = Service(names.SMTP_CLIENT, "unix", "smtp", "-", process_limit="10").with_options(
        **_client_options("smtp"),
        smtp_fallback_relay="",
        smtp_generic_maps="",
        smtp_header_checks="",
        smtp_body_checks="",
        disable_mime_output_conversion="yes",
    )
    # Our headers must not push a message that Postfix has accepted past its size limit, into a bounce.
    cleanup = _cleanup(setup, None, names.RETURN_CLEANUP).with_options(message_size_limit="0")
    back = _taking_back(listener, servers[0]).with_options(
        receive_override_options="no_unknown_recipient_checks,no_address_mappings,no_header_body_checks,no_milters",
        content_filter="",
        message_size_limit="0",
        cleanup_service_name=cleanup.name,
    )
    # pickup too, or mail that `postsuper -r` queues again would go round the door.
    sources = [*servers, *(one for one in setup.running("pickup") if not setup.value("content_filter", one))]
    sending = (one.with_options(content_filter=f"{client.name}:[{door.host}]:{door.port}") for one in sources)
    return setup.with_services(*sending, client, cleanup, back)


def _client_options(client: str) -> dict[str, str]:
    """The site's settings for the Internet must not hold on the way to a door."""
    options = {
        "send_xforward_command": "yes",
        "line_length_limit": "0",
        # The kernel then chooses, and not inet_interfaces: a door admits only loopback.
        "bind_address": "0.0.0.0",
        "bind_address6": "::",
        "tls_security_level": "none",
        "tls_wrappermode": "no",
        "tls_policy_maps": "",
    }
    return {f"{client}_{name}": value for name, value in options.items()}


def _taking_back(listener: Listener, first: Service) -> Service:
    """The server that takes scored mail back. The first one has made every check already."""
    assert listener.forward
    if not is_loopback(listener.forward.host) and not listener.forward.path:
        raise ConfigError(
            f"forward: Postfix trusts what comes to {listener.forward}, so it must be on loopback"
        )
    stages = ("client", "helo", "sender", "recipient", "data", "end_of_data")
    return Service(_return_address(listener), "inet", "smtpd", chroot=first.chroot).with_options(
        smtpd_authorized_xforward_hosts=_LOOPBACK,
        mynetworks=_LOOPBACK,
        smtpd_relay_restrictions="permit_mynetworks,reject",
        **{f"smtpd_{stage}_restrictions": "" for stage in stages},
        smtpd_tls_security_level="none",
        smtpd_upstream_proxy_protocol="",
        local_header_rewrite_clients="",
    )


def _return_address(listener: Listener) -> str:
    assert listener.forward
    return str(tcp(listener.forward, "forward"))


def _cleanup(setup: PostfixSetup, user: Service | None, name: str) -> Service:
    """A copy of the cleanup service that `user` has now."""
    theirs = setup.services.get(f"{setup.value('cleanup_service_name', user) or 'cleanup'}/unix")
    return replace(theirs or Service(name, "unix", "cleanup", process_limit="0"), name=name)


def _require_one_pass(setup: PostfixSetup) -> None:
    """Mail that a content filter hands back meets header_checks again, which would take our headers off."""
    services = (None, *setup.services.values())
    is_filtered = any(setup.value("content_filter", service) for service in services)
    overrides = (setup.value("receive_override_options", service) for service in services)
    if is_filtered and not any("no_header_body_checks" in override for override in overrides):
        raise ConfigError(
            "Postfix has a content_filter, and a milter's headers would be lost when it hands mail back; "
            "choose --door lmtp"
        )


def _joined(*lists: str) -> str:
    return ", ".join(filter(None, lists))
