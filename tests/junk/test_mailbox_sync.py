"""What each thing that a user does teaches, against Dovecot."""

import re
import time

import pytest
from imapclient import DELETED

from milterd.checks.results import Result, Results
from milterd.classifier import Label
from milterd.filter.self_test import SELF_TEST_HEADER, self_test_mark
from milterd.junk import lessons, mailbox_sync, moves, teaching
from milterd.junk.imap import SWEPT_KEYWORD
from milterd.store.tallies import day_of
from tests.rigs.learning import HAM_CORRECTION, SPAM_CORRECTION, near_copy


def in_junk(site):
    """A message that Sieve filed on our flag, and that the learner has seen there."""
    raw = site.deliver(flagged=True)
    assert site.sync() == 0
    return raw


def junked(site):
    raw = site.deliver()
    site.move("INBOX", "Junk")
    assert site.sync() == 1
    return raw


def test_passed_mail_moved_to_junk_is_spam_once(site):
    raw = junked(site)
    assert site.lesson(raw) == SPAM_CORRECTION
    assert site.sync() == 0
    [taught] = site.status().lessons
    assert (taught.label, taught.origin, taught.folder, taught.uid) == ("spam", "correction", "Junk", 1)


def test_mail_that_we_never_saw_is_spam_when_it_turns_up_in_junk(site):
    site.append("Junk", raw := site.writer.write())
    site.sync()
    assert site.lesson(raw) == SPAM_CORRECTION


def test_our_own_filing_teaches_nothing_and_says_why(site):
    assert site.lesson(in_junk(site)) is None
    assert site.status().skipped[lessons.FILED_BY_US].count == 1


@pytest.mark.parametrize("target", ["INBOX", "Archive", "Sent", 'a[b "c" \\ é', "NIL"])
def test_a_move_out_of_junk_is_ham(site, target):
    raw = in_junk(site)
    if target not in ("INBOX", "Sent"):
        site.create(target)
    site.move("Junk", target)
    assert site.sync() == 1
    assert site.lesson(raw) == HAM_CORRECTION
    assert site.status().lessons[-1].folder == target


@pytest.mark.parametrize("delete", ["mark_deleted", "empty"])
def test_a_copy_is_a_rescue_only_once_its_original_is_deleted(site, delete):
    raw = junked(site)
    site.copy("Junk", "INBOX")
    assert site.sync() == 0
    getattr(site, delete)("Junk")
    assert site.sync() == 1
    assert site.lesson(raw) == HAM_CORRECTION


def test_a_copy_that_is_deleted_too_is_no_rescue(site):
    in_junk(site)
    site.copy("Junk", "INBOX")
    site.sync()
    site.mark_deleted("INBOX")
    site.empty("Junk")
    assert site.sync() == 0


def test_undeleting_the_original_takes_a_rescue_back(site):
    raw = in_junk(site)
    site.copy("Junk", "INBOX")
    site.mark_deleted("Junk")
    assert site.sync() == 1
    with site.client("Junk") as client:
        client.remove_flags([1], DELETED)
    site.deliver(flagged=True)
    site.sync()
    assert site.lesson(raw) == SPAM_CORRECTION


def test_a_rescue_before_any_look_counts(site):
    raw = site.deliver(flagged=True)
    site.move("Junk", "INBOX")
    site.sync()
    assert site.lesson(raw) == HAM_CORRECTION


def test_flagged_mail_that_nothing_filed_is_no_rescue(site):
    site.append("INBOX", site.scored(flagged=True))
    assert site.sync() == 0
    assert moves.NOT_THROUGH_JUNK in site.status().skipped
    site.move("INBOX", "Junk")  # as a client's own filter would, on our flag
    assert site.sync() == 0


def test_a_gap_in_junks_uids_is_no_rescue(site):
    site.dovecot.doveadm("mailbox", "update", "-u", site.user, "--min-next-uid", "2", "Junk")
    site.append("INBOX", site.scored(flagged=True))
    site.deliver(flagged=True)
    assert site.sync() == 0


