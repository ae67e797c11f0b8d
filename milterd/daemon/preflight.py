"""Read and check every file that serving needs, before any worker starts.

Children inherit the rules, aliases and certificates. So one that replaces a dead child starts even if those
files have been broken since.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from milterd.addresses import Mailboxes
from milterd.config import Config
from milterd.config.endpoint import Endpoint
from milterd.config.serving import Listener
from milterd.daemon.rules import LastGoodRules
from milterd.errors import ConfigError
from milterd.filter import Filter
from milterd.store.connect import require_store
from milterd.transport import Certificate


@dataclass(frozen=True)
class CheckedConfig:
    config: Config
    #: Everything to listen on: the doors, the metrics and the web pages.
    endpoints: list[Endpoint]
    mailboxes: Mailboxes
    certificates: Mapping[Listener, Certificate]
    rules: LastGoodRules

    def open_filter(self, *, may_create: bool = False, read_only: bool = False) -> Filter:
        """By default a missing store is an error, because an empty one would hide that it was lost."""
        if not may_create:
            require_store(self.config.store)
        return Filter.open(self.config, create=not read_only, download=False, rules=self.rules.rules)


def check_servable(config: Config) -> CheckedConfig:
    """Raises ConfigError. The store is not opened, because mail must flow without it."""
    where = config.file or "the configuration"
    if not config.listen and not config.imap:
        raise ConfigError(f"{where}: nothing to serve: there is no [[listen]]; `milterd init` writes one")
    endpoints = [listener.address for listener in config.listen]
    endpoints += filter(None, [config.metrics.address, config.web.address])
    for endpoint in endpoints:
        if endpoints.count(endpoint) > 1:
            raise ConfigError(f"{where}: {endpoint} is the address of two listeners")
    rules = LastGoodRules(config.rules)
    if config.web.address and config.web.certificate:
        Certificate(config.web.certificate, config.web.key)
    certificates = {
        door: Certificate(door.certificate, door.key) for door in config.listen if door.certificate
    }
    return CheckedConfig(config, endpoints, Mailboxes(config.addresses), certificates, rules)
