"""Lessons without a move: the sample at first sight, and settled mail."""

import time

import pytest
from imapclient import SEEN

from milterd.classifier import Label
from milterd.filter import Origin
from milterd.junk import routine
from tests.rigs.learning import HAM_CORRECTION, SPAM_CORRECTION


def test_a_mailbox_seen_for_the_first_time_makes_the_filter_work(make_site):
    site = make_site()
    site.append("INBOX", *(site.writer.write("work") for _ in range(60)))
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
    assert [lesson.label for lesson in site.status().lessons] in (["spam", "ham"] * 4, ["ham", "spam"] * 4)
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


def leave_mail(site, age):
    """Read good mail, unread good mail, and filed spam."""
    read, unread, spam = site.scored(), site.scored(), site.scored(flagged=True)
    site.append("INBOX", read, flags=(SEEN,), age=age)
    site.append("INBOX", unread, age=age)
    site.append("Junk", spam, flags=(SEEN,), age=age)
    return read, unread, spam


def rescue_one(site):
    site.append("Junk", site.scored(flagged=True), age=8)
    with site.client("Junk") as client:
        client.move(client.search()[-1:], "INBOX")
    assert site.sync() == 1


def test_mail_left_in_place_settles_only_once_the_user_shows_attention(site):
    read, unread, spam = leave_mail(site, age=8)
    assert site.sync() == site.sync() == 0
    rescue_one(site)
    assert site.sync() == 2
    assert site.lesson(read) == (Label.HAM, Origin.SETTLED)
    assert site.lesson(spam) == (Label.SPAM, Origin.SETTLED)
    assert site.lesson(unread) is None
    assert routine.UNREAD in site.status().skipped
    assert site.sync() == 0


def test_junk_does_not_settle_for_a_user_who_never_looks_in_it(site):
    read, _, spam = leave_mail(site, age=8)
    site.append("Junk", site.scored())
    site.sync()
    site.sync()
    assert (site.lesson(read), site.lesson(spam)) == ((Label.HAM, Origin.SETTLED), None)


def test_young_mail_waits_and_then_settles(site, monkeypatch):
    leave_mail(site, age=1)
    rescue_one(site)
    assert site.sync() == 0
    later = time.time() + 7 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert site.sync() == 2


def test_attention_lapses(site, monkeypatch):
    leave_mail(site, age=1)
    rescue_one(site)
    later = time.time() + 31 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert site.sync() == 0


@pytest.mark.parametrize(("site_ham", "sampled"), [(0, 5), (40, 50)])
def test_with_no_good_mail_only_a_little_junk_is_sampled(make_site, site_ham, sampled):
    site = make_site()
    site.filter.train(site.writer.lessons(site_ham))
    site.append("Junk", *(site.writer.write("pills") for _ in range(80)))
    assert site.sync() == sampled


def test_routine_lessons_do_not_push_a_correction_out_of_the_status(make_site):
    site = make_site()
    site.filter.train(site.writer.lessons(20))
    site.append("Junk", site.scored(), *(site.writer.write("pills") for _ in range(40)))
    site.sync()
    assert [lesson.origin for lesson in site.status().lessons] == ["correction"] + ["sample"] * 19