@pytest.mark.parametrize("seen_in_junk", [True, False])
@pytest.mark.parametrize("before", [b"Return-Path:", b"\r\n\r\n"])
def test_a_rescue_by_a_client_that_adds_a_header_counts(site, before, seen_in_junk):
    raw = in_junk(site) if seen_in_junk else site.deliver(flagged=True)
    [copy] = site.dovecot.messages(site.user, "Junk")
    added = b"\r\nX-TUID: 5cS1" if before.isspace() else b"X-TUID: 5cS1\r\n"
    site.append("INBOX", copy.replace(before, added + before, 1))
    site.empty("Junk")
    site.sync()
    assert site.lesson(raw) == HAM_CORRECTION


def test_a_move_to_junk_and_on_to_trash_between_looks_is_spam(site):
    raw = site.deliver()
    site.sync()
    site.move("INBOX", "Junk")
    site.move("Junk", "Trash")
    site.sync()
    assert site.lesson(raw) == SPAM_CORRECTION
    site.move("Trash", "INBOX")
    site.sync()
    assert site.lesson(raw) == HAM_CORRECTION


@pytest.mark.parametrize("meanwhile", ["gap", "flagged", "junked", "another deleted"])
def test_mail_that_may_have_gone_straight_to_trash_is_no_correction(site, meanwhile):
    site.deliver()
    site.move("INBOX", "Trash")
    if meanwhile == "gap":
        site.dovecot.doveadm("mailbox", "update", "-u", site.user, "--min-next-uid", "2", "Junk")
    elif meanwhile == "flagged":
        site.deliver(flagged=True)
        site.filter.store.tallies.add({(day_of(time.time()), site.user, "flagged"): 1})
    else:
        site.deliver()
        site.move("INBOX", "Junk")
    site.move("Junk", "Trash") if meanwhile == "another deleted" else site.empty("Junk")
    assert site.sync() == 0


@pytest.mark.parametrize("keyword", ["[todo", "NIL", "UID", "a[b", "~"])
def test_any_legal_keyword_is_read(site, keyword):
    site.append("Junk", raw := site.writer.write(), flags=(keyword.encode(),))
    site.sync()
    assert site.lesson(raw) == SPAM_CORRECTION


def test_a_sweep_teaches_nothing_but_a_rescue_from_it_does(site):
    site.append("Junk", raw := site.scored(), flags=(SWEPT_KEYWORD.encode(),))
    assert site.sync() == 0
    site.move("Junk", "INBOX")
    site.sync()
    assert site.lesson(raw) == HAM_CORRECTION


def test_the_sites_own_mail_is_never_learned_as_spam(site):
    own = Results(route=Result("own"))
    site.append("Junk", site.scored(results=own))
    site.append("Trash", site.scored(results=own), age=3)
    assert site.sync() == 0
    assert site.status().skipped[lessons.OWN_MAIL].count == 2


def test_doctors_test_message_teaches_nothing(site):
    mark = self_test_mark(site.filter.store.secret, "<test@milterd.invalid>")
    headers = f"Message-ID: <test@milterd.invalid>\r\n{SELF_TEST_HEADER}: {mark}\r\n"
    site.deliver(site.writer.write(headers=headers), flagged=True)
    site.move("Junk", "INBOX")
    assert site.sync() == 0
    assert teaching.SELF_TEST in site.status().skipped


def test_the_last_word_stands_however_often_it_changes(site):
    raw = in_junk(site)
    for _ in range(2):
        site.move("Junk", "INBOX")
        site.sync()
        assert site.lesson(raw) == HAM_CORRECTION
        site.move("INBOX", "Junk")
        site.sync()
        assert site.lesson(raw) == SPAM_CORRECTION


def test_a_slip_undone_between_looks_teaches_nothing(site):
    site.deliver()
    site.move("INBOX", "Junk")
    site.move("Junk", "INBOX")
    assert site.sync() == 0


@pytest.mark.parametrize("target", [None, "Trash", "Trash/Old", "Gelöschte Elemente", "Spam", "All Mail"])
def test_emptying_junk_teaches_nothing_and_earlier_lessons_stand(site, target):
    raw = junked(site)
    in_junk(site)
    if target not in (None, "Trash"):
        site.create(target)
    site.move("Junk", target) if target else site.empty("Junk")
    assert site.sync() == 0
    assert site.lesson(raw) == SPAM_CORRECTION


@pytest.mark.parametrize("seen_in_junk", [True, False])
def test_spam_deleted_and_then_restored_to_the_inbox_is_ham(site, seen_in_junk):
    raw = in_junk(site) if seen_in_junk else site.deliver(flagged=True)
    site.move("Junk", "Trash")
    assert site.sync() == 0
    site.move("Trash", "INBOX")
    site.sync()
    assert site.lesson(raw) == HAM_CORRECTION


