"""Read each message in Sent once, and only the headers that say whom the user wrote to."""

from collections.abc import Iterator, Sequence

from milterd.filter.correspondents import SENT_FIELDS
from milterd.junk.connection import FolderError
from milterd.junk.folders import Role
from milterd.junk.imap import MailboxReader
from milterd.junk.imap_state import Folder

SENT_READ = 100_000  # in one folder
_BATCH = 1_000


def with_unread_sent(folders: Sequence[Folder]) -> list[Folder]:
    return [one for one in folders if one.role is Role.SENT and one.unread_sent_uid < one.counters.next_uid]


def read_sent(session: MailboxReader, folders: Sequence[Folder]) -> Iterator[list[bytes]]:
    """Batches of headers. A folder's mark has moved past a batch when it comes, so commit both together."""
    for folder in with_unread_sent(folders):
        end = folder.counters.next_uid
        try:
            session.examine(folder.name, folder.counters.validity)
            uids = session.uids(range(folder.unread_sent_uid, end), SENT_READ)
            for start in range(0, len(uids) or 1, _BATCH):
                headers = list(session.header_fields(uids[start : start + _BATCH], SENT_FIELDS))
                folder.unread_sent_uid = uids[start + _BATCH] if start + _BATCH < len(uids) else end
                yield headers
        except FolderError:
            continue  # until the next look
