"""What a check is. To add one, write its file and name it in `checker.py`.

Its result then reaches the stamp, the classifier, the rules (as `check.NAME`), `explain` and the history.
"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from milterd.checks.relays import Client
from milterd.checks.results import Result
from milterd.message.read import Message

if TYPE_CHECKING:
    from milterd.checks.inquiry import Inquiry

#: The part of a check that asks the DNS, or needs another check's result. If it raises DnsError, the result
#: is temperror. It must keep no reference to the message, which may be large.
Job = Callable[["Inquiry"], Awaitable[Result]]


class CheckedMail(NamedTuple):
    """What a check is given."""

    message: Message
    #: None if only the start of the message was read.
    raw: bytes | None
    #: The client before the site's relays, if that is known.
    client: Client | None
    #: MAIL FROM. It is empty for a bounce.
    sender: str
    #: The domains in From.
    authors: list[str]

    @property
    def author(self) -> str:
        """From's domain, if it has just one."""
        return self.authors[0] if len(self.authors) == 1 else ""


class Check(Protocol):
    name: str

    @property
    def words(self) -> tuple[str, ...]:
        """The results that it can give. Like `name`, each is made of a-z, digits and hyphens."""

    def prepare(self, mail: CheckedMail) -> Result | Job:
        """Do the work that grows with the message, with no I/O. `NOT_CHECKED` if there is nothing to say."""
