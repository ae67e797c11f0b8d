"""Choose the mail that teaches without a move: a sample at first sight, and mail that has settled."""

import heapq
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from milterd.filter.order import interleaved
from milterd.junk.folders import Role, is_inbox
from milterd.junk.imap import FolderError, Session, Summary
from milterd.junk.memory import DAY, Errand, Folder, Place, Reason, Spot

ATTENTION_LASTS = 30 * DAY
_FOLDERS_SAMPLED = 20
_SETTLING_READ = 2_000
_SETTLING_LEARNED = 200
_SETTLING_PAUSE = 3_600

UNREAD = "left unread, so it may be missed spam"
UNCHECKED = "left in Junk, with no rescue since to show that the user looked there"


def choose_sample(session: Session, folders: Sequence[Folder], size: int, site_ham: int) -> list[Errand]:
    """Up to `size` of each class, spread evenly: one class in a run would skew the model."""
    good = _recent(session, folders, Role.GOOD, size)
    # With next to no good mail, all that Junk would teach is that mail is spam.
    most = min(size, 50 + 4 * len(good), 5 + 2 * (len(good) + site_ham))
    junk = _recent(session, folders, Role.JUNK, most)
    errands = [Errand(Reason.SAMPLE_JUNK, spot) for spot in reversed(junk)]
    errands += [Errand(Reason.SAMPLE_GOOD, spot) for spot in reversed(good)]
    return [errands[at] for at in interleaved([errand.reason for errand in errands])]


def _recent(session: Session, folders: Sequence[Folder], role: Role, size: int) -> list[Spot]:
    """The best first: the newest, and of good mail what has been read."""
    filled = [folder for folder in folders if folder.role is role and folder.counters.messages]
    filled.sort(key=lambda folder: (not is_inbox(folder.name), -folder.counters.messages))
    ranked = []
    for folder in filled[:_FOLDERS_SAMPLED]:
        with suppress(FolderError):  # a sample can do without one folder
            session.examine(folder.name, folder.counters.validity)
            ranked += [
                (role is Role.GOOD and message.seen, message.received, Spot(folder.id, message.uid))
                for message in session.summaries(session.uids(range(1, folder.counters.next_uid), 2 * size))
                if not message.deleted
            ]
    return [spot for *_, spot in heapq.nlargest(size, ranked)]


def due_to_settle(place: Place, now: float) -> list[Folder]:
    """None for a user who corrects nothing: what they leave alone would only repeat our mistakes."""
    if now - place.last_correction > ATTENTION_LASTS:
        return []
    return [
        folder
        for folder in place.folders
        if folder.role in (Role.JUNK, Role.GOOD)
        and folder.unsettled_uid < folder.counters.next_uid
        and folder.settles_at <= now
    ]


def choose_settled(
    session: Session, folder: Folder, place: Place, now: float, days: float
) -> tuple[list[Errand], Counter[str]]:
    """Moves `folder`'s mark past the mail that is `days` old. Returns its errands, and what was skipped."""
    end, wait = folder.counters.next_uid, days * DAY
    among = range(folder.unsettled_uid, min(end, folder.unsettled_uid + _SETTLING_READ))
    folder.unsettled_uid = among.stop
    ripe: list[Summary] = []
    with suppress(FolderError):
        session.examine(folder.name, folder.counters.validity)
        for message in session.summaries(session.uids(among, _SETTLING_READ)):
            # A date in the future must not hold up the mail behind it.
            if now - wait < message.received < now + DAY:
                folder.unsettled_uid = message.uid
                folder.settles_at = max(message.received + wait, now + min(wait, _SETTLING_PAUSE))
                break
            if not message.deleted and now - wait - ATTENTION_LASTS < message.received <= now:
                ripe.append(message)
    if folder.role is Role.JUNK:
        # Not \Seen, which many Sieve rules set as they file.
        checked = [message for message in ripe if message.received <= place.last_rescue]
        reason, doubt = Reason.SETTLED_JUNK, UNCHECKED
    else:
        checked = [message for message in ripe if message.seen]
        reason, doubt = Reason.SETTLED_GOOD, UNREAD
    errands = [Errand(reason, Spot(folder.id, message.uid)) for message in checked[-_SETTLING_LEARNED:]]
    return errands, +Counter({doubt: len(ripe) - len(checked)})
