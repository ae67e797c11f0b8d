"""Lessons without a move: the sample at first sight, and settled mail."""

import time
from collections import Counter

import pytest
from imapclient import ANSWERED, SEEN

from milterd.classifier import Label
from milterd.filter import Behaviour, Origin
from tests.rigs.learning import HAM_CORRECTION, SPAM_CORRECTION


def test_a_mailbox_seen_for_the_first_time_makes_the_filter_work(make_site):
    site = make_site()
    site.append("INBOX", *(site.writer.write("work") for _ in range(60)), flags=(SEEN,))
    site.append("Junk", *(site.writer.write("pills") for _ in range(60)))
    assert site.sync() == 120
    assert site.probability(site.writer.write("pills"), site.user) > 0.9
    assert site.probability(site.writer.write("work"), site.user) < 0.1
    assert site.sync() == 0


def test_the_sample_is_bounded_recent_and_interleaved(make_site):
    site = make_site(imap="sample = 4")
    site.create("Archive")
    good, junk = ([site.writer.write(topic) for _ in range(12)] for topic in ("work", "pills"))
    site.append("Archive", *good[:8], flags=(SEEN,), age=400)
    site.append("INBOX", *good[8:], flags=(SEEN,), age=3)
    site.append("INBOX", site.writer.write("pills"))
    site.append("Junk", *junk)
    for folder in ("Sent", "Drafts", "Trash"):
        site.append(folder, site.writer.write(), flags=(SEEN,))
    assert site.sync() == 8
    assert [lesson.label for lesson in site.status().lessons] == ["ham", "spam"] * 4
    assert {site.lesson(raw) for raw in good[8:]} == {(Label.HAM, Origin.SAMPLE)}
    assert {site.lesson(raw) for raw in junk[8:]} == {(Label.SPAM, Origin.SAMPLE)}


def test_at_first_sight_a_stamp_still_tells_a_move_from_our_filing(make_site):
    site = make_site()
    moved = site.deliver()
    site.move("INBOX", "Junk")
    site.deliver(flagged=True)
    site.append("INBOX", site.scored(flagged=True))
    assert site.sync() == 1
    assert site.lesson(moved) == SPAM_CORRECTION


def test_old_junk_outside_the_sample_can_be_rescued(make_site):
    site = make_site(imap="sample = 0")
    site.append("Junk", raw := site.writer.write(), age=200)
    assert site.sync() == 0
    site.move("Junk", "INBOX")
    site.sync()
    assert site.lesson(raw) == HAM_CORRECTION


def test_spamassassins_wrapper_is_not_learned_but_the_message_inside(make_site):
    site = make_site()
    inside = site.writer.write("pills")
    site.append(
        "Junk",
        b'X-Spam-Flag: YES\r\nContent-Type: multipart/mixed; boundary="b"\r\n\r\n--b\r\n\r\nA report.\r\n'
        b"--b\r\nContent-Type: message/rfc822; x-spam-type=original\r\n\r\n%b\r\n--b--\r\n" % inside,
    )
    assert site.sync() == 1
    assert site.lesson(inside) == (Label.SPAM, Origin.SAMPLE)


def test_an_account_that_is_copied_in_is_one_sample_of_both_classes(make_site):
    site = make_site(imap="sample = 70")
    site.sync()
    good, junk = ([site.writer.write(topic) for _ in range(120)] for topic in ("work", "pills"))
    site.append("INBOX", *good[:60], flags=(SEEN,))
    site.sync()
    site.append("INBOX", *good[60:], flags=(SEEN,))
    site.append("Junk", *junk)
    site.sync()
    assert Counter(map(site.lesson, good)) == {(Label.HAM, Origin.SAMPLE): 70, None: 50}
    assert Counter(map(site.lesson, junk)) == {(Label.SPAM, Origin.SAMPLE): 70, None: 50}


def test_old_mail_that_is_moved_in_bulk_is_no_import(make_site):
    site = make_site(imap="sample = 0")
    site.append("INBOX", *(mail := [site.writer.write() for _ in range(60)]))
    site.sync()
    site.move("INBOX", "Junk")
    site.sync()
    assert set(map(site.lesson, mail)) == {SPAM_CORRECTION}


@pytest.fixture
def observed(site, monkeypatch):
    """Each message's identity and behaviour, as the filter is told them."""
    told, observe = [], site.filter.observe

    def recording(reading, user, behaviour, origin):
        told.append((reading.identity, behaviour))
        return observe(reading, user, behaviour, origin)

    monkeypatch.setattr(site.filter, "observe", recording)
    return told


def days_pass(monkeypatch, days):
    later = time.time() + days * 86_400
    monkeypatch.setattr(time, "time", lambda: later)


def test_all_delivered_mail_is_observed_once_in_order_of_delivery(site, observed, monkeypatch):
    site.create("Archive")
    fates = [
        ("Archive", False, (SEEN, ANSWERED), Behaviour.ANSWERED),
        ("Junk", True, (SEEN,), Behaviour.LEFT_IN_JUNK),
        ("INBOX", False, (SEEN,), Behaviour.READ),
        ("Trash", False, (SEEN,), Behaviour.READ_AND_DELETED),
        ("INBOX", False, (), Behaviour.UNREAD),
        ("Trash", True, (), Behaviour.LEFT_IN_JUNK),
        ("Trash", False, (), Behaviour.DELETED_UNREAD),
    ]
    expected = []
    for number, (folder, flagged, flags, behaviour) in enumerate(fates):
        site.append(folder, raw := site.scored(flagged=flagged), flags=flags, age=0.1 * (number + 1))
        expected.insert(0, (site.filter.read(raw).identity, behaviour))
    site.sync()
    assert observed == []
    days_pass(monkeypatch, 2)
    site.sync()
    site.sync()
    assert observed == expected


def test_young_mail_holds_up_no_older_mail_behind_it(site, observed, monkeypatch):
    site.append("INBOX", site.scored(), flags=(SEEN,))
    site.append("INBOX", site.scored(), age=3)
    site.sync()
    assert [behaviour for _, behaviour in observed] == [Behaviour.UNREAD]
    days_pass(monkeypatch, 2)
    site.sync()
    assert [behaviour for _, behaviour in observed] == [Behaviour.UNREAD, Behaviour.READ]


def test_only_mail_that_is_where_its_stamp_sent_it_is_observed(site, observed):
    site.append("INBOX", site.writer.write(), site.scored(flagged=True), age=3)
    site.append("Trash", site.writer.write(), age=3)
    site.append("Sent", site.scored(), age=3)
    assert site.sync() == 0
    assert observed == []


def test_a_move_replaces_an_observation_and_is_not_replaced_by_one(site):
    site.append("INBOX", raw := site.scored(), flags=(SEEN, ANSWERED), age=3)
    site.sync()
    assert site.lesson(raw) == (Label.HAM, Origin.SETTLED)
    site.move("INBOX", "Junk")
    site.sync()
    site.move("Junk", "Trash")
    site.sync()
    assert site.lesson(raw) == SPAM_CORRECTION


def test_other_lessons_do_not_push_a_correction_out_of_the_status(make_site):
    site = make_site()
    site.filter.train(site.writer.lessons(20))
    site.append("Junk", site.scored(), *(site.writer.write("pills") for _ in range(40)))
    site.sync()
    assert [lesson.origin for lesson in site.status().lessons] == ["correction"] + ["sample"] * 19
