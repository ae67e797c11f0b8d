"""Tell the next hop who the real client is (Postfix's XCLIENT_README and XFORWARD_README).

XCLIENT changes whom Postfix's access checks see, so mail may pass only once it is accepted. XFORWARD changes
only what Postfix logs, so mail passes without it.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from milterd.transport.smtp.connection import ClientRefusedError, NextHopError, SmtpConnection

XFORWARD_ATTRIBUTES = ("NAME", "ADDR", "PORT", "PROTO", "HELO", "IDENT", "SOURCE")

_UNAVAILABLE, _UNAVAILABLE_FOR_NOW = "[UNAVAILABLE]", "[TEMPUNAVAIL]"
_MAX_COMMAND = 510  # RFC 5321 §4.5.3.1.4, less the line end
_NOT_XTEXT = re.compile(r"[^!-*,-<>-~]")  # RFC 3461 §4
_XTEXT_BYTE = re.compile(r"\+([2-7][0-9A-F])(?<!7F)")  # a control character stays encoded
# With `smtpd_delay_reject = no`, the reply to XCLIENT is Postfix's greeting for that client. Its complaints
# about the command itself have the status 5.5.x or 5.7.0.
_ACCESS_CHECK = re.compile(rb"554|[45]\d\d[ -](?!5\.5\.|5\.7\.0)[45]\.\d")
_XCLIENT_ADVICE = (
    'in master.cf, add "-o smtpd_authorized_xclient_hosts=127.0.0.0/8,[::1]/128" to that service'
)


class RealClient(NamedTuple):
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


async def send_xclient(connection: SmtpConnection, client: RealClient, name: ClientName) -> None:
    """Make a newly greeted connection speak for `client`, or close it."""
    try:
        for command in _xclient_commands(require_xclient(connection.extensions), client, name):
            (reply,) = await connection.ask([command])
            if _ACCESS_CHECK.match(reply.text):
                raise ClientRefusedError(reply)
            if not reply.is_positive:
                raise NextHopError(f"it refused XCLIENT ({reply}); {_XCLIENT_ADVICE}")
        (reply,) = await connection.ask([b"EHLO " + client.helo.encode(errors="surrogateescape")])
        if not reply.is_positive:
            raise ClientRefusedError(reply)
    except BaseException:
        connection.quit()
        raise
    connection.speaks_for = client


def xforward_commands(connection: SmtpConnection, attributes: Mapping[str, str]) -> list[bytes]:
    """Commands that pass on `attributes`, already xtext, as far as the next hop takes them."""
    if "XFORWARD" not in connection.extensions:
        return []
    offered = connection.extensions["XFORWARD"].split()
    return list(
        _packed("XFORWARD", [f"{key}={value}" for key, value in attributes.items() if key in offered])
    )


def xforward_value(attributes: Mapping[str, str], key: str) -> str:
    """Decoded; empty if Postfix does not know it."""
    value = attributes.get(key, "")
    if value.upper() in (_UNAVAILABLE, _UNAVAILABLE_FOR_NOW):
        return ""
    return _XTEXT_BYTE.sub(lambda found: chr(int(found[1], 16)), value) if "+" in value else value


def _xclient_commands(offered: list[str], client: RealClient, name: ClientName) -> Iterator[bytes]:
    unknown = _UNAVAILABLE_FOR_NOW if name.may_exist else _UNAVAILABLE
    address = f"IPV6:{client.address}" if ":" in client.address else client.address
    attributes = {
        "HELO": _xtext(client.helo),
        "PROTO": "ESMTP" if client.is_extended else "SMTP",
        "PORT": _UNAVAILABLE,  # the connection may serve this client's next session too
        "REVERSE_NAME": _xtext(name.reverse) or unknown,
    }
    words = [f"{key}={value}" for key, value in attributes.items() if key in offered]
    # Last and together: once Postfix has either of these, we are a stranger who may send no XCLIENT.
    named = f"NAME={_xtext(name.confirmed) or unknown} " if "NAME" in offered else ""
    return _packed("XCLIENT", [*words, f"{named}ADDR={_xtext(address) or _UNAVAILABLE}"])


def _xtext(value: str) -> str:
    return _NOT_XTEXT.sub(_as_hex, value)


def _as_hex(found: re.Match[str]) -> str:
    return "+" + found[0].encode(errors="surrogateescape").hex("+").upper()


def _packed(verb: str, words: list[str]) -> Iterator[bytes]:
    command = verb
    for word in words:
        if command != verb and len(command) + 1 + len(word) > _MAX_COMMAND:
            yield command.encode()
            command = verb
        command += " " + word
    if command != verb:
        yield command.encode()
