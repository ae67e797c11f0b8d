"""DNS block lists (RFC 5782), of clients' addresses or of domains."""

from contextlib import suppress
from functools import partial
from itertools import islice

from milterd.checks.alignment import domain_of
from milterd.checks.check import CheckedMail, Job
from milterd.checks.inquiry import Inquiry
from milterd.checks.relays import Address, is_private
from milterd.checks.resolver import DnsError
from milterd.checks.results import NOT_CHECKED, Result
from milterd.config.checks import Blocklist
from milterd.config.rules import ascii_domain, domain_entry
from milterd.message.domains import registered_domain

MOST_DOMAINS = 10
_MOST_HOSTS = 200


class BlocklistCheck:
    words = ("listed", "clear", "temperror")

    def __init__(self, settings: Blocklist) -> None:
        self.name = settings.check_name
        self._settings = settings
        self._zone = domain_entry(settings.zone)

    def prepare(self, mail: CheckedMail) -> Result | Job:
        if self._settings.kind == "domain":
            entries = _domains(mail)
        else:
            client = mail.client
            entries = [_reversed(client.address)] if client and not is_private(client.address) else []
        return partial(self._judge, list(map(self.question, entries))) if entries else NOT_CHECKED

    def question(self, entry: str) -> str:
        return f"{entry}.{self._zone}"

    def word_for(self, answers: tuple[str, ...]) -> str:
        """Lists give other codes for "you may not ask", which must never read as a listing."""
        if any(answer in code for answer in answers for code in self._settings.codes):
            return "listed"
        return "temperror" if answers else "clear"

    async def _judge(self, names: list[str], inquiry: Inquiry) -> Result:
        inquiry.will_ask(names, "A", tuple)
        words = []
        for name in names:
            with suppress(DnsError):
                words.append(self.word_for(await inquiry.ask(name, "A", tuple)))
            if "listed" in words:
                return Result("listed")
        return Result("clear" if words.count("clear") == len(names) else "temperror")


def _reversed(address: Address) -> str:
    """§2.1 and §2.4."""
    return address.reverse_pointer.rsplit(".", 2)[0]


def _domains(mail: CheckedMail) -> list[str]:
    """The registered domains of the sender and of the first links. An address is no domain."""
    hosts = dict.fromkeys([domain_of(mail.sender), *mail.authors, *(one.host for one in mail.message.links)])
    names = (ascii_domain(host) for host in islice(hosts, _MOST_HOSTS))
    domains = (registered_domain(name) for name in names if "." in name and name[-1].isalpha())
    return list(dict.fromkeys(domains))[:MOST_DOMAINS]
