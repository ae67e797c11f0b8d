"""What the pages' buttons do, on a real Dovecot."""

import io
import re

import pytest

from milterd.store.history import Action, Copy, Details, Search
from milterd.store.preferences import Preferences
from tests.rigs.dovecot import Dovecot
from tests.rigs.helpdesk import OWN_MAIL, RecordingSite, Visitor, words
from tests.rigs.learning import HAM_CORRECTION, SPAM_CORRECTION
from tests.rigs.mail import campaign, message, wrapped


def corrections(site):
    return {kind: number for _, _, kind, number in site.filter.store.tallies.since("")}


def test_not_spam_moves_and_teaches_once_though_the_learner_sees_the_move(trained, alice):
    trained.sync()
    copy = trained.receive(raw := trained.writer.write("pills"))
    trained.sync()
    assert "Why it went to Junk" in words(alice.get(f"/mail/{copy.name}"))
    assert "Moved to the inbox" in words(alice.post(f"/mail/{copy.name}/ham"))
    assert (trained.counts(), trained.lesson(raw)) == ((1, 0), HAM_CORRECTION)
    assert "Moved" not in words(alice.post(f"/mail/{copy.name}/ham"))
    assert (trained.sync(), corrections(trained)) == (0, {"rescued": 1})
    assert copy.details.subject in words(alice.get("/mail", show="rescued"))
    assert copy.details.subject in words(alice.get("/filter"))


def test_spam_finds_the_message_in_any_folder_and_leaves_it_unread(trained, alice):
    trained.sync()
    copy = trained.receive(raw := trained.writer.write("work"))
    trained.create("Kept")
    trained.move("INBOX", "Kept")
    trained.receive(raw.replace(b"\r\n\r\n", b"\r\n\r\nWith the same Message-ID "))
    assert "Moved to Junk" in words(alice.post(f"/mail/{copy.name}/spam"))
    assert (trained.counts(), trained.lesson(raw)) == ((1, 1), SPAM_CORRECTION)
    assert (trained.sync(), corrections(trained)) == (0, {"missed": 1})
    with trained.client("Junk") as client:
        assert len(client.search("UNSEEN")) == 1


def test_a_move_in_the_mail_program_shows_in_the_history(site, alice):
    site.sync()
    site.receive(message())
    site.move("INBOX", "Junk")
    site.sync()
    assert "moved to Junk Not spam" in words(alice.get("/mail"))


def test_a_button_on_mail_that_is_gone_says_so_and_teaches_nothing(site, alice):
    copy = site.receive(raw := message())
    site.empty("INBOX")
    assert "no longer in the mailbox" in words(alice.post(f"/mail/{copy.name}/spam"))
    assert site.lesson(raw) is None


def test_spam_makes_a_subscribed_junk_folder_for_a_user_who_has_none(tmp_path):
    with Dovecot(special_folders="  prefix = INBOX/\n") as dovecot:
        site = RecordingSite(dovecot, tmp_path)
        copy, visitor = site.receive(message()), Visitor(site.pages())
        visitor.log_in(site.user)
        visitor.post(f"/mail/{copy.name}/spam")
        assert len(dovecot.messages(site.user, "INBOX/Junk")) == 1
        with site.client() as client:
            assert "INBOX/Junk" in [name for _, _, name in client.list_sub_folders()]
    assert "cannot be reached" in words(visitor.post(f"/mail/{copy.name}/ham"))
    assert Visitor(site.pages()).log_in(site.user).status_code == 503
    site.close()


def test_always_allow_and_always_block_decide_the_next_message(trained, alice):
    def spam():
        return re.sub(rb"From: .*", b"From: Ann <ann@firm.example>\r", trained.writer.write("pills"), count=1)

    copy = trained.receive(spam())
    alice.post(f"/mail/{copy.name}/allow")
    assert (copy.outcome, trained.receive(spam()).outcome) == ("flagged", "passed")
    assert trained.receive(spam(), trained.users[1]).outcome == "flagged"
    alice.post(f"/mail/{copy.name}/block")
    blocked = trained.receive(message(sender="ann@firm.example"))
    assert blocked.outcome == "flagged"
    assert "ann@firm.example is on your deny list." in words(alice.get(f"/mail/{blocked.name}"))


@pytest.mark.parametrize("sender", ["*@bank.example", "bank.example", "a@*.example"])
def test_a_sender_cannot_make_a_button_list_a_whole_domain(site, alice, sender):
    copy = site.receive(message(sender=f"<{sender}>"))
    assert "no plain sender" in words(alice.post(f"/mail/{copy.name}/allow"))
    assert site.filter.store.preferences.of(site.user) == Preferences()


def test_allowing_a_forged_sender_lets_no_forgery_in(site, alice):
    details = Details(sender="service@bank.example", is_disputed=True)
    site.filter.store.history.add([copy := Copy(10**18, site.user, "flagged", b"x", details)])
    alice.post(f"/mail/{copy.name}/allow")
    assert site.filter.store.preferences.of(site.user) == Preferences(allow=("service@bank.example",))