@pytest.mark.parametrize("name", ["Old mail", "Trash/Junk", "Spam"])
def test_renaming_junk_teaches_nothing_and_the_new_one_works(site, name):
    raw = junked(site)
    in_junk(site)
    site.deliver(flagged=True)
    with site.client() as client:
        client.rename_folder("Junk", name)
    assert site.sync() == 0
    assert site.lesson(raw) == SPAM_CORRECTION
    assert site.lesson(junked(site)) == SPAM_CORRECTION


def test_a_move_into_a_recreated_junk_counts(site):
    in_junk(site)
    with site.client() as client:
        client.delete_folder("Junk")
    assert site.lesson(junked(site)) == SPAM_CORRECTION


def test_new_uids_everywhere_teach_nothing(make_site):
    site = make_site(imap="sample = 0")
    site.append("Junk", site.writer.write())
    site.sync()
    site.deliver(flagged=True)
    site.move("Junk", "INBOX")
    site.sync()
    in_junk(site)
    site.append("Junk", site.writer.write())
    site.sync()
    site.dovecot.lose_indexes(site.user)
    with site.client() as client:
        assert client.folder_status("Junk")[b"UIDVALIDITY"] > 2_000_000_000
    assert site.sync() == 0
    assert teaching.ALREADY_LEARNED not in site.status().skipped


def test_the_same_spam_sent_again_is_no_rescue(site):
    raw = junked(site)
    site.empty("Junk")
    site.dovecot.deliver(site.user, raw)
    assert site.sync() == 0


def test_a_forged_message_id_undoes_nothing(site):
    raw = junked(site)
    site.empty("Junk")
    identifier = re.search(rb"Message-ID: .*", raw)[0]
    site.append("INBOX", re.sub(rb"Message-ID: .*", identifier, site.writer.write()))
    assert site.sync() == 0
    assert site.lesson(raw) == SPAM_CORRECTION


def with_stolen_stamp(site):
    stamp = re.search(r"X-Milterd-Stamp: .*\n", site.scored(flagged=True).decode())[0]
    return site.writer.write("pills", f"X-Spam-Flag: YES\r\n{stamp}")


def test_a_stolen_stamp_makes_no_rescue(site):
    site.deliver(flagged=True)
    site.empty("Junk")
    site.append("INBOX", with_stolen_stamp(site))
    assert site.sync() == 0
    assert lessons.NOT_FLAGGED_BY_US in site.status().skipped


def test_a_stolen_stamp_does_not_shield_spam_from_a_correction(site):
    site.append("Junk", raw := with_stolen_stamp(site))
    site.sync()
    assert site.lesson(raw) == SPAM_CORRECTION


def test_good_mail_replayed_with_a_forged_flag_is_not_learned_as_spam(site):
    site.dovecot.deliver(site.user, b"X-Spam-Flag: YES\r\n" + site.scored())
    site.filter.learn(known := site.writer.write(), Label.HAM, site.user)
    site.dovecot.deliver(site.user, b"X-Spam-Flag: YES\r\n" + known)
    assert site.sync() == 0
    assert site.status().skipped[lessons.FILED_BY_ANOTHER].count == 2


def test_mail_that_sieve_filed_on_its_senders_own_flag_is_no_correction(site):
    site.dovecot.deliver(
        site.user, site.writer.write(headers="X-Spam-Flag: YES\r\n"), with_stolen_stamp(site)
    )
    assert site.sync() == 0
    assert site.status().skipped[lessons.FILED_BY_ANOTHER].count == 2


def test_an_upstream_verdict_does_not_hide_a_move(site):
    raw = site.deliver(site.writer.write(headers="X-Spam-Status: Yes, score=6\r\n"))
    site.move("INBOX", "Junk")
    site.sync()
    assert site.lesson(raw) == SPAM_CORRECTION


def test_beside_another_filter_its_filing_is_no_correction_but_moves_are(make_site):
    site = make_site(toml="[bayes]\nflag = false")
    site.sync()
    filed = site.writer.write(headers="X-Spam-Flag: YES\r\n")
    site.deliver(filed)
    site.append("Junk", site.writer.write(headers="X-Spam: Yes\r\n"))
    assert site.sync() == 0
    site.move("Junk", "INBOX")
    assert site.sync() == 2
    site.empty("INBOX")
    missed = site.deliver(flagged=True)  # our verdict files nothing
    site.move("INBOX", "Junk")
    site.sync()
    assert (site.lesson(filed), site.lesson(missed)) == (HAM_CORRECTION, SPAM_CORRECTION)


