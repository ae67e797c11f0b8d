"""The exact lines of Postfix's main.cf and master.cf for each door.

This is their one source: `milterd init` prints them, the manual repeats them, and the tests apply them.
"""

from dataclasses import dataclass
from pathlib import Path

from milterd.config import Config
from milterd.config.endpoint import Endpoint
from milterd.config.serving import Listener
from milterd.errors import ConfigError
from milterd.filter import own_headers

_QUEUE_DIRECTORY = Path("/var/spool/postfix")
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_LOOPBACK = "127.0.0.0/8,[::1]/128"
_DEFAULTS = Config()


@dataclass(frozen=True)
class PostfixLines:
    main_cf: tuple[str, ...] = ()
    master_cf: tuple[str, ...] = ()
    #: Whether master.cf's own `smtp inet` line, and its options, must be commented out.
    replaces_smtp_service: bool = False


def postfix_lines(listener: Listener, config: Config = _DEFAULTS, smtp_service: str = "smtp") -> PostfixLines:
    """What to add for `listener`. `smtp_service` names the service that takes mail from the Internet."""
    match listener.door:
        case "front":
            return _front(listener)
        case "before-queue":
            return _before_queue(listener, smtp_service)
        case "after-queue":
            return _after_queue(listener, smtp_service)
        case "lmtp":
            return _lmtp(listener, config)
        case "milter":
            return _milter(listener, config)


def _front(listener: Listener) -> PostfixLines:
    service = _smtpd(
        _return_service(listener),
        f"smtpd_authorized_xclient_hosts={_LOOPBACK}",
        "smtpd_relay_restrictions=reject_unauth_destination",
        "local_header_rewrite_clients=",
    )
    return PostfixLines(master_cf=service, replaces_smtp_service=True)


def _before_queue(listener: Listener, smtp_service: str) -> PostfixLines:
    public = _smtpd(
        smtp_service, f"smtpd_proxy_filter={_typed(listener.address)}", "smtpd_proxy_options=speed_adjust"
    )
    back = _taking_back(listener, "receive_override_options=no_unknown_recipient_checks")
    return PostfixLines(master_cf=public + back, replaces_smtp_service=True)


def _after_queue(listener: Listener, smtp_service: str) -> PostfixLines:
    door = _tcp(listener.address, "address")
    public = _smtpd(smtp_service, f"content_filter=milterd:[{door.host}]:{door.port}")
    client = _service(
        "milterd unix - - n - 10 smtp",
        "smtp_send_xforward_command=yes",
        "smtp_tls_security_level=none",
        "smtp_line_length_limit=0",
        "smtp_generic_maps=",
        "disable_mime_output_conversion=yes",
    )
    # Our headers must not push a message that Postfix has accepted past its size limit, into a bounce.
    cleanup = _service("milterd-cleanup unix n - n - 0 cleanup", "message_size_limit=0")
    back = _taking_back(
        listener,
        "receive_override_options="
        "no_unknown_recipient_checks,no_address_mappings,no_header_body_checks,no_milters",
        "content_filter=",
        "message_size_limit=0",
        "cleanup_service_name=milterd-cleanup",
    )
    return PostfixLines(master_cf=public + client + cleanup + back, replaces_smtp_service=True)


def _lmtp(listener: Listener, config: Config) -> PostfixLines:
    assert listener.forward
    lines = [
        f"virtual_transport = lmtp:{_typed(listener.address)}",
        "lmtp_send_xforward_command = yes",
        "lmtp_line_length_limit = 0",
    ]
    if not listener.forward.path:  # Postfix can fall back only to TCP
        lines += [f"lmtp_fallback_relay = {listener.forward}", *_forgery_checks(config)]
    return PostfixLines(main_cf=tuple(lines))


def _milter(listener: Listener, config: Config) -> PostfixLines:
    lines = (f"smtpd_milters = {_typed(listener.address)}", "milter_default_action = accept")
    return PostfixLines(main_cf=lines + _forgery_checks(config))


def _forgery_checks(config: Config) -> tuple[str, ...]:
    """While milterd is down Postfix goes around it, so Postfix must drop a sender's copies of our headers."""
    return (
        f"header_checks = regexp:{{ {{/^({'|'.join(sorted(own_headers(config)))}):/ IGNORE}} }}",
        # These two default to header_checks, which would then edit attached messages.
        "mime_header_checks =",
        "nested_header_checks =",
    )


def _taking_back(listener: Listener, *options: str) -> tuple[str, ...]:
    """The service that takes scored mail back. The first one has made every check already."""
    return _smtpd(
        _return_service(listener),
        f"smtpd_authorized_xforward_hosts={_LOOPBACK}",
        f"mynetworks={_LOOPBACK}",
        "smtpd_client_restrictions=",
        "smtpd_helo_restrictions=",
        "smtpd_sender_restrictions=",
        "smtpd_relay_restrictions=permit_mynetworks,reject",
        "smtpd_recipient_restrictions=",
        "smtpd_data_restrictions=",
        "smtpd_end_of_data_restrictions=",
        "smtpd_tls_security_level=none",
        "local_header_rewrite_clients=",
        *options,
    )


def _smtpd(name: str, *options: str) -> tuple[str, ...]:
    return _service(f"{name} inet n - n - - smtpd", *options)


def _service(line: str, *options: str) -> tuple[str, ...]:
    return (line, *(f"  -o {option}" for option in options))


def _return_service(listener: Listener) -> str:
    assert listener.forward
    return str(_tcp(listener.forward, "forward"))


def _tcp(endpoint: Endpoint, key: str) -> Endpoint:
    if endpoint.path:
        raise ConfigError(f"{key}: Postfix needs host:port here, not the Unix socket {endpoint.path}")
    return Endpoint(_WILDCARDS.get(endpoint.host, endpoint.host), endpoint.port)


def _typed(endpoint: Endpoint) -> str:
    if not endpoint.path:
        return f"inet:{_tcp(endpoint, 'address')}"
    if endpoint.path.is_relative_to(_QUEUE_DIRECTORY):  # relative, so that it holds inside a chroot too
        return f"unix:{endpoint.path.relative_to(_QUEUE_DIRECTORY)}"
    return str(endpoint)
