"""A DNS server on loopback, and keys whose signatures it vouches for.

with DnsStub() as dns:
    raw = dns.publish(Signer("example.org")).sign(raw)
    dns.add("example.org", "TXT", "v=spf1 ip4:192.0.2.1 -all")
    dns.check(raw, Envelope("192.0.2.1", "mx", "ann@example.org"))   # in a file: resolver = dns.address
"""

import asyncio
import base64
import contextlib
import socket
import socketserver
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import dkim
import dns.flags
import dns.message
import dns.query
import dns.rcode
import dns.rdatatype
import dns.rdtypes.ANY.TXT
import dns.rrset
import nacl.signing
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from milterd.checks.checker import Checker
from milterd.checks.envelope import Envelope
from milterd.checks.results import Results
from milterd.config import Config
from milterd.config.dkim import DkimSettings
from milterd.config.endpoint import Endpoint
from milterd.message.read import read_message


@cache
def _key_pair(kind: str, bits: int) -> tuple[bytes, bytes]:
    """The private key as dkimpy takes it, and the public key as DNS holds it."""
    if kind == "ed25519":
        seed = nacl.signing.SigningKey.generate()
        return base64.b64encode(bytes(seed)), base64.b64encode(bytes(seed.verify_key))
    key = rsa.generate_private_key(65537, bits)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    return private, base64.b64encode(
        key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    )


@dataclass(frozen=True)
class Signer:
    domain: str
    selector: str = "mail"
    algorithm: str = "rsa-sha256"
    bits: int = 2048

    @property
    def name(self) -> str:
        return f"{self.selector}._domainkey.{self.domain}."

    @property
    def record(self) -> bytes:
        kind = self.algorithm.partition("-")[0]
        return b"v=DKIM1; k=%s; p=%s" % (kind.encode(), _key_pair(kind, self.bits)[1])

    def sign(self, raw: bytes, forms: str = "relaxed/relaxed", **options: Any) -> bytes:
        """`raw` with a signature on top. `options` are those of `dkim.sign`."""
        signature: bytes = dkim.sign(
            raw,
            self.selector.encode(),
            self.domain.encode(),
            _key_pair(self.algorithm.partition("-")[0], self.bits)[0],
            canonicalize=tuple(forms.encode().split(b"/")),
            signature_algorithm=self.algorithm.encode(),
            linesep=b"\r\n" if b"\r\n" in raw else b"\n",
            **options,
        )
        return signature + raw


class DnsStub:
    """Serves `records` as TXT, and what is `add`ed.

    Names in `silent` get no answer, and those in `failing` SERVFAIL. "*" stands for every name.
    """

    def __init__(self) -> None:
        self.records: dict[str, list[bytes]] = {}
        self._others: dict[str, dict[str, tuple[str, ...]]] = {}
        self.silent: set[str] = set()
        self.failing: set[str] = set()
        self.queries: list[str] = []
        self._servers = self._bind()
        self.port = self._servers[0].server_address[1]
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def publish(self, signer: Signer) -> Signer:
        self.records[signer.name] = [signer.record]
        return signer

    def add(self, name: str, kind: str, *values: str) -> None:
        if kind == "TXT":
            self.records[f"{name}."] = [value.encode() for value in values]
        else:
            self._others.setdefault(f"{name}.", {})[kind] = values

    def check(
        self, raw: bytes, envelope: Envelope | None = None, timeout: float = 5, **tables: Any
    ) -> Results:
        """What the checks find with an empty cache. `tables` are those of `Config`."""
        return asyncio.run(run_checks(Checker(Config(dkim=self.settings(timeout), **tables)), raw, envelope))

    def settings(self, timeout: float = 5) -> DkimSettings:
        return DkimSettings(resolver=Endpoint("127.0.0.1", self.port), timeout=timeout)

    def _bind(self) -> tuple[socketserver.UDPServer, socketserver.TCPServer]:
        while True:  # until one port is free for both
            udp = socketserver.UDPServer(("127.0.0.1", 0), self._serve_udp)
            with contextlib.suppress(OSError):
                return udp, socketserver.TCPServer(udp.server_address, self._serve_tcp)
            udp.server_close()

    def _serve_udp(self, request: tuple[bytes, socket.socket], client: tuple[str, int], _: object) -> None:
        if response := self._answer(dns.message.from_wire(request[0])):
            if len(response.to_wire(max_size=65535)) > 512:  # RFC 1035 §4.2.1
                response.answer.clear()
                response.flags |= dns.flags.TC
            request[1].sendto(response.to_wire(), client)

    def _serve_tcp(self, connection: socket.socket, *_: object) -> None:
        if response := self._answer(dns.query.receive_tcp(connection)[0]):
            dns.query.send_tcp(connection, response.to_wire(max_size=65535))

    def _answer(self, query: dns.message.Message) -> dns.message.Message | None:
        name = query.question[0].name.to_text()
        kind = dns.rdatatype.to_text(query.question[0].rdtype)
        self.queries.append(name)
        if self.silent & {name, "*"}:
            return None
        response = dns.message.make_response(query)
        if self.failing & {name, "*"}:
            response.set_rcode(dns.rcode.SERVFAIL)
        elif name not in self.records and name not in self._others:
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif values := self._others.get(name, {}).get(kind):
            response.answer.append(dns.rrset.from_text_list(name, 3600, "IN", kind, values))
        elif kind == "TXT" and self.records.get(name):
            response.answer.append(dns.rrset.from_rdata_list(name, 3600, [*map(_txt, self.records[name])]))
        return response


async def run_checks(checker: Checker, raw: bytes, envelope: Envelope | None = None) -> Results:
    return await checker.check(checker.prepare(envelope or Envelope(), read_message(raw), raw))


def _txt(record: bytes) -> dns.rdtypes.ANY.TXT.TXT:
    return dns.rdtypes.ANY.TXT.TXT("IN", "TXT", [record[at : at + 255] for at in range(0, len(record), 255)])


def without_suspending(coroutine: Any) -> Any:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("it waited")
