"""What the checks found out about one message. Every check answers in the same shape."""

from collections.abc import Iterable
from typing import NamedTuple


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

    @property
    def is_disowned(self) -> bool:
        """Whether it fails DMARC under a policy of quarantine or reject."""
        return self["dmarc"].detail in ("quarantine", "reject")

    @property
    def look_forged(self) -> bool:
        return self.is_disowned or self["own-domain"].word == "fail"

    @property
    def speak_against_from(self) -> bool:
        """Whether From's domain has a way to prove its mail, and this message fails it."""
        spf = self["spf"]
        fails = "fail" in (self["dmarc"].word, self["own-domain"].word)
        return fails or (spf.aligned and spf.word in ("fail", "softfail") and not self.is_authenticated)

    @property
    def is_own(self) -> bool:
        return self["route"].word == "own"

    @property
    def is_indirect(self) -> bool:
        """Whether it came through something that breaks SPF and DKIM. See `route.py`."""
        return self["route"].word in ("private", "list", "forwarder", "relay")

    def settle(self, checks: Iterable[str]) -> bool:
        """Whether each of these checks has evidence."""
        return all(self[name].is_evidence for name in checks)

    def words(self) -> dict[str, str]:
        return {name: result.word for name, result in self.items()}


NO_RESULTS = Results()
