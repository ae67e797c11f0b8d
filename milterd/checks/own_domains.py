"""Whether outside mail that claims one of the site's own domains can prove it."""

from collections.abc import Iterable
from functools import partial

from milterd.checks.check import CheckedMail, Job
from milterd.checks.inquiry import Inquiry
from milterd.checks.results import NOT_CHECKED, Result, Results
from milterd.config.rules import domain_entry
from milterd.config.site import SiteSettings


class OwnDomainCheck:
    name = "own-domain"
    words = ("pass", "fail", "temperror")

    def __init__(self, settings: SiteSettings) -> None:
        self._endings = tuple(f".{domain_entry(domain)}" for domain in settings.domains)

    def is_claimed_by(self, authors: Iterable[str]) -> bool:
        return any(f".{author}".endswith(self._endings) for author in authors)

    def prepare(self, mail: CheckedMail) -> Result | Job:
        if not (mail.client and self.is_claimed_by(mail.authors)):
            return NOT_CHECKED
        return partial(_judge, mail.raw is not None)


async def _judge(is_whole: bool, inquiry: Inquiry) -> Result:
    results = Results({name: await inquiry.result_of(name) for name in ("dkim", "spf", "dmarc")})
    if results.is_authenticated:
        return Result("pass")
    # Only a fault in the site's own DNS leaves a doubt: a forger could arrange any other.
    is_unsure = not is_whole or any(one.word == "temperror" and one.aligned for one in results.values())
    return Result("temperror" if is_unsure else "fail")
