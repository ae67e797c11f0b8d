"""What the checks found out about one message. Every check answers in the same shape."""

from typing import NamedTuple

from milterd.checks.dkim.result import UNCHECKED, DkimResult


class Result(NamedTuple):
    #: For DKIM, SPF and DMARC, a word of RFC 8601 §2.7.
    word: str
    #: Whom the result is about.
    domain: str = ""
    #: Whether that domain belongs with From's.
    aligned: bool = False
    #: One more word, such as the policy that a DMARC failure falls under.
    detail: str = ""

    @property
    def vouches(self) -> bool:
        """Whether it proves that From's domain sent the message."""
        return self.aligned and self.word == "pass"

    @property
    def is_evidence(self) -> bool:
        """A DNS fault says as little about the sender as no look-up does."""
        return bool(self.word) and self.word != "temperror"


NOT_CHECKED = Result("")


class Results(dict[str, Result]):
    """By the check's name. A check that did not run is not a key, and reads as `NOT_CHECKED`."""

    def __missing__(self, name: str) -> Result:
        return NOT_CHECKED

    @property
    def is_authenticated(self) -> bool:
        """Whether From's domain sent the message. Where the domain has a DMARC record, that decides."""
        if self["dmarc"].word in ("pass", "fail"):
            return self["dmarc"].word == "pass"
        return self["dkim"].vouches or self["spf"].vouches

    def words(self) -> dict[str, str]:
        return {name: result.word for name, result in self.items()}

    @property
    def dkim(self) -> DkimResult:
        found = self["dkim"]
        return DkimResult(found.word, found.domain, found.vouches) if found.word else UNCHECKED


NO_RESULTS = Results()
