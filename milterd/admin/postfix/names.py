"""How Postfix's files name a door, and the parts that milterd adds to them."""

import re
from pathlib import Path

from milterd.admin.postfix.setup import PostfixSetup, Service, words
from milterd.config.endpoint import Endpoint
from milterd.config.imap import is_loopback
from milterd.config.serving import Listener
from milterd.errors import ConfigError

LMTP_CLIENT = "milterd-lmtp"
SMTP_CLIENT = "milterd"
RETURN_CLEANUP = "milterd-cleanup"
PICKUP_CLEANUP = "milterd-pickup"
#: The name of a file beside main.cf, and of the variable in main.cf that names that file.
HEADER_CHECKS = "milterd_header_checks"
TRANSPORTS = ("virtual_transport", "mailbox_transport", "local_transport")
#: The setting by which an SMTP server sends its mail to each of these doors.
SMTPD_SETTING = {
    "milter": "smtpd_milters",
    "before-queue": "smtpd_proxy_filter",
    "after-queue": "content_filter",
}

_QUEUE_DIRECTORY = Path("/var/spool/postfix")
_HOST_AND_PORT = re.compile(r"(?:\[([^]]*)]|([^:]*)):(\d+)$")
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def tcp(endpoint: Endpoint, key: str = "address") -> Endpoint:
    """Where a client on this host reaches `endpoint`."""
    if endpoint.path:
        raise ConfigError(f"{key}: Postfix needs host:port here, not the Unix socket {endpoint.path}")
    return Endpoint(_WILDCARDS.get(endpoint.host, endpoint.host), endpoint.port)


def typed(endpoint: Endpoint) -> str:
    """With `inet:` or `unix:`."""
    if not endpoint.path:
        return f"inet:{tcp(endpoint)}"
    if endpoint.path.is_relative_to(_QUEUE_DIRECTORY):  # relative, so that it holds inside a chroot too
        return f"unix:{endpoint.path.relative_to(_QUEUE_DIRECTORY)}"
    return str(endpoint)


def mentions(text: str, endpoint: Endpoint) -> bool:
    """Postfix has many ways to write a place, so only its end is compared, and whether it is on loopback."""
    listed = words(text.replace("{", " ").replace("}", " "))
    if endpoint.path:
        return any(word.endswith(f"/{endpoint.path.name}") for word in listed)
    hosts = (
        found[1] or found[2] or ""
        for word in listed
        if (found := _HOST_AND_PORT.search(word)) and int(found[3]) == endpoint.port
    )
    return any(is_loopback(host) or not is_loopback(endpoint.host) for host in hosts)


def return_service(setup: PostfixSetup, listener: Listener) -> Service | None:
    """The server that takes mail from an SMTP door."""
    servers = setup.running("smtpd") if listener.protocol == "smtp" and listener.forward else ()
    return next((one for one in servers if listener.forward and one.port == str(listener.forward.port)), None)


def is_connected(setup: PostfixSetup, listener: Listener) -> bool:
    """Whether Postfix sends any mail through this door."""
    if listener.door == "front":
        back = return_service(setup, listener)
        return bool(back and setup.value("smtpd_authorized_xclient_hosts", back))
    names = TRANSPORTS if listener.door == "lmtp" else (SMTPD_SETTING[listener.door],)
    places = (None, *setup.services.values())
    return any(mentions(setup.value(name, place), listener.address) for name in names for place in places)
