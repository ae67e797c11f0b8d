"""A mailbox in memory, which answers the learner as an IMAP session would."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from milterd.config.imap import ImapSettings
from milterd.junk.folders import Counters, ListedFolder, Role, find_roles
from milterd.junk.imap import SEEN, Content, MessageSummary
from milterd.message.headers import header_end

INBOX, JUNK, TRASH, SENT = "INBOX", "Junk", "Trash", "Sent"


@dataclass(eq=False)
class StoredMail:
    header: bytes
    size: int
    fetch: Callable[[], bytes]  # so that a large corpus need not fit in memory
    received: float
    flags: frozenset[bytes] = frozenset()
    folder: str = ""
    uid: int = 0

    @classmethod
    def of(cls, fetch: Callable[[], bytes], received: float) -> "StoredMail":
        raw = fetch()
        return cls(raw[: header_end(raw)], len(raw), fetch, received)


@dataclass
class _Folder:
    next_uid: int = 1
    mail: dict[int, StoredMail] = field(default_factory=dict)


class SimulatedMailbox:
    """It has no gaps in its UIDs, and nothing in it is marked as deleted."""

    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        self._folders = {name: _Folder() for name in (INBOX, JUNK, TRASH, SENT)}
        self._open = self._folders[INBOX]

    def put(self, mail: StoredMail, name: str) -> None:
        """Deliver it there, or move it there."""
        if mail.folder:
            del self._folders[mail.folder].mail[mail.uid]
        folder = self._folders[name]
        mail.folder, mail.uid = name, folder.next_uid
        folder.mail[mail.uid] = mail
        folder.next_uid += 1

    def folders(
        self, settings: ImapSettings, *, maybe_unused: bool = False
    ) -> tuple[list[ListedFolder], dict[str, Role]]:
        listing = [
            ListedFolder(name, "/", frozenset(), Counters(1, folder.next_uid, len(folder.mail)))
            for name, folder in self._folders.items()
        ]
        return listing, find_roles(listing, settings)

    def examine(self, name: str, validity: int) -> None:
        self._open = self._folders[name]

    def uids(self, among: range, newest: int, *, deleted: bool = False) -> list[int]:
        return [] if deleted else [uid for uid in among if uid in self._open.mail][-newest:]

    def expunged(self, among: range, since: int) -> int:
        return sum(uid not in self._open.mail for uid in among)

    def summaries(
        self, uids: Sequence[int], *, headers: bool = False, heads: bool = False
    ) -> Iterator[MessageSummary]:
        for mail in map(self._open.mail.__getitem__, uids):
            yield MessageSummary(mail.uid, mail.received, SEEN in mail.flags, False, mail.size, mail.header)

    def header_fields(self, uids: Sequence[int], names: Sequence[str]) -> Iterator[bytes]:
        return (self._open.mail[uid].header for uid in uids)

    def download_all(self, uids: Sequence[int], limit: int) -> dict[int, Content]:
        found = filter(None, map(self._open.mail.get, uids))
        return {mail.uid: Content(mail.fetch()[:limit], mail.flags) for mail in found}