def test_my_filter_edits_lists_strictness_and_filing(site, alice):
    alice.post("/filter/allow", entry=" Ann@Firm.Example ")
    alice.post("/filter/block", entry="shop.example")
    alice.post("/filter/block", entry="other.example")
    alice.post("/filter/block", remove="other.example")
    alice.post("/filter/settings", threshold="0.7", filing="mark")
    assert "is not a domain" in words(alice.post("/filter/allow", entry="two words"))
    assert "must be a number" in words(alice.post("/filter/settings", threshold="nan", filing="file"))
    expected = Preferences(
        allow=("ann@firm.example",), deny=("shop.example",), threshold=0.7, files_spam=False
    )
    assert site.filter.store.preferences.of(site.user) == expected
    assert re.findall(r'value="([^"]*)" checked', alice.get("/filter").text) == ["0.7", "mark"]


def test_older_mail_is_a_page_away(site, alice):
    assert "No mail yet" in words(alice.get("/mail"))
    copies = [Copy(10**18 + n, site.user, "passed", b"", Details(subject=f"Number {n}.")) for n in range(50)]
    site.filter.store.history.add(copies)
    first = alice.get("/mail", q="number")
    second = alice.get(re.search(r'href="([^"]*)">Older', first.text)[1].replace("&amp;", "&"))
    assert re.findall(r"Number (\d+)\.", first.text + second.text) == [str(n) for n in reversed(range(50))]
    assert "No such mail" in words(alice.get("/mail", q="absent"))


def test_an_administrator_blocks_a_campaign_and_sweeps_the_ticked_copies(site, administrator):
    first, second = (site.receive(message(sender="x@campaign.example"), user) for user in site.users[:2])
    assert administrator.post(f"/admin/campaign/{first.name}/block").request.path == "/admin/sweep"
    assert "2 messages would be flagged" in words(administrator.post("/admin/sweep", q="campaign"))
    assert "Moved 0 messages" in words(administrator.post("/admin/sweep", move=""))
    assert "Moved 1 message to" in words(administrator.post("/admin/sweep", move="", copy=second.name))
    assert [site.counts(user) for user in site.users[:2]] == [(1, 0), (0, 1)]


def test_teaching_a_campaign_leads_to_the_sweep_once_it_is_enough(trained, administrator):
    copies = [trained.receive(campaign("parcel", number)) for number in range(8)]
    assert {copy.outcome for copy in copies} == {"passed"}
    for copy in copies:
        page = administrator.post(f"/admin/campaign/{copy.name}/teach")
        assert ("not yet enough" in words(page)) == (page.request.path == "/admin/history")
    assert page.request.path == "/admin/sweep"
    assert "8 messages would be flagged" in words(administrator.post("/admin/sweep"))


def test_check_explains_a_pasted_or_saved_message_and_keeps_nothing(trained, administrator):
    raw, before = trained.writer.write("pills"), trained.filter.store.ledger.position()
    assert "Looks like spam" in words(administrator.post("/admin/check", message="\r\n" + raw.decode()))
    assert "Looks like spam" in words(administrator.post("/admin/check", file=(io.BytesIO(raw), "a.eml")))
    assert "There was no message" in words(administrator.post("/admin/check", message=" "))
    assert "No mail yet" in words(administrator.get("/admin/history"))
    assert trained.filter.store.ledger.position() == before


def test_the_overview_names_a_mailbox_that_cannot_be_read(site, administrator):
    site.configure(users=[*site.users, "gone@example.org"])
    site.reports()
    assert "gone@example.org Login failed" in words(administrator.get("/admin"))


def test_spam_moves_a_colleagues_mail_and_learns_nothing_from_it(trained, alice):
    copy = trained.receive(raw := trained.writer.write("work"), results=OWN_MAIL)
    assert "Moved to Junk. It was sent from this site" in words(alice.post(f"/mail/{copy.name}/spam"))
    assert (trained.counts(), trained.lesson(raw)) == ((0, 1), None)


@pytest.mark.parametrize("by_button", [True, False], ids=["button", "mail program"])
def test_beside_spamassassin_a_correction_teaches_what_is_inside_its_wrapper(site, by_button):
    site.configure(toml="[dkim]\nverify = false\n[bayes]\nflag = false")
    site.filter.config = site.config
    site.sync()
    original = site.writer.write("pills")
    copy = site.receive(wrapper := wrapped(original).replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    site.sync()
    if by_button:
        (alice := Visitor(site.pages())).log_in(site.user)
        alice.post(f"/mail/{copy.name}/spam")
    else:
        site.move("INBOX", "Junk")
    site.sync()
    assert (site.lesson(original), site.lesson(wrapper)) == (SPAM_CORRECTION, None)
    assert [row.action for row in site.filter.store.history.search(Search(), 9)] == [Action.JUNKED]


def test_a_rule_in_the_mail_program_that_files_marked_spam_makes_no_correction(trained):
    trained.filter.store.preferences.put_settings(trained.user, None, files_spam=False)
    trained.sync()
    assert trained.receive(raw := trained.writer.write("pills")).outcome == "flagged"
    trained.move("INBOX", "Junk")
    assert (trained.sync(), corrections(trained)) == (0, {})
    trained.move("Junk", "INBOX")
    assert (trained.sync(), trained.lesson(raw)) == (1, HAM_CORRECTION)
