"""Whether the front door's certificate loads, and how long it has left."""

import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from milterd.admin.doctor.finding import Finding
from milterd.config import Config
from milterd.errors import ConfigError
from milterd.filter.order import DAY
from milterd.transport import Certificate

_WARNING_DAYS = 14
_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME
_RENEW = "renew it; milterd reads the new files by itself"


def check_certificates(config: Config) -> Iterator[Finding]:
    fronts = [listener for listener in config.listen if listener.door == "front"]
    for chain, key in dict.fromkeys((front.certificate, front.key) for front in fronts):
        if chain:
            yield _check(chain, key)
        else:
            yield Finding(
                "advice", "certificate", "the front door offers no STARTTLS", "set certificate and key"
            )


def _check(chain: Path, key: Path | None) -> Finding:
    try:
        starts, ends = _validity(Certificate(chain, key).context(), chain)
    except ConfigError as error:
        return Finding("fault", "certificate", str(error), "set certificate and key to a matching PEM pair")
    now, last_day = time.time(), time.strftime("%Y-%m-%d", time.gmtime(ends))
    if ends < now:
        return Finding("fault", "certificate", f"{chain} expired on {last_day}", _RENEW)
    if starts > now:
        return Finding("fault", "certificate", f"{chain} is not valid yet", "check this host's clock")
    if ends < now + _WARNING_DAYS * DAY:
        return Finding("advice", "certificate", f"{chain} expires soon, on {last_day}", _RENEW)
    return Finding("ok", "certificate", f"{chain} is valid until {last_day}")


def _validity(serving: ssl.SSLContext, chain: Path) -> tuple[int, int]:
    """By a handshake in memory: `ssl` decodes only a certificate that a peer has sent and it has verified."""
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname = False
    trusting.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN | ssl.VerifyFlags(_NO_CHECK_TIME)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        trusting.load_verify_locations(chain)
        client, server = trusting.wrap_bio(down, up), serving.wrap_bio(up, down, server_side=True)
        for side in (client, server) * 3:
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLError as error:
        raise ConfigError(f"{chain}: a client would refuse it: {error}") from None
    fields = client.getpeercert() or {}
    starts, ends = (ssl.cert_time_to_seconds(str(fields[name])) for name in ("notBefore", "notAfter"))
    return starts, ends
