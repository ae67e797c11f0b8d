"""Tell the next hop who the real client is (Postfix's XCLIENT_README and XFORWARD_README).

XCLIENT changes whom Postfix's access checks see, so mail may pass only once it is accepted. XFORWARD changes
only what Postfix logs, so mail passes without it.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from milterd.transport.smtp.connection import NextHopError, SmtpConnection

XFORWARD_ATTRIBUTES = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")

_UNAVAILABLE = "[UNAVAILABLE]"
_MAX_COMMAND = 510  # RFC 5321 §4.5.3.1.4, less the line end
_NOT_XTEXT = re.compile(rb"[^!-*,-<>-~]")  # RFC 3461 §4
_XCLIENT_ADVICE = (
    'in master.cf, add "-o smtpd_authorized_xclient_hosts=127.0.0.0/8,[::1]/128" to that service'
)


class Client(NamedTuple):
    """All that the next hop is told of a client. A connection is reused only for an equal one."""

    #: Empty on a Unix socket.
    address: str
    helo: str
    is_extended: bool


class ClientName(NamedTuple):
    confirmed: str = ""
    reverse: str = ""
    #: A look-up failed for now, so Postfix should defer where it would reject.
    may_exist: bool = False


def require_xclient(extensions: Mapping[str, str]) -> list[str]:
    """The attributes that the next hop takes. Without ADDR it would trust every client as loopback."""
    offered = extensions.get("XCLIENT", "").split()
    if "ADDR" not in offered:
        raise NextHopError(f"it does not offer XCLIENT with ADDR; {_XCLIENT_ADVICE}")
    return offered


async def send_xclient(connection: SmtpConnection, client: Client, name: ClientName) -> None:
    """Make a newly greeted connection speak for `client`."""
    offered = require_xclient(connection.extensions)
    unknown = "[TEMPUNAVAIL]" if name.may_exist else _UNAVAILABLE
    address = f"IPV6:{client.address}" if ":" in client.address else client.address
    description = {
        "HELO": client.helo,
        "PROTO": "ESMTP" if client.is_extended else "SMTP",
        "PORT": _UNAVAILABLE,  # the connection may serve this client's next connection too
        "REVERSE_NAME": name.reverse or unknown,
    }
    # Last and together: once Postfix has either of these, we are a stranger who may send no XCLIENT.
    identity = {"NAME": name.confirmed or unknown, "ADDR": address or _UNAVAILABLE}
    groups = [{key: value} for key, value in description.items()] + [identity]
    words = [
        b" ".join(key.encode() + b"=" + _xtext(value) for key, value in group.items() if key in offered)
        for group in groups
    ]
    for command in _packed(b"XCLIENT", words):
        (reply,) = await connection.ask([command])
        if not reply.is_positive:
            raise NextHopError(f"it refused XCLIENT ({reply}); {_XCLIENT_ADVICE}")
    (reply,) = await connection.ask([b"EHLO " + client.helo.encode(errors="surrogateescape")])
    if not reply.is_positive:
        raise NextHopError(f"it refused this client's greeting: {reply}")


def xforward_commands(connection: SmtpConnection, attributes: Mapping[str, str]) -> list[bytes]:
    """Commands that pass on `attributes`, already xtext, as far as the next hop takes them."""
    offered = connection.extensions.get("XFORWARD", "").split()
    words = [f"{key}={value}".encode() for key, value in attributes.items() if key in offered]
    return list(_packed(b"XFORWARD", words))


def _xtext(value: str) -> bytes:
    return _NOT_XTEXT.sub(lambda found: b"+%02X" % found[0][0], value.encode(errors="surrogateescape"))


def _packed(verb: bytes, words: list[bytes]) -> Iterator[bytes]:
    command = verb
    for word in filter(None, words):
        if command != verb and len(command) + 1 + len(word) > _MAX_COMMAND:
            yield command
            command = verb
        command += b" " + word
    if command != verb:
        yield command
