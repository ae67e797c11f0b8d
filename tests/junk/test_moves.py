"""The logic of moves, with no sockets: a mailbox in memory stands behind the same calls as IMAP."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from milterd.classifier import Label
from milterd.config.durations import DAY
from milterd.config.imap import ImapSettings
from milterd.junk import changes, moves
from milterd.junk.changes import ChangeReader, align
from milterd.junk.folders import Counters, ListedFolder, find_roles
from milterd.junk.imap import MessageSummary
from milterd.junk.imap_state import MailboxState, Tracker
from milterd.junk.lessons import Provenance, judge

SETTINGS = ImapSettings(user_passwords_file="unread")
JUNK, GOOD = ("Junk", "Spam"), ("INBOX", "Archive", "Sent")


@dataclass(eq=False)
class Mail:
    number: int
    flagged: bool
    received: float
    folder: str | None = None
    believed_spam: bool = False  # it has been in Junk since it was last in a good folder
    meant: Label | None = None
    lesson: Label | None = None


@dataclass
class Box:
    validity: int
    next_uid: int = 1
    copies: dict[int, Mail] = field(default_factory=dict)
    deleted: set[int] = field(default_factory=set)


class Mailbox:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self.boxes: dict[str, Box] = {}
        self.skipped, self.flagged = Counter(), 0
        for name in (*JUNK, *GOOD, "Trash"):
            self.create(name)
        self.state, self.tracker, self.now, self.heads_read = MailboxState(), Tracker(), 1e9, 0
        self.poll()

    def create(self, name):
        self.boxes[name] = Box(next(self._numbers))

    def put(self, mail, name):
        box = self.boxes[name]
        box.copies[box.next_uid] = mail
        box.next_uid += 1

    def deliver(self, *, flagged=False, sieve=True):
        mail = Mail(next(self._numbers), flagged, self.now + 2, believed_spam=flagged and sieve)
        self.flagged += flagged
        mail.folder = "Junk" if flagged and sieve else "INBOX"
        self.put(mail, mail.folder)
        return mail

    def remove(self, mail, name, *, expunge=True):
        box = self.boxes[name]
        uid = min(uid for uid, copy in box.copies.items() if copy is mail and uid not in box.deleted)
        box.deleted.add(uid)
        if expunge:
            del box.copies[uid]

    def move(self, mail, target, *, expunge=True, between=lambda: None):
        source = mail.folder
        if target:
            self.put(mail, target)
        if target in JUNK and not mail.believed_spam:
            mail.believed_spam, mail.meant = True, Label.SPAM
        elif target in GOOD and mail.believed_spam:
            mail.believed_spam, mail.meant = False, Label.HAM
        between()
        self.remove(mail, source, expunge=expunge)
        mail.folder = target

    def expunge(self, name):
        box = self.boxes[name]
        box.copies = {uid: mail for uid, mail in box.copies.items() if uid not in box.deleted}

    def renumber(self, name):
        self.expunge(name)
        old = self.boxes[name]
        self.create(name)
        for mail in old.copies.values():
            self.put(mail, name)

    def examine(self, name, validity):
        self._open = self.boxes[name]
        assert self._open.validity == validity

    def uids(self, among, newest, *, deleted=False):
        found = [uid for uid in self._open.copies if uid in among][-newest:]
        return [uid for uid in found if not deleted or uid in self._open.deleted]

    def expunged(self, among, since):
        return sum(uid not in self._open.copies for uid in among)

    def summaries(self, uids, *, headers=False, heads=False):
        self.heads_read += len(uids)
        for uid in uids:
            mail = self._open.copies[uid]
            head = b"X-Spam-Flag: YES\r\n" * mail.flagged + b"X-Milterd-Stamp: %d\r\n\r\n" % mail.number
            yield MessageSummary(uid, mail.received, False, uid in self._open.deleted, len(head), head)

    def poll(self, after=60):
        """Returns the mail that taught a lesson."""
        self.now += after
        state, tracker = MailboxState.decode(self.state.encode()), Tracker.decode(self.tracker.encode())
        listing = [
            ListedFolder(name, "/", frozenset(), Counters(box.validity, box.next_uid, len(box.copies)))
            for name, box in self.boxes.items()
        ]
        steps = align(state, listing, find_roles(listing, SETTINGS))
        if (
            len(steps) == len(state.folders)
            and not any(step.changed for step in steps)
            and not tracker.is_waiting()
        ):
            return []
        found = ChangeReader(self, tracker, False, self.now - after, self.now).read(
            steps, first=not state.folders
        )
        found.flagged, self.flagged = self.flagged, 0
        moves.follow(tracker, found, self.now)
        state.folders = [step.now for step in steps]
        boxes, taught = {folder.id: self.boxes[folder.name] for folder in state.folders}, []
        for download in tracker.downloads():
            box, uid = boxes.get(download.location.folder, Box(0)), download.location.uid
            mail = None if download.is_rescue and uid in box.deleted else box.copies.get(uid)
            tracker.finish(download, found=bool(mail))
            if mail:
                provenance = Provenance(True, mail.flagged, False, mail.flagged, True, False)
                if not isinstance(lesson := judge(download.cause, provenance, set()), str):
                    mail.lesson = lesson[0]
                    taught.append(mail)
        self.state, self.tracker = state, tracker
        return taught


@pytest.mark.parametrize("seed", range(10))
def test_any_sequence_of_moves_ends_with_the_lessons_that_the_user_meant(seed):
    chance = random.Random(seed)
    lessons = sum(play(chance, looks=chance.choice((0.1, 0.4, 1))) for _ in range(40))
    assert lessons > 100


def play(chance, looks):
    mailbox, mail, lessons = Mailbox(), [], 0

    def poll():
        nonlocal lessons
        for taught in mailbox.poll():
            # Junked, rescued and deleted, all between two looks, leaves the traces of junked and deleted.
            hidden = taught.meant is Label.HAM and taught.folder in ("Trash", None)
            assert taught.lesson is taught.meant or hidden
            lessons += 1

    def poll_and_check():
        poll()
        for message in mail:
            # With no lesson, the user's last word agrees with our verdict: nothing is left to correct.
            agrees = message.meant is (Label.SPAM if message.flagged else Label.HAM)
            if message.meant is not None and message.folder in JUNK + GOOD:
                assert message.lesson is message.meant or (agrees and message.lesson is None)

    for step in range(60):
        kept = [message for message in mail if message.folder]
        roll = chance.random()
        if roll < 0.2 or not kept:
            mail.append(mailbox.deliver(flagged=chance.random() < 0.5))
        elif roll < 0.85:
            message = chance.choice(kept)
            target = chance.choice([name for name in (*JUNK, *GOOD, "Trash", None) if name != message.folder])
            caught_halfway = chance.random() < 0.2
            if caught_halfway:
                poll_and_check()
            between = poll if caught_halfway else lambda: None
            mailbox.move(message, target, expunge=chance.random() < 0.6, between=between)
        elif roll < 0.92:
            mailbox.expunge(chance.choice(list(mailbox.boxes)))
        elif roll < 0.96:
            poll_and_check()
            mailbox.renumber(name := chance.choice(list(mailbox.boxes)))
            if name not in JUNK:
                assert mailbox.poll() == []
        else:
            mailbox.expunge("Junk")
            poll_and_check()
            old = mailbox.boxes.pop("Junk")
            if chance.random() < 0.7:
                mailbox.boxes[f"Old {step}"] = old
            mailbox.create("Junk")
            for message in mail:
                message.folder = None if message.folder == "Junk" else message.folder
        if chance.random() < looks:
            poll_and_check()
    poll_and_check()
    assert mailbox.poll() == []
    return lessons


def test_a_copy_is_no_rescue_when_junk_is_emptied_days_later():
    mailbox = Mailbox()
    mail = mailbox.deliver(flagged=True)
    mailbox.poll()
    mailbox.put(mail, "Archive")
    mailbox.poll()
    mailbox.poll(after=2 * DAY)
    mailbox.remove(mail, "Junk")
    assert mailbox.poll() == []


def test_mail_that_sieve_files_in_two_folders_is_not_rescued_by_emptying_junk():
    mailbox = Mailbox()
    mail = mailbox.deliver(flagged=True)
    mailbox.put(mail, "INBOX")
    mailbox.poll()
    mailbox.poll(after=3600)
    mailbox.remove(mail, "Junk")
    assert mailbox.poll() == []


def test_an_original_left_in_the_inbox_is_not_rescued_by_emptying_junk():
    mailbox = Mailbox()
    mail = mailbox.deliver()
    mailbox.put(mail, "Junk")
    mailbox.poll()
    mailbox.remove(mail, "Junk")
    mailbox.poll()
    assert mail.lesson is Label.SPAM


def test_a_rename_done_by_moving_every_message_teaches_nothing():
    mailbox = Mailbox()
    mail = mailbox.deliver(flagged=True)
    mailbox.poll()
    mailbox.create("Old")
    mailbox.put(mail, "Old")
    del mailbox.boxes["Junk"]
    assert mailbox.poll() == []


def test_from_a_renamed_junk_folder_only_the_inbox_is_a_rescue():
    mailbox = Mailbox()
    tidied, wanted = mailbox.deliver(flagged=True), mailbox.deliver(flagged=True)
    mailbox.poll()
    mailbox.boxes["Old"] = mailbox.boxes.pop("Junk")
    mailbox.poll()
    tidied.folder = wanted.folder = "Old"
    mailbox.move(tidied, "Archive")
    mailbox.move(wanted, "INBOX")
    assert mailbox.poll() == [wanted]


def test_a_folder_renamed_to_a_junk_name_teaches_nothing_until_its_mail_moves():
    mailbox = Mailbox()
    mail = mailbox.deliver()
    mailbox.move(mail, "Archive")
    mailbox.poll()
    mailbox.boxes["Junk Mail"], mail.folder = mailbox.boxes.pop("Archive"), "Junk Mail"
    assert mailbox.poll() == []
    mailbox.move(mail, "INBOX")
    mailbox.poll()
    assert mail.lesson is Label.HAM


def test_where_nothing_files_flagged_mail_a_used_uid_in_junk_proves_no_rescue():
    mailbox = Mailbox()
    for _ in range(3):
        mailbox.deliver(flagged=True, sieve=False)
    assert mailbox.poll() == []
    mailbox.deliver(flagged=True, sieve=False)
    missed = mailbox.deliver()
    mailbox.move(missed, "Junk")
    mailbox.move(missed, None)
    assert mailbox.poll() == []


def test_flagged_mail_deleted_between_looks_vouches_for_no_other_message():
    mailbox = Mailbox()
    mailbox.move(mailbox.deliver(flagged=True), "Trash")
    mailbox.deliver(flagged=True, sieve=False)
    assert mailbox.poll() == []


def test_a_look_reads_only_what_is_new():
    mailbox = Mailbox()
    for n in range(400):
        mailbox.deliver(flagged=n % 2 == 0)
    mailbox.poll()
    mailbox.heads_read = 0
    mailbox.move(mailbox.deliver(), "Junk")
    assert len(mailbox.poll()) == mailbox.heads_read == 1


@pytest.fixture
def small_limits(monkeypatch):
    for module, name in ((moves, "JUNK_FOLLOWED"), (changes, "JUNK_FOLLOWED"), (moves, "OTHERS_FOLLOWED")):
        monkeypatch.setattr(module, name, 20)


@pytest.mark.usefixtures("small_limits")
def test_what_is_remembered_is_bounded_and_forgets_deleted_mail():
    mailbox = Mailbox()
    for _ in range(100):
        mailbox.deliver(flagged=True)
        deleted = mailbox.deliver(flagged=True)
        mailbox.poll()
        mailbox.move(deleted, None)
    mailbox.poll()
    assert len(mailbox.tracker.tracks) <= 40
    mailbox.deliver()
    mailbox.poll(after=31 * DAY)
    assert len(mailbox.tracker.tracks) <= 20


@pytest.mark.usefixtures("small_limits")
def test_flagged_mail_too_old_to_be_followed_is_still_rescued():
    mailbox = Mailbox()
    oldest, *_ = (mailbox.deliver(flagged=True) for _ in range(50))
    mailbox.poll()
    mailbox.move(oldest, "INBOX")
    assert mailbox.poll() == [oldest]


@pytest.mark.usefixtures("small_limits")
def test_new_uids_in_a_junk_folder_too_large_to_follow_teach_nothing():
    mailbox = Mailbox()
    for _ in range(50):
        mailbox.move(mailbox.deliver(), "Junk")
    mailbox.poll()
    box = mailbox.boxes["Junk"]
    box.copies = dict(reversed(box.copies.items()))
    mailbox.renumber("Junk")
    assert mailbox.poll() == []


def test_emptying_junk_vouches_for_no_flagged_mail_in_the_inbox():
    mailbox = Mailbox()
    filed = mailbox.deliver(flagged=True)
    mailbox.poll()
    mailbox.move(filed, None)
    mailbox.deliver(flagged=True, sieve=False)
    assert mailbox.poll() == []