def test_settings_choose_the_folders(make_site):
    site = make_site(imap='junk_folders = "nasty"\ntrash_folders = ["Gone"]')
    site.create("Nasty", "Gone")
    site.sync()
    site.append("Junk", site.writer.write())
    site.append("Nasty", site.writer.write())
    assert site.sync() == 1
    site.move("Nasty", "Gone")
    assert site.sync() == 0


def test_a_login_name_maps_to_its_model_as_a_recipient_does(make_site, tmp_path):
    site = make_site(imap="", toml='[addresses]\naliases = "virtual"')
    (tmp_path / "virtual").write_text(f"{site.user} owner@example.org\n")
    site.configure(toml='[addresses]\naliases = "virtual"', users=[site.user.upper(), site.user])
    site.sync()
    assert site.lesson(junked(site), "owner@example.org") == SPAM_CORRECTION


def test_a_message_past_the_size_limit_is_skipped_with_its_reason(site, monkeypatch):
    monkeypatch.setattr(mailbox_sync, "MESSAGE_BYTES", 100_000)
    site.deliver(site.writer.write() + b"filler\r\n" * 20_000, flagged=True)
    assert site.sync() == 0
    assert mailbox_sync.TOO_LARGE in site.status().skipped


def test_large_flagged_mail_keeps_its_stamp(site):
    site.deliver(site.writer.write() + (b"x" * 70 + b"\r\n") * 40_000, flagged=True)
    assert site.sync() == 0
    assert lessons.FILED_BY_US in site.status().skipped


def test_a_large_move_is_learned_whole_over_several_turns(site, monkeypatch):
    monkeypatch.setattr(mailbox_sync, "_TURN_SECONDS", 0)
    site.append("Junk", *(site.scored() for _ in range(270)))
    assert site.sync() == 270


def test_the_mailbox_is_only_read(site):
    def contents():
        found = {}
        with site.dovecot.client(site.user) as client:
            for *_, name in client.list_folders():
                client.select_folder(name, readonly=True)
                found[name] = client.fetch(client.search(), ["FLAGS", "BODY.PEEK[]"])
        return found

    site.deliver()
    site.append("Junk", site.writer.write(), flags=(DELETED,))
    site.append("Junk", site.writer.write())
    before = contents()
    assert site.sync() == 2
    assert contents() == before


def test_no_text_from_a_message_is_stored(site):
    subject = re.search(rb"Subject: (\w+)", junked(site))[1]
    stored = b"".join(file.read_bytes() for file in site.folder.glob("counts.db*"))
    assert site.user.encode() in stored
    assert subject not in stored


@pytest.fixture
def trained(make_site):
    site = make_site(users=2)
    site.filter.train(site.writer.lessons(200))
    site.sync()
    return site


def test_one_move_catches_a_near_copy_for_that_user_alone(trained):
    copy = near_copy(junked(trained))
    assert trained.probability(copy, trained.user) >= 0.9
    assert trained.probability(copy, trained.users[1]) < 0.5


def test_one_rescue_lets_a_near_copy_through(trained):
    copy = near_copy(trained.deliver(trained.writer.write("pills"), flagged=True))
    assert trained.probability(copy, trained.user) > 0.9
    trained.move("Junk", "INBOX")
    trained.sync()
    assert trained.probability(copy, trained.user) < 0.5


def test_twenty_moves_do_not_spill_onto_good_mail(trained):
    trained.append("Junk", *(trained.writer.write() for _ in range(20)))
    assert trained.sync() == 20
    assert max(trained.probability(trained.writer.write(), trained.user) for _ in range(200)) < 0.9


def test_junking_a_thousand_good_messages_flags_nothing_for_others(trained):
    good = [trained.writer.write() for _ in range(1000)]
    trained.append("Junk", *map(trained.scored, good))
    assert trained.sync() == 1000
    others = [*map(near_copy, good[::10]), *(trained.writer.write() for _ in range(100))]
    assert max(trained.probability(raw, trained.users[1]) for raw in others) < 0.9
