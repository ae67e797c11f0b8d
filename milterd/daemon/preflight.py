"""Read and check every file that serving needs, before any worker starts.

Workers inherit the aliases and certificates, so one that replaces a dead worker starts even if those files
have been broken since. It reads the rules itself, and delivers unscored until they load.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from milterd.addresses import Mailboxes
from milterd.config import Config
from milterd.config.endpoint import Endpoint
from milterd.config.serving import Listener
from milterd.errors import ConfigError
from milterd.features.rules import load_rules
from milterd.transport import Certificate


@dataclass(frozen=True)
class Checked:
    config: Config
    #: Everything to listen on: the doors, and the metrics.
    endpoints: list[Endpoint]
    mailboxes: Mailboxes
    certificates: Mapping[Listener, Certificate]


def check_servable(config: Config) -> Checked:
    """Raises ConfigError. The store is not opened, because mail must flow without it."""
    where = config.file or "the configuration"
    if not config.listen and not config.imap:
        raise ConfigError(f"{where}: nothing to serve: there is no [[listen]]; `milterd init` writes one")
    endpoints = [listener.address for listener in config.listen]
    if config.metrics.address:
        endpoints.append(config.metrics.address)
    for endpoint in endpoints:
        if endpoints.count(endpoint) > 1:
            raise ConfigError(f"{where}: {endpoint} is the address of two listeners")
    load_rules(config.rules)
    certificates = {
        door: Certificate(door.certificate, door.key) for door in config.listen if door.certificate
    }
    return Checked(config, endpoints, Mailboxes(config.addresses), certificates)
