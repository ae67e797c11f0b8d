"""Run every check on a message. Importing this loads the DNS and DKIM libraries."""

from collections.abc import Iterator

from milterd.checks.alignment import author_domains
from milterd.checks.blocklists import BlocklistCheck
from milterd.checks.check import Check, CheckedMail, Job
from milterd.checks.dkim.check import DkimCheck
from milterd.checks.dmarc import DmarcCheck
from milterd.checks.envelope import Envelope
from milterd.checks.inquiry import Inquiry, failed
from milterd.checks.own_domains import OwnDomainCheck
from milterd.checks.relays import find_client
from milterd.checks.resolver import Resolver
from milterd.checks.results import Result, Results
from milterd.checks.route import RouteCheck
from milterd.checks.spf.check import SpfCheck
from milterd.config import Config
from milterd.message.read import Message


def configured_checks(config: Config) -> Iterator[Check]:
    """Each stands after those whose results it needs."""
    if config.dkim.verify:
        yield DkimCheck()
    if config.verifies_spf:
        yield SpfCheck()
    if config.dkim.verify and config.verifies_spf:
        yield DmarcCheck()
    if config.site.domains:
        yield OwnDomainCheck(config.site)
    if config.site.domains or config.verifies_spf:
        yield RouteCheck()
    yield from map(BlocklistCheck, config.blocklist)


class Checker:
    """Holds the DNS cache, so keep one for each event loop."""

    def __init__(self, config: Config) -> None:
        self.resolver = Resolver(config.dkim)
        self._relays = config.site.relays
        self._own_domains = OwnDomainCheck(config.site)
        self._checks = list(configured_checks(config))

    def prepare(self, envelope: Envelope, message: Message, raw: bytes | None) -> Inquiry:
        """All the work that grows with the message, and no I/O. `raw` is None if only a part was read."""
        steps: dict[str, Result | Job] = {}
        if envelope.is_own:
            steps["route"] = Result("own")
        elif self._checks:
            authors = author_domains(message)
            # A colleague's laptop would fail SPF, and their mail would be flagged as forged.
            may_be_colleague = envelope.may_be_own and self._own_domains.is_claimed_by(authors)
            has_client = envelope.sender is not None and not may_be_colleague
            client = find_client(envelope, message, self._relays) if has_client else None
            mail = CheckedMail(message, raw, client, envelope.sender or "", authors)
            for check in self._checks:
                try:
                    steps[check.name] = check.prepare(mail)
                except Exception:
                    steps[check.name] = failed(check.name)
        return Inquiry(self.resolver, steps)

    async def check(self, inquiry: Inquiry) -> Results:
        """Never raises, and waits for nothing but the DNS."""
        return await inquiry.run()
