"""Whether the certificates of the front door and the web pages load, and how long they have left."""

import time
from collections.abc import Iterator
from pathlib import Path

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from milterd.admin.doctor.finding import Finding
from milterd.config import Config
from milterd.config.durations import DAY
from milterd.errors import ConfigError
from milterd.store.tallies import day_of
from milterd.transport import Certificate

_WARNING_DAYS = 14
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
    if config.web.certificate:
        yield _check(config.web.certificate, config.web.key)


def _check(chain: Path, key: Path | None) -> Finding:
    try:
        starts, ends = _validity(chain, key)
    except ConfigError as error:
        return Finding("fault", "certificate", str(error), "set certificate and key to a matching PEM pair")
    now, last_day = time.time(), day_of(ends)
    if ends < now:
        return Finding("fault", "certificate", f"{chain} expired on {last_day}", _RENEW)
    if starts > now:
        return Finding("fault", "certificate", f"{chain} is not valid yet", "check this host's clock")
    if ends < now + _WARNING_DAYS * DAY:
        return Finding("advice", "certificate", f"{chain} expires soon, on {last_day}", _RENEW)
    return Finding("ok", "certificate", f"{chain} is valid until {last_day}")


def _validity(chain: Path, key: Path | None) -> tuple[float, float]:
    """Raises ConfigError if the pair cannot serve."""
    Certificate(chain, key)
    try:
        leaf = x509.load_pem_x509_certificate(chain.read_bytes())
        uses = [one.value for one in leaf.extensions if isinstance(one.value, x509.ExtendedKeyUsage)]
    except ValueError as error:
        raise ConfigError(f"{chain}: a client would refuse it: {error}") from None
    if any(ExtendedKeyUsageOID.SERVER_AUTH not in allowed for allowed in uses):
        raise ConfigError(f"{chain}: a client would refuse it: it is not for a server")
    return leaf.not_valid_before_utc.timestamp(), leaf.not_valid_after_utc.timestamp()
