"""Choose the mail that teaches without a move: a sample of what is there, and mail that has settled."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from milterd.config.durations import DAY, HOUR
from milterd.filter.order import interleaved
from milterd.junk.connection import FolderError
from milterd.junk.folders import Role, is_inbox
from milterd.junk.imap import MailboxReader, MessageSummary
from milterd.junk.imap_state import Cause, Download, Folder, Location, MailboxState
from milterd.junk.moves import NewMessage

_FOLDERS_SAMPLED = 20
_SETTLING_READ = 5_000  # in one folder
_SETTLES_WITHIN = 30 * DAY  # older mail that enters a folder is only being tidied away
_SETTLING_PAUSE = HOUR

_SAMPLED = {Role.GOOD: Cause.SAMPLE_GOOD, Role.JUNK: Cause.SAMPLE_JUNK}
_SETTLED = {Role.GOOD: Cause.SETTLED_GOOD, Role.JUNK: Cause.SETTLED_JUNK, Role.TRASH: Cause.SETTLED_TRASH}


class Candidate(NamedTuple):
    """For a sample. The greatest is the best: of good mail what has been read, and then the newest."""

    read: bool
    received: float
    location: Location


def first_sample(session: MailboxReader, folders: Sequence[Folder], size: int) -> list[Download]:
    """Up to `size` recent messages of each class, from a mailbox that is seen for the first time."""
    return _mixed({role: heapq.nlargest(size, _recent(session, folders, role, size)) for role in _SAMPLED})


def import_sample(
    state: MailboxState, arrivals: Sequence[NewMessage], size: int, now: float
) -> list[Download]:
    """The same from an account that is being copied in, however many looks that takes."""
    if now - state.last_import > DAY:
        state.imported = {}
    state.last_import = now
    roles, chosen = {folder.id: folder.role for folder in state.folders}, {}
    for role in _SAMPLED:
        found = [
            _candidate(role, one, one.location) for one in arrivals if roles[one.location.folder] is role
        ]
        chosen[role] = heapq.nlargest(size - state.imported.get(role, 0), found)
        state.imported[role] = state.imported.get(role, 0) + len(chosen[role])
    return _mixed(chosen)


def _candidate(role: Role, message: MessageSummary | NewMessage, location: Location) -> Candidate:
    return Candidate(role is Role.GOOD and message.seen, message.received, location)


def _mixed(chosen: Mapping[Role, Sequence[Candidate]]) -> list[Download]:
    """Good mail first, and then both classes spread evenly: one class in a run would skew the model."""
    sample = [Download(_SAMPLED[role], one.location) for role in _SAMPLED for one in reversed(chosen[role])]
    rest = sample[1:]
    return sample[:1] + [rest[at] for at in interleaved([download.cause for download in rest])]


def _recent(session: MailboxReader, folders: Sequence[Folder], role: Role, size: int) -> Iterator[Candidate]:
    filled = [folder for folder in folders if folder.role is role and folder.counters.messages]
    filled.sort(key=lambda folder: (not is_inbox(folder.name), -folder.counters.messages))
    for folder in filled[:_FOLDERS_SAMPLED] if size else ():
        with suppress(FolderError):  # a sample can do without one folder
            session.examine(folder.name, folder.counters.validity)
            for message in session.summaries(session.uids(range(1, folder.counters.next_uid), 2 * size)):
                if not message.deleted:
                    yield _candidate(role, message, Location(folder.id, message.uid))


def due_to_settle(folders: Sequence[Folder], now: float) -> list[Folder]:
    """All that hold unsettled mail, as soon as one is due, so that their mail can be put in one order."""
    waiting = [f for f in folders if f.role in _SETTLED and f.unsettled_uid < f.counters.next_uid]
    # A time far ahead was set by a clock that has since been put right.
    return waiting if any(not now < f.settles_at < now + _SETTLES_WITHIN for f in waiting) else []


def choose_settled(
    session: MailboxReader, folders: Sequence[Folder], now: float, days: float
) -> list[Download]:
    """The mail that has become `days` old, in order of delivery. Moves each folder's marks past it."""
    ripe = [found for folder in folders for found in _settle(session, folder, now, days * DAY)]
    return [download for _, download in sorted(ripe, key=lambda found: (found[0], found[1].location))]


def _settle(
    session: MailboxReader, folder: Folder, now: float, wait: float
) -> Iterator[tuple[float, Download]]:
    """Moved mail keeps its date, so a folder's UIDs are not in order of delivery."""
    end, until, earliest = folder.counters.next_uid, now - wait, now + min(wait, _SETTLING_PAUSE)
    try:
        session.examine(folder.name, folder.counters.validity)
        messages = list(session.summaries(session.uids(range(folder.unsettled_uid, end), _SETTLING_READ)))
    except FolderError:
        folder.settles_at = earliest
        return
    for message in messages:
        chosen_before = message.uid < folder.scanned_uid and message.received <= folder.settled_until
        if until - _SETTLES_WITHIN < message.received <= until and not chosen_before and not message.deleted:
            yield message.received, Download(_SETTLED[folder.role], Location(folder.id, message.uid))
    # A date in the future must not be waited for.
    young = [message for message in messages if until < message.received < now + DAY]
    folder.unsettled_uid = min((message.uid for message in young), default=end)
    folder.settles_at = max(min((message.received for message in young), default=now) + wait, earliest)
    folder.scanned_uid, folder.settled_until = end, until
