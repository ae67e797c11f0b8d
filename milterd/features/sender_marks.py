"""What is known of a message's sender, as marks: features that are few, and counted exactly."""

from functools import lru_cache
from typing import NamedTuple

from milterd.checks.results import Results
from milterd.classifier import Mark
from milterd.config.scoring import Source
from milterd.features.tokens import name_hash

_NO_FEATURE = ("route",)  # it only says how to read the others
_BROKEN_ON_THE_WAY = ("spf", "dmarc", "own-domain")
_TITLES = {"dkim": "DKIM", "spf": "SPF", "dmarc": "DMARC"}


class SenderMark(NamedTuple):
    mark: Mark
    #: For people.
    text: str
    source: Source = "senders"


def _sign(name: str, text: str) -> SenderMark:
    return SenderMark(Mark(name_hash(name)), text)


QUOTES_USER = _sign("quotes the user", "It refers to a message that you sent")
BORROWS_NAME = _sign("borrows a name", "It bears the name of someone you wrote to, but another address")
BORROWS_DOMAIN = _sign("borrows a domain", "Its domain looks like one that you wrote to, but is not")
BORROWS_OWN_DOMAIN = _sign("borrows the site's domain", "Its domain looks like this site's, but is not")
SIGNS = (QUOTES_USER, BORROWS_NAME, BORROWS_DOMAIN, BORROWS_OWN_DOMAIN)

#: The log-odds of marks that count before a site has examples of them. None flags mail that looks good
#: otherwise. Services such as issue trackers honestly write under a person's name, so that counts least.
FIRST_WEIGHTS = {BORROWS_NAME.mark: 1.5, BORROWS_DOMAIN.mark: 2.0, BORROWS_OWN_DOMAIN.mark: 2.0}


def title_of(check: str) -> str:
    return _TITLES.get(check, check)


def result_marks(results: Results) -> list[SenderMark]:
    """One for each check that has evidence."""
    is_indirect = results.is_indirect
    return [
        _result_mark(name, result.word, result.vouches, result.detail, is_indirect)
        for name, result in results.items()
        if result.is_evidence and name not in _NO_FEATURE
    ]


@lru_cache(maxsize=1000)
def _result_mark(check: str, word: str, vouches: bool, detail: str, is_indirect: bool) -> SenderMark:
    """The hashed texts are part of the stored format."""
    outcome = word + (", aligned with From" if vouches else "") + (f" ({detail})" if detail else "")
    if is_indirect and check in _BROKEN_ON_THE_WAY and not vouches:
        outcome += ", through a relay or list"
    mark = Mark(name_hash(f"{check} result"), name_hash(outcome))
    return SenderMark(
        mark, f"The {title_of(check)} result is {outcome}", "dkim" if check == "dkim" else "senders"
    )
